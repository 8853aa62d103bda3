/**
 * The commands' session with a bridge of their own, in this process.
 *
 * It is a legacy client's, as most desktop clients have, since a server of both eras may ask before a
 * destructive step only in a legacy session. The bridge takes it through a modern server's rounds and tasks.
 */

import { isDeepStrictEqual } from "node:util";
import { fixedRoots } from "../../adapters/forward/roots.ts";
import { RunningBridge } from "../../bridge.ts";
import type { Settings } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { INITIALIZED, notification, type Reply, type Request } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { type Profile, profileOf } from "../../protocol/profile.ts";
import { LIST_ROOTS } from "../../protocol/questions.ts";
import { Scope } from "../../runtime/scope.ts";
import { createLogger } from "../../telemetry/log.ts";
import type { Channel } from "../../transport/channel.ts";
import { channelPair } from "../../transport/pair.ts";
import { Peer } from "../../transport/peer.ts";
import { listTools } from "../../upstream/catalog.ts";
import { defaultReply, initializeParamsOf } from "../../upstream/connect/handshake.ts";
import { exitOn, guardProcess } from "../last-resort.ts";
import { Screen } from "./screen.ts";

export const INTERRUPTED = new BridgeError("cancelled", "Cancelled.");
const INTERRUPTED_CODE = 130;
const QUIET_MS = 2000;

export interface ToolList {
  readonly tools: readonly Fields[];
  /** The servers of a merged endpoint that have given no list. */
  readonly missing: readonly string[];
}

export class CommandSession {
  readonly screen = new Screen();
  /** Aborts at Ctrl-C, or with whatever else ends the command early. */
  readonly scope = new Scope();
  /** The endpoint's, once the session is open. */
  capabilities = Fields.EMPTY;

  /** What this client says that it can do. */
  readonly profile: Profile;
  readonly peer: Peer;
  readonly settings: Settings;
  readonly #roots: readonly string[] | undefined;

  private constructor(channel: Channel, settings: Settings) {
    this.peer = new Peer(channel, { request: async (request) => this.reply(request), notification() {} });
    this.settings = settings;
    this.#roots = commonRoots(settings);
    // Questions are taken even with no terminal, since some servers go ahead unasked for a client that takes
    // none. There is no model to sample.
    this.profile = profileOf(toJson({ elicitation: { form: {}, url: {} }, roots: this.#roots && {} }));
  }

  /** Runs a command in a session, and returns its exit code. The settings are those for a client on stdio. */
  static async run(
    settings: Settings,
    command: (session: CommandSession) => Promise<number>,
  ): Promise<number> {
    const log = createLogger(settings.logLevel);
    guardProcess(log);
    const [own, client] = channelPair();
    const session = new CommandSession(own, settings);
    const { scope, screen } = session;
    const signals: NodeJS.Signals[] = ["SIGINT", "SIGTERM", "SIGHUP"];
    const interrupt = () => {
      scope.abort(INTERRUPTED);
      exitOn(...signals);
    };
    for (const signal of signals) process.once(signal, interrupt);

    // The rules are for callers. Whoever runs the command has the file that holds them.
    const bridge = await RunningBridge.start(
      { ...settings, adminListen: undefined, access: undefined },
      { log, ownsProcess: true, ownPort: false, client },
    );
    try {
      await session.#open();
      return await command(session);
    } catch (error) {
      const cause = scope.reason ?? BridgeError.from(error);
      screen.say(`mcp-bridge: ${cause.message}`);
      return cause === INTERRUPTED ? INTERRUPTED_CODE : 1;
    } finally {
      // A cancellation gets the time of a drain to reach its server.
      if (!scope.aborted) bridge.hurry();
      scope.abort();
      await Promise.all([screen.close(), bridge.close()]);
    }
  }

  /** A merged endpoint would answer from memory, and without a slow server, unless it is told to wait. */
  async listTools(): Promise<ToolList> {
    if (!this.capabilities.has("tools")) return { tools: [], missing: [] };
    const { merges, main = "", timeouts } = this.settings;
    const patience = { [Meta.waitMs]: merges.has(main) ? toJson(timeouts.startMs) : undefined };
    const missing: string[] = [];
    const tools = await listTools(async (params) => {
      const result = resultOf(await this.#prepare("tools/list", params.withMeta(patience)));
      missing.push(...result.meta.strings(Meta.missing));
      return { result };
    });
    return { tools, missing };
  }

  request(method: string, params: Fields): Promise<Reply> {
    return this.peer.request(method, params, { signal: this.scope });
  }

  /** Replies to a server's request that needs no person. */
  reply(request: Request): Reply | Promise<Reply> {
    return request.method === LIST_ROOTS && this.#roots ? fixedRoots(this.#roots) : defaultReply(request);
  }

  /** A request that may have to wait for a server's start, and says so if it does. */
  #prepare(method: string, params: Fields): Promise<Reply> {
    const servers = this.settings.servers.size > 1 ? "servers" : "server";
    const timer = setTimeout(() => this.screen.status(`Waiting for the ${servers}...`), QUIET_MS);
    return this.request(method, params).finally(() => clearTimeout(timer));
  }

  async #open(): Promise<void> {
    const result = resultOf(await this.#prepare("initialize", initializeParamsOf(this.profile.json)));
    this.capabilities = result.object("capabilities") ?? Fields.EMPTY;
    this.peer.notify(notification(INITIALIZED));
  }
}

/**
 * The roots that are set, unless the servers differ in them. A modern server gets roots only from its client. The
 * working directory is none, since roots replace the folders that a server was started with.
 */
function commonRoots({ servers }: Settings): readonly string[] | undefined {
  const [first, ...others] = Array.from(servers.values(), ({ roots }) => roots);
  return typeof first === "object" && others.every((roots) => isDeepStrictEqual(roots, first))
    ? first
    : undefined;
}

/** It throws for an error. */
export function resultOf({ result, error, failure }: Reply): Fields {
  if (result) return result;
  throw failure ?? new Error(`${error.string("message")} (error ${error.number("code")})`);
}

export function unlisted(missing: readonly string[]): string {
  return `The tools of ${missing.map((server) => `"${server}"`).join(" and ")} could not be listed. mcp-bridge doctor says why.`;
}
