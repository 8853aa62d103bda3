import type { Fields } from "./fields.ts";
import { type Json, quoted } from "./json.ts";
import type { Message } from "./message.ts";

const LARGE_BYTES = 64 * 1024;

/** Byte strings that are written one after the other. */
export type Pieces = readonly string[];

/** The bytes of a message, with no line break in them. */
export function formatMessage(message: Message): Json {
  return `${opening(message)}${payloadOf(message)?.json ?? ""}}` as Json;
}

/** The same bytes, in pieces if they are many. Joining those would copy the payload once more. */
export function formatPieces(message: Message): Pieces {
  const payload = payloadOf(message);
  if (!payload || payload.json.length < LARGE_BYTES) return [formatMessage(message)];
  return [opening(message), payload.head, `${payload.tail}}`];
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
