import { BridgeError, CANCELLED, statusOfCode } from "./errors.ts";
import { type Json, LARGE_BYTES, type Piece, quoted } from "./json/bytes.ts";
import { Fields } from "./json/fields.ts";
import { pieceOf } from "./json/span.ts";

export { LARGE_BYTES };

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
  return (reply.result ?? reply.error).byteLength;
}

/** The HTTP status of a reply to a modern client. */
export function statusOf(reply: Reply): number {
  if (reply.result) return 200;
  return reply.failure?.status ?? statusOfCode(codeOf(reply));
}

/** Bytes that are written one after the other. */
export type Pieces = readonly Piece[];

/** The bytes of a message, with no line break in them. */
export function formatMessage(message: Message): Json {
  return `${opening(message)}${payloadOf(message)?.json ?? ""}}` as Json;
}

/** The same bytes, in pieces if they are many. Joining those would copy the payload once more. */
export function formatPieces(message: Message): Pieces {
  const payload = payloadOf(message);
  if (!payload || payload.byteLength < LARGE_BYTES) return [formatMessage(message)];
  return [opening(message), ...payload.stretches.map(pieceOf), "}"];
}

function opening(message: Message): string {
  if (message.kind === "response")
    return `{"jsonrpc":"2.0","id":${message.id}${message.reply.result ? ',"result":' : ',"error":'}`;
  const start =
    message.kind === "request"
      ? `{"jsonrpc":"2.0","id":${message.id},"method":`
      : '{"jsonrpc":"2.0","method":';
  return start + quoted(message.method) + (message.params.size > 0 ? ',"params":' : "");
}

function payloadOf(message: Message): Fields | undefined {
  if (message.kind === "response") return message.reply.result ?? message.reply.error;
  return message.params.size > 0 ? message.params : undefined;
}
