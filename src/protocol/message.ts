/** JSON-RPC messages: what they are, and how they are written and read. */

import { BridgeError, CANCELLED, statusOfCode } from "./errors.ts";
import { byteStringOf, detached, type Json, LARGE_BYTES, type Piece, quoted } from "./json/bytes.ts";
import { Fields } from "./json/fields.ts";
import { Scanner } from "./json/scanner.ts";
import { pieceOf } from "./json/span.ts";

/** A request id, as its bytes: `1` and `"1"` differ, and each goes back as it was sent. */
export type Id = Json;

export const CANCELLATION = "notifications/cancelled";
export const INITIALIZED = "notifications/initialized";
export const LOG_MESSAGE = "notifications/message";
export const PROGRESS = "notifications/progress";
export const TASK_STATUS = "notifications/tasks/status";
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

/** JSON that is no message. It is answered under its own id, if that could be read. */
export interface Invalid {
  readonly kind: "invalid";
  readonly id: Id;
  readonly error: BridgeError;
}

export type Parsed = Message | Invalid | { readonly kind: "batch"; readonly items: (Message | Invalid)[] };

/** A client's JSON is validated whole. Of a server's, only as much is checked as framing needs. */
export type Sender = "client" | "server";

export const MAX_BATCH = 1000;
const MAX_PADDING = 1024;
const MAX_NAME_BYTES = 1024;
const LINE_BREAKS = /[\r\n]+/g;
const STRING_OR_INTEGER = /^(?:"|-?\d+$)/;
/** Some serialisers know only floating point, and echo the id `1` as `1.0`. */
const WHOLE_DECIMAL = /^\d+\.0+$/;

/** Whether it is a notification with a bad `_meta`, which must get no response. */
export function isUnanswerable({ id, error }: Invalid): boolean {
  return id === NULL_ID && error.reason === "malformed_params";
}

/** Reads one message, or a batch. It never throws. */
export function parseMessage(bytes: Piece, sender: Sender): Parsed {
  try {
    const strict = sender === "client";
    const parsed = read(bytes, strict);
    // In valid JSON a line break is white space, and it would break stdio and SSE framing.
    if (!bytes.includes("\n") && !bytes.includes("\r")) return parsed;
    return read(byteStringOf(bytes).replace(LINE_BREAKS, ""), strict);
  } catch (error) {
    return { kind: "invalid", id: NULL_ID, error: BridgeError.from(error) };
  }
}

function read(bytes: Piece, strict: boolean): Parsed {
  const scanner = new Scanner(bytes, strict);
  if (!scanner.atArray) {
    const envelope = readEnvelope(scanner);
    scanner.finish();
    return interpret(envelope, strict, bytes.length);
  }
  const envelopes: (Fields | undefined)[] = [];
  for (let more = scanner.enter(); more; more = scanner.nextElement()) {
    if (envelopes.push(readEnvelope(scanner)) > MAX_BATCH) {
      throw new BridgeError("invalid_request", `A batch may hold ${MAX_BATCH} messages at most`);
    }
  }
  scanner.finish();
  if (envelopes.length === 0) return invalid(NULL_ID, "A batch must not be empty");
  return { kind: "batch", items: envelopes.map((envelope) => interpret(envelope, strict, bytes.length)) };
}

function readEnvelope(scanner: Scanner): Fields | undefined {
  if (scanner.atObject) return Fields.read(scanner);
  scanner.stretch();
  return undefined;
}

/** `arrived` is the length of the bytes that the envelope came in. */
function interpret(envelope: Fields | undefined, strict: boolean, arrived: number): Message | Invalid {
  if (!envelope) return invalid(NULL_ID, "A message must be a JSON object");
  // Some servers' serialisers write null for what is absent.
  const given = envelope.get("id");
  const sent = !strict && given === NULL_ID ? undefined : given;
  const id = sent !== undefined && STRING_OR_INTEGER.test(sent) ? sent : NULL_ID;
  if (strict && envelope.string("jsonrpc") !== "2.0") return invalid(id, '"jsonrpc" must be "2.0"');

  const method = envelope.string("method");
  if (method === undefined && (envelope.get("method") ?? "null") === "null")
    return readResponse(envelope, sent !== undefined && WHOLE_DECIMAL.test(sent) ? sent : id);
  if (method === undefined) return invalid(id, '"method" must be a string');
  if (sent !== undefined && id === NULL_ID) return invalid(id, '"id" must be a string or an integer');
  let params = envelope.object("params") ?? Fields.EMPTY;
  if (strict) {
    if (id.length + method.length > MAX_NAME_BYTES) {
      return invalid(NULL_ID, `"id" and "method" may be ${MAX_NAME_BYTES} bytes long together`);
    }
    // Clients' serialisers do so too, and many servers drop a request with such a null.
    if (params === Fields.EMPTY && (envelope.get("params") ?? "null") !== "null")
      return invalid(id, '"params" must be an object');
    if (params.get("_meta") === "null") params = params.with({ _meta: undefined });
    const fault = faultInMeta(params);
    if (fault) return { kind: "invalid", id, error: new BridgeError("malformed_params", fault) };
  }
  if (sent === undefined) return notification(method, params);
  const request: Request = { kind: "request", id, method, params };
  // Limits count a request by its params, so it must not keep padding or the rest of a batch alive.
  if (!strict || arrived - params.byteLength < MAX_PADDING) return request;
  return interpret(Fields.parse(detached(formatMessage(request))), false, 0);
}

function readResponse(envelope: Fields, id: Id): Response | Invalid {
  const result = envelope.object("result");
  if (result) return { kind: "response", id, reply: { result } };
  const error = envelope.object("error");
  if (error) return { kind: "response", id, reply: { error } };
  return invalid(id, 'A message needs a "method", or an object as its "result" or "error"');
}

// The official SDK drops a request with such a `_meta` and never answers it.
function faultInMeta(params: Fields): string | undefined {
  const meta = params.object("_meta");
  if (!meta) return params.has("_meta") ? '"_meta" must be an object' : undefined;
  const token = meta.get("progressToken");
  if (token === undefined || token.startsWith('"')) return undefined;
  return Number.isSafeInteger(Number(token)) ? undefined : '"progressToken" must be a string or an integer';
}

function invalid(id: Id, message: string): Invalid {
  return { kind: "invalid", id, error: new BridgeError("invalid_request", message) };
}
