/** What a server means by a response with an error status. */
import { Code, statusOfCode } from "../protocol/errors.ts";
import { codeOf, type Id, type Response } from "../protocol/message.ts";
import { parseMessage } from "../protocol/parse.ts";
import type { Page } from "./http-body.ts";

const SESSION = /session/i;
const UNKNOWN = /not found|not exist|unknown|invalid|no valid|expired|terminated|no transport/i;
/** The official SDK says this when its one transport has been restarted. */
const UNINITIALIZED = /server not initialized/i;
/** The codes that the SDKs give their transports' errors. */
const TRANSPORT_CODES = new Set<unknown>([-32000, -32001, Code.invalidRequest]);

export function isSuccess({ status }: Page): boolean {
  return status >= 200 && status < 300;
}

/** The page's JSON-RPC error. A gateway's `{ "error": ... }` is none. */
export function errorIn({ bytes }: Page): Response | undefined {
  const parsed = parseMessage(bytes, "server");
  const isError = parsed.kind === "response" && codeOf(parsed.reply) !== undefined;
  return isError && bytes.includes('"jsonrpc"') ? parsed : undefined;
}

/** Whether the server does not know the session. The request is then sent again, so it must not have run. */
export function saysExpired(page: Page, id?: Id): boolean {
  if (page.status !== 404 && page.status !== 400) return false;
  const error = errorIn(page);
  const text = error?.reply.error?.string("message") ?? page.bytes;
  const unknown = (SESSION.test(text) && UNKNOWN.test(text)) || UNINITIALIZED.test(text);
  if (error === undefined || error.id !== id) return page.status === 404 || unknown;
  // An error under the request's own id may be the tool's, about a session of its own.
  return unknown && TRANSPORT_CODES.has(codeOf(error.reply));
}

/** Whether the answer to an `initialize` calls for a try at HTTP+SSE. */
export function suggestsSse(page: Page): boolean {
  if (page.status !== 400 && page.status !== 404 && page.status !== 405) return false;
  const error = errorIn(page);
  const modern = error !== undefined && statusOfCode(codeOf(error.reply)) !== 200;
  return !modern;
}
