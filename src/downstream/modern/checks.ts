/** The checks that the specification demands of a modern request on any transport. */
import type { Call, Handler } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { Notification, Reply, Request } from "../../protocol/message.ts";
import { LOG_LEVELS, Meta } from "../../protocol/meta.ts";
import { nameKeyOf } from "../../protocol/mirror.ts";
import { profileOf } from "../../protocol/profile.ts";
import { MODERN } from "../../protocol/revisions.ts";
import { LISTEN, stampNotification, stampReply } from "../../protocol/subscriptions.ts";

const REMOVED = new Set([
  "initialize",
  "ping",
  "logging/setLevel",
  "resources/subscribe",
  "resources/unsubscribe",
]);
const MAX_CAPABILITIES_BYTES = 64 * 1024;
const MAX_LISTENED = 10_000;

/** The version that a request claims. Throws if it claims none. */
export function versionOf({ params }: Request): string {
  const version = params.meta.string(Meta.protocolVersion);
  if (version === undefined) throw malformed(`_meta["${Meta.protocolVersion}"] is required, as a string`);
  return version;
}

export function checkVersion(requested: string): void {
  if (requested === MODERN) return;
  const data = { supported: [MODERN], requested };
  throw new BridgeError(
    "unsupported_version",
    `Unsupported protocol version: use ${MODERN}, or "initialize"`,
    { data },
  );
}

/** Checks a request whose version is known to be right, and hands it on. It throws if a check fails. */
export function serveModern(
  handler: Handler,
  { id, method, params }: Request,
  { caller, signal, notify, mirrored }: Pick<Call, "caller" | "signal" | "notify" | "mirrored">,
): Promise<Reply> {
  const profile = profileOf(checkMeta(params.meta));
  if (REMOVED.has(method) || method.startsWith("notifications/")) {
    throw new BridgeError("method_not_found", `Method not found: ${MODERN} has no such request`);
  }
  checkParams(method, params);
  const call: Call = { method, params, caller, profile, era: "modern", mirrored, signal, notify };
  if (method !== LISTEN) return handler.handle(call);
  const stamped = (message: Notification) => notify(stampNotification(message, id));
  return handler.handle({ ...call, notify: stamped }).then((reply) => stampReply(reply, id));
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
  const nameKey = nameKeyOf(method);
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
