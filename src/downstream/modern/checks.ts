/** The checks that the specification demands of a modern request on any transport. */
import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { Reply, Request } from "../../protocol/message.ts";
import { LOG_LEVELS, Meta } from "../../protocol/meta.ts";
import { factsOf, isUnknown } from "../../protocol/methods.ts";
import { NO_CAPABILITIES, type Profile, profileOf } from "../../protocol/profile.ts";
import { isModernRevision, MODERN } from "../../protocol/revisions.ts";
import { LISTEN, restamped, stampNotification, stampReply } from "../../protocol/subscriptions.ts";
import type { Endpoint } from "../../routing/endpoint.ts";

const MAX_CAPABILITIES_BYTES = 64 * 1024;
const MAX_LISTENED = 10_000;

/** What the transport knows of a request. */
export interface Origin extends Pick<Call, "caller" | "signal" | "notify" | "mirrored"> {
  /** Throws if the transport's own envelope disagrees with the request, which claims this revision. */
  readonly checkEnvelope?: (revision: string) => void;
}

/** Checks a request, and hands it to the endpoint. It never rejects. */
export function serveModern(endpoint: Endpoint, request: Request, origin: Origin): Promise<Reply> {
  const { id, method, params } = request;
  const { caller, signal, notify, mirrored } = origin;
  const revision = params.meta.string(Meta.protocolVersion);
  const callWith = (profile: Profile): Call => ({
    id,
    method,
    params,
    caller,
    revision: revision ?? "",
    era: "modern",
    profile,
    mirrored,
    signal,
    notify,
  });

  let call: Call;
  try {
    if (revision === undefined) throw malformed(`_meta["${Meta.protocolVersion}"] is required, as a string`);
    origin.checkEnvelope?.(revision);
    checkRevision(revision);
    call = callWith(profileOf(checkMeta(params.meta)));
    if (factsOf(method).only === "legacy" || method.startsWith("notifications/")) {
      throw new BridgeError("method_not_found", `Method not found: ${revision} has no such request`);
    }
    checkParams(method, params);
  } catch (error) {
    return endpoint.refuse(callWith(NO_CAPABILITIES), error);
  }

  const { subscribes } = factsOf(method);
  if (!subscribes && !isUnknown(method)) return endpoint.handle(call);
  // A client knows a subscription by the id of its own request. An unknown method may turn out to be one.
  const stamp = subscribes ? stampNotification : restamped;
  return endpoint
    .handle({ ...call, notify: (message) => notify(stamp(message, id)) })
    .then((reply) =>
      subscribes || reply.result?.meta.has(Meta.subscriptionId) ? stampReply(reply, id) : reply,
    );
}

export function checkRevision(requested: string): void {
  if (isModernRevision(requested)) return;
  const message = `Unsupported protocol version: use ${MODERN.join(", ")}, or "initialize"`;
  throw new BridgeError("unsupported_version", message, { data: { supported: MODERN, requested } });
}

/** Returns the client's capabilities. */
function checkMeta(meta: Fields) {
  const capabilities = meta.get(Meta.clientCapabilities);
  if (!capabilities?.startsWith("{"))
    throw malformed(`_meta["${Meta.clientCapabilities}"] is required, as an object`);
  if (capabilities.length > MAX_CAPABILITIES_BYTES) {
    throw malformed(`The client's capabilities are larger than ${MAX_CAPABILITIES_BYTES} bytes`);
  }
  expect(meta, Meta.clientInfo, "an object");
  if (meta.has(Meta.logLevel) && !LOG_LEVELS.includes(meta.string(Meta.logLevel) ?? "")) {
    throw malformed(`_meta["${Meta.logLevel}"] must be one of ${LOG_LEVELS.join(", ")}`);
  }
  return capabilities;
}

function checkParams(method: string, params: Fields): void {
  const { nameKey } = factsOf(method);
  if (nameKey) {
    if (!params.has(nameKey)) throw malformed(`"${nameKey}" is required`);
    expect(params, nameKey, "a string");
    expect(params, "requestState", "a string");
    expect(params, "inputResponses", "an object");
    refuseRepeats(params, "inputResponses");
  } else if (method === LISTEN) {
    const filter = refuseRepeats(params, "notifications");
    if (!filter) throw malformed('"notifications" is required, as an object');
    for (const key of ["resourceSubscriptions", "taskIds"]) {
      expect(filter, key, "an array");
      if (filter.strings(key).length > MAX_LISTENED)
        throw malformed(`"${key}" may hold ${MAX_LISTENED} names at most`);
    }
  }
}

const FIRST_BYTE = { "a string": '"', "an object": "{", "an array": "[" };

function expect(fields: Fields, key: string, type: keyof typeof FIRST_BYTE): void {
  if (fields.get(key)?.startsWith(FIRST_BYTE[type]) === false) throw malformed(`"${key}" must be ${type}`);
}

function refuseRepeats(params: Fields, key: string): Fields | undefined {
  const json = params.get(key);
  return json && Fields.parse(json, true);
}

function malformed(message: string): BridgeError {
  return new BridgeError("malformed_params", message);
}
