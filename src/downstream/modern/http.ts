/** A modern request over Streamable HTTP: its headers, and its reply as JSON or as a stream. */

import type { IncomingHttpHeaders } from "node:http";
import { BridgeError } from "../../protocol/errors.ts";
import { type Notification, type Request, statusOf } from "../../protocol/message.ts";
import { factsOf, isUnknown } from "../../protocol/methods.ts";
import { decodeHeader, PARAM_PREFIX } from "../../protocol/mirror.ts";
import type { Endpoint } from "../../routing/endpoint.ts";
import { conclude, event, type HttpResponder } from "../http/responder.ts";
import { checkRevision, serveModern } from "./checks.ts";

const NONE: Readonly<Record<string, string>> = {};
const STREAM_TYPES = /text\/event-stream|text\/\*|\*\/\*/i;

export function acceptsStream({ accept }: IncomingHttpHeaders): boolean {
  return accept === undefined || STREAM_TYPES.test(accept);
}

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
  let found = named !== undefined && isUnknown(method) ? { "mcp-name": String(named) } : NONE;
  for (const name in headers) {
    if (name.startsWith(PARAM_PREFIX)) found = { ...found, [name]: String(headers[name]) };
  }
  return found;
}
