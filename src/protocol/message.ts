import { BridgeError, CANCELLED, statusOfCode } from "./errors.ts";
import { Fields } from "./fields.ts";
import type { Json } from "./json.ts";

/** A request id, as its bytes: `1` and `"1"` differ, and each goes back as it was sent. */
export type Id = Json;

export const CANCELLATION = "notifications/cancelled";
export const INITIALIZED = "notifications/initialized";
export const LOG_MESSAGE = "notifications/message";
export const PROGRESS = "notifications/progress";
export const NULL_ID = "null" as Id;

export interface Request {
  readonly kind: "request";
  readonly id: Id;
  readonly method: string;
  readonly params: Fields;
}

export interface Notification {
  readonly kind: "notification";
  readonly method: string;
  readonly params: Fields;
}

export interface Response {
  readonly kind: "response";
  readonly id: Id;
  readonly reply: Reply;
}

export type Message = Request | Notification | Response;

/** What a request ends in. `failure` is set when the error is the bridge's own and not a peer's. */
export type Reply =
  | { readonly result: Fields; readonly error?: undefined; readonly failure?: undefined }
  | { readonly result?: undefined; readonly error: Fields; readonly failure?: BridgeError };

/** The acknowledgement of each era. */
export const EMPTY_REPLY: Reply = { result: Fields.EMPTY };
export const COMPLETE_REPLY: Reply = { result: Fields.of({ resultType: "complete" }) };

export const CANCELLED_REPLY = failed(CANCELLED);

export function notification(method: string, params = Fields.EMPTY): Notification {
  return { kind: "notification", method, params };
}

export function cancellationOf(requestId: Id): Notification {
  return notification(CANCELLATION, Fields.EMPTY.with({ requestId }));
}

/** The reply for something that was thrown. */
export function failed(error: unknown): Reply {
  const failure = BridgeError.from(error);
  return { error: Fields.of(failure.toJSON()), failure };
}

export function codeOf(reply: Reply): number | undefined {
  return reply.error?.number("code");
}

export function bytesIn(reply: Reply): number {
  return (reply.result ?? reply.error).json.length;
}

/** The HTTP status of a reply to a modern client. */
export function statusOf(reply: Reply): number {
  return reply.failure?.status ?? statusOfCode(codeOf(reply));
}
