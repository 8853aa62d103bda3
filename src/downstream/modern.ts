/** A modern request: the checks that the specification demands on any transport, and what HTTP adds. */

import type { IncomingHttpHeaders } from "node:http";
import type { Call } from "../protocol/call.ts";
import { BridgeError } from "../protocol/errors.ts";
import { Fields } from "../protocol/json/fields.ts";
import { type Notification, type Reply, type Request, statusOf } from "../protocol/message.ts";
import { LOG_LEVELS, Meta } from "../protocol/meta.ts";
import { factsOf, isUnknown } from "../protocol/methods.ts";
import { decodeHeader, PARAM_PREFIX } from "../protocol/mirror.ts";
import { asProbeReply } from "../protocol/negotiation.ts";
import { NO_CAPABILITIES, type Profile, profileOf } from "../protocol/profile.ts";
import { isModernRevision, MODERN } from "../protocol/revisions.ts";
import { LISTEN, restamped, stampNotification, stampReply } from "../protocol/subscriptions.ts";
import type { Endpoint } from "../routing/endpoint.ts";
import { conclude, event, type HttpResponder } from "./http/responder.ts";

const MAX_CAPABILITIES_BYTES = 64 * 1024;
const MAX_LISTENED = 10_000;

const STREAM_TYPES = /text\/event-stream|text\/\*|\*\/\*/i;

/** What the transport knows of a request. */
interface Origin extends Pick<Call, "caller" | "signal" | "notify" | "mirrored"> {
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
    // A merged endpoint sets these in a copy, and V8 is slow to copy an object into one with more members.
    session: undefined,
    routed: undefined,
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

  if (method === "server/discover")
    return endpoint.handle(call).then((reply) => asProbeReply(reply, revision));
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

function checkRevision(requested: string): void {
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

export function acceptsStream({ accept }: IncomingHttpHeaders): boolean {
  return accept === undefined || STREAM_TYPES.test(accept);
}

/** Checks the headers too, and replies with JSON or, once there is a notification, with a stream. */
export function serveModernHttp(
  endpoint: Endpoint,
  request: Request,
  headers: IncomingHttpHeaders,
  responder: HttpResponder,
): void {
  const checkEnvelope = (revision: string) => checkHeaders(headers, request, revision);

  const streams = factsOf(request.method).subscribes || acceptsStream(headers);
  const notify = (message: Notification) => {
    if (streams) responder.open();
    responder.write(event(message));
  };
  const { caller, signal } = responder;
  const reply = serveModern(endpoint, request, {
    caller,
    signal,
    notify,
    checkEnvelope,
    mirrored: mirroredHeadersOf(headers, request.method),
  });
  if (streams) responder.mayStream();
  void reply.then((reply) => conclude(responder, request.id, reply, statusOf(reply)));
}

function checkHeaders(headers: IncomingHttpHeaders, { method, params }: Request, revision: string): void {
  agree("MCP-Protocol-Version", headers["mcp-protocol-version"], revision);
  // Which other headers there must be depends on the revision.
  checkRevision(revision);
  agree("Mcp-Method", headers["mcp-method"], method);
  const { nameKey } = factsOf(method);
  const name = nameKey && params.string(nameKey);
  if (name !== undefined) agree("Mcp-Name", headers["mcp-name"], name, decodeHeader);
}

function agree(
  name: string,
  sent: string | string[] | undefined,
  expected: string,
  decode?: typeof decodeHeader,
): void {
  if (typeof sent !== "string") throw new BridgeError("header_mismatch", `The header ${name} is missing`);
  if ((decode ? decode(sent) : sent) === expected) return;
  throw new BridgeError("header_mismatch", `The header ${name} does not match the body`);
}

/** The bridge cannot tell what `Mcp-Name` mirrors for an unknown method, so the client's own goes to the server. */
function mirroredHeadersOf(headers: IncomingHttpHeaders, method: string): Readonly<Record<string, string>> {
  const named = headers["mcp-name"];
  const found: Record<string, string> =
    named !== undefined && isUnknown(method) ? { "mcp-name": String(named) } : {};
  for (const name in headers) if (name.startsWith(PARAM_PREFIX)) found[name] = String(headers[name]);
  return found;
}
