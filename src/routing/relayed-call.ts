/**
 * A call on its way to another replica, and what comes back. Replicas of different releases share this
 * format.
 */

import type { CallerSeal } from "../cluster/caller-seal.ts";
import type { Cluster, Exchange } from "../cluster/cluster.ts";
import { type Failure, failureOf, pack, unpack } from "../cluster/payload.ts";
import { type Call, callerNamed } from "../protocol/call.ts";
import { BridgeError } from "../protocol/errors.ts";
import type { Json } from "../protocol/json/bytes.ts";
import { Fields } from "../protocol/json/fields.ts";
import { failed, type Notification, NULL_ID, notification, type Reply } from "../protocol/message.ts";
import { Meta } from "../protocol/meta.ts";
import { profileOf } from "../protocol/profile.ts";

type CallHead = [
  method: string,
  caller: string,
  era: Call["era"],
  mirrored: Call["mirrored"] | null,
  revision?: string,
  sealedCredential?: string | null,
];
type ReplyHead = "result" | "error" | Failure;

export async function relayCall(
  cluster: Cluster,
  replica: string,
  service: string,
  call: Call,
  seal: CallerSeal,
): Promise<Reply> {
  const message = (payload: string) => call.notify(notification(...read<string>(payload)));
  const { credential } = call.caller;
  const sealed = credential && (await seal.seal({ credential }));
  const request = pack(
    [
      call.method,
      call.caller.name,
      call.era,
      call.mirrored,
      call.revision,
      sealed ?? null,
    ] satisfies CallHead,
    call.params.json,
  );
  const [head, body] = read<ReplyHead>(
    await cluster.relay.send(replica, service, request, { signal: call.signal, message }),
  );
  if (typeof head !== "string") return failed(new BridgeError(...head));
  return head === "result" ? { result: body } : { error: body };
}

/** The other end of `relayCall`. What `handle` throws, `relayCall` throws. */
export async function answerCall(
  payload: string,
  exchange: Exchange,
  seal: CallerSeal,
  handle: (call: Call) => Promise<Reply>,
): Promise<string> {
  const [[method, caller, era, mirrored, revision, sealed], params] = read<CallHead>(payload);
  const profile = profileOf(params.meta.get(Meta.clientCapabilities) ?? Fields.EMPTY.json);
  const notify = (message: Notification) => exchange.message(pack(message.method, message.params.json));
  const call = {
    id: NULL_ID,
    method,
    params,
    caller: { ...callerNamed(caller), ...(sealed && (await seal.unseal(sealed))) },
    // Release 0.1.0 does not send it.
    revision: revision ?? params.meta.string(Meta.protocolVersion) ?? "",
    profile,
    era,
    mirrored: mirrored ?? undefined,
    signal: exchange.signal,
    notify,
  };
  const { result, error, failure } = await handle(call);
  if (failure) return pack(failureOf(failure), "");
  return result ? pack("result", result.json) : pack("error", error.json);
}

function read<Head>(payload: string): [Head, Fields] {
  const [head, body] = unpack<Head>(payload);
  return [head, Fields.parse(body as Json) ?? Fields.EMPTY];
}
