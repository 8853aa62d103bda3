/** A modern request over Streamable HTTP: its headers, and its reply as JSON or as a stream. */

import type { IncomingHttpHeaders } from "node:http";
import type { Handler } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { type Notification, type Request, statusOf } from "../../protocol/message.ts";
import { decodeHeader, nameKeyOf, PARAM_PREFIX } from "../../protocol/mirror.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import { conclude, event, type HttpResponder, refuse } from "../http/responder.ts";
import { checkVersion, serveModern, versionOf } from "./checks.ts";

const NONE: Readonly<Record<string, string>> = {};
const STREAM_TYPES = /text\/event-stream|text\/\*|\*\/\*/i;

export function acceptsStream({ accept }: IncomingHttpHeaders): boolean {
  return accept === undefined || STREAM_TYPES.test(accept);
}

/** It throws if a check fails. */
export function serveModernHttp(
  handler: Handler,
  request: Request,
  headers: IncomingHttpHeaders,
  responder: HttpResponder,
): void {
  const version = versionOf(request);
  agree("MCP-Protocol-Version", headers["mcp-protocol-version"], version);
  checkVersion(version);
  agree("Mcp-Method", headers["mcp-method"], request.method);
  const nameKey = nameKeyOf(request.method);
  const name = nameKey && request.params.string(nameKey);
  if (name !== undefined) agree("Mcp-Name", headers["mcp-name"], name, decodeHeader);

  const streams = request.method === LISTEN || acceptsStream(headers);
  const notify = (message: Notification) => {
    if (streams) responder.open();
    responder.write(event(message));
  };
  const { caller, signal } = responder;
  const reply = serveModern(handler, request, { caller, signal, notify, mirrored: paramHeadersOf(headers) });
  if (streams) responder.mayStream();
  reply.then(
    (reply) => conclude(responder, request.id, reply, statusOf(reply)),
    (error) => refuse(responder, error, request.id),
  );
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

function paramHeadersOf(headers: IncomingHttpHeaders): Readonly<Record<string, string>> {
  let found = NONE;
  for (const name in headers) {
    if (name.startsWith(PARAM_PREFIX)) found = { ...found, [name]: String(headers[name]) };
  }
  return found;
}
