/** What a server means by a response with an error status. */
import { Code, statusOfCode } from "../../protocol/errors.ts";
import { codeOf, type Id, type Response } from "../../protocol/message.ts";
import { parseMessage } from "../../protocol/parse.ts";
import type { Page } from "./body.ts";

const SESSION = /session/i;
const UNKNOWN = /not found|not exist|unknown|invalid|no valid|expired|terminated|no transport/i;
/** The official SDK says this when its one transport has been restarted. */
const UNINITIALIZED = /server not initialized/i;
/** The codes that the SDKs give their transports' errors. */
const TRANSPORT_CODES = new Set<unknown>([-32000, -32001, Code.invalidRequest]);

/** These say that something is missing other than the session, and some servers give them a 404 too. */
const REQUEST_CODES = new Set<unknown>([Code.methodNotFound, Code.invalidParams, Code.resourceNotFound]);

export function isSuccess({ status }: Page): boolean {
  return status >= 200 && status < 300;
}

/** The page's JSON-RPC error. A gateway's `{ "error": ... }` is none. */
export function errorIn({ bytes }: Page): Response | undefined {
  const parsed = parseMessage(bytes, "server");
  const isError = parsed.kind === "response" && codeOf(parsed.reply) !== undefined;
  return isError && bytes.includes('"jsonrpc"') ? parsed : undefined;
}

/**
 * Set if the server no longer knows the session. A `retryable` request is sent again, so it must not
 * have run.
 */
export function expiryIn(page: Page, id?: Id): { retryable: boolean } | undefined {
  if (page.status !== 404 && page.status !== 400) return undefined;
  const error = errorIn(page);
  const text = error?.reply.error?.string("message") ?? page.bytes;
  const unknown = (SESSION.test(text) && UNKNOWN.test(text)) || UNINITIALIZED.test(text);
  const gone = page.status === 404;
  if (error === undefined || error.id !== id) return gone || unknown ? { retryable: true } : undefined;
  // An error under the request's own id may be the tool's, about a session of its own.
  const code = codeOf(error.reply);
  if (unknown && TRANSPORT_CODES.has(code)) return { retryable: true };
  return gone && !REQUEST_CODES.has(code) ? { retryable: false } : undefined;
}

/** Whether the answer to an `initialize` calls for a try at HTTP+SSE. */
export function suggestsSse(page: Page): boolean {
  if (page.status !== 400 && page.status !== 404 && page.status !== 405) return false;
  const error = errorIn(page);
  const modern = error !== undefined && statusOfCode(codeOf(error.reply)) !== 200;
  return !modern;
}
