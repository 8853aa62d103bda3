import { LOCAL_CALLER } from "../../protocol/call.ts";
import { serverFault } from "../../protocol/errors.ts";
import type { Json } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { INITIALIZED, notification, type Reply } from "../../protocol/message.ts";
import { modernMeta } from "../../protocol/meta.ts";
import { atRevision } from "../../protocol/negotiation.ts";
import type { Era } from "../../protocol/revisions.ts";
import type { Server } from "../../routing/server.ts";
import type { TransportKind } from "../../transport/channel.ts";
import type { Peer } from "../../transport/peer.ts";
import { listTools } from "../../upstream/catalog.ts";
import { BRIDGE_INFO, discover, initializeParamsOf, refused } from "../../upstream/connect/handshake.ts";
import { closedByBridge, deadline } from "../../upstream/context.ts";

export interface View {
  readonly revision: string;
  readonly transport: TransportKind;
  /** When the handshake was done, by `performance.now()`. */
  readonly greetedAt: number;
  readonly tools: ReadonlyMap<string, Fields>;
}

interface ViewOptions {
  /** Gives up on the handshake. */
  readonly signal?: AbortSignal;
  /** Runs after the tools have been listed, before the connection closes. */
  readonly whileOpen?: (peer: Peer) => Promise<void>;
}

/**
 * Connects as a client with these capabilities, and lists the tools. The server's process is gone
 * afterwards.
 */
export async function viewWith(
  { context, connector }: Server,
  era: Era,
  capabilities: Json,
  { signal, whileOpen }: ViewOptions = {},
): Promise<View> {
  const legacy = era === "legacy";
  const { peer, initializeResult } = await connector.open(
    LOCAL_CALLER,
    legacy ? initializeParamsOf(capabilities) : undefined,
    signal,
  );

  function resultOf(method: string, { result, error, failure }: Reply): Fields {
    if (result) return result;
    throw failure ?? serverFault(context.name, "upstream_invalid", refused(method, error));
  }

  async function page(params: Fields): Promise<Reply> {
    const sent = legacy
      ? params
      : atRevision(params.withMeta(modernMeta(capabilities, BRIDGE_INFO)), connector.modernRevisions);
    const reply = await peer.request("tools/list", sent, { deadline: deadline(context, "startMs") });
    return { result: resultOf("tools/list", reply) };
  }

  try {
    if (legacy) peer.notify(notification(INITIALIZED));
    const about = legacy
      ? initializeResult
      : resultOf("server/discover", await discover(context, peer, connector.modernRevisions));
    const greetedAt = performance.now();
    const tools = about.object("capabilities")?.has("tools") ? await listTools(page) : [];
    await whileOpen?.(peer);
    return {
      revision: legacy
        ? (initializeResult.string("protocolVersion") ?? "unknown")
        : connector.modernRevisions[0],
      transport: peer.channel.kind,
      greetedAt,
      tools: new Map(tools.map((tool) => [tool.string("name") ?? "", tool])),
    };
  } finally {
    await peer.close(closedByBridge(context));
  }
}
