/** What a server means by an HTTP status, and by the page that comes with it. */
import { Code, statusOfCode } from "../../protocol/errors.ts";
import { byteStringOf } from "../../protocol/json/bytes.ts";
import { codeOf, type Id, parseMessage, type Reply, type Response } from "../../protocol/message.ts";
import { ownId } from "../channel.ts";
import { wellFormed } from "../server-inbox.ts";
import type { WholeResponse } from "./body.ts";

const SESSION = /session/i;
const UNKNOWN = /not found|not exist|unknown|invalid|no valid|expired|terminated|no transport/i;
/** The official SDK says this when its one transport has been restarted. */
const UNINITIALIZED = /server not initialized/i;
/** The codes that the SDKs give their transports' errors. */
const TRANSPORT_CODES = new Set<unknown>([-32000, -32001, Code.invalidRequest]);
/** These blame the request and not the session, though some servers give them a 404 too. */
const REQUEST_CODES = new Set<unknown>([
  Code.methodNotFound,
  Code.invalidParams,
  Code.resourceNotFound,
  Code.urlElicitationRequired,
]);

export function isSuccess(status: number): boolean {
  return status >= 200 && status < 300;
}

export function isRedirect(status: number): boolean {
  return status === 301 || status === 302 || status === 303 || status === 307 || status === 308;
}

/** Whether a request that was refused with this status may be granted later. */
export function isTransient(status: number): boolean {
  return status >= 500 || status === 408 || status === 409 || status === 429;
}

/** Whether a status asks for other credentials. */
export function deniesAccess(status: number): boolean {
  return status === 401 || status === 403;
}

/** The page's JSON-RPC error. A gateway's `{ "error": ... }` is none. */
export function errorIn({ bytes }: WholeResponse): Response | undefined {
  const parsed = parseMessage(wellFormed(bytes), "server");
  const isError = parsed.kind === "response" && codeOf(parsed.reply) !== undefined;
  return isError && bytes.includes('"jsonrpc"') ? { ...parsed, id: ownId(parsed.id) } : undefined;
}

/** Whether a reply shows that the server knew the session: it is a result, or it blames the request. */
export function provesSession(reply: Reply): boolean {
  if (reply.result) return true;
  return REQUEST_CODES.has(codeOf(reply)) && !SESSION.test(reply.error.string("message") ?? "");
}

/** Whether the answer to the request `id` says in words that the session is unknown. */
export function saysUnknownSession(page: WholeResponse, id?: Id): boolean {
  const error = errorIn(page);
  // An error under the request's own id may be the tool's, about a session of its own.
  if (error && error.id === id && !TRANSPORT_CODES.has(codeOf(error.reply))) return false;
  const text = error?.reply.error?.string("message") ?? byteStringOf(page.bytes);
  return (SESSION.test(text) && UNKNOWN.test(text)) || UNINITIALIZED.test(text);
}

/**
 * Set if the page alone shows that the session is lost, as the specification or an official SDK says it.
 * `retryable` means that the request was turned away unrun, so it may be sent again.
 */
export function expiryIn(page: WholeResponse, id?: Id): { retryable: boolean } | undefined {
  if (page.status !== 404 && page.status !== 400) return undefined;
  if (saysUnknownSession(page, id)) return { retryable: true };
  if (page.status !== 404) return undefined;
  const error = errorIn(page);
  if (error === undefined || error.id !== id) return { retryable: true };
  return REQUEST_CODES.has(codeOf(error.reply)) ? undefined : { retryable: false };
}

/** Whether a page that holds no result for `initialize` calls for a try at HTTP+SSE. */
export function suggestsSse(page: WholeResponse): boolean {
  const error = errorIn(page);
  if (!error) return page.status !== 429;
  const modern = statusOfCode(codeOf(error.reply)) !== 200;
  return !modern && !isTransient(page.status);
}
