/**
 * Payloads travel as byte strings: one character per UTF-8 byte. V8 slices and joins strings without
 * copying, so splicing costs nothing, and text is never decoded unless the bridge reads it.
 * Whatever writes one to a socket must use the `WIRE` encoding.
 */

import { isUtf8 } from "node:buffer";

declare const brand: unique symbol;

/** The bytes of one JSON value. */
export type Json = string & { readonly [brand]: true };

export const WIRE = "latin1";

const PLAIN = /^[ !#-[\]-~]*$/;
const NON_ASCII = /[\u0080-\uffff]/;

/** From this size on, a message is worth counting and worth not copying. */
export const LARGE_BYTES = 64 * 1024;

/** What can be written to a socket: a byte string, or a buffer. */
export type Piece = string | Buffer;

/** A message that has arrived, in the form in which it is read: a large object stays in its buffer. */
export function messageIn(bytes: Buffer): Piece {
  return bytes.length >= LARGE_BYTES && bytes.toString(WIRE, 0, 1) === "{" ? bytes : bytes.toString(WIRE);
}

export function bufferOf(piece: Piece): Buffer {
  return typeof piece === "string" ? Buffer.from(piece, WIRE) : piece;
}

export function isValidUtf8(piece: Piece): boolean {
  // Most messages are ASCII, which this shows without a copy.
  return (typeof piece === "string" && Buffer.byteLength(piece) === piece.length) || isUtf8(bufferOf(piece));
}

export function byteStringOf(piece: Piece): string {
  return typeof piece === "string" ? piece : piece.toString(WIRE);
}

export function sliceOf(piece: Piece, start: number, end?: number): Piece {
  return typeof piece === "string" ? piece.slice(start, end) : piece.subarray(start, end);
}

export function lengthOf(all: readonly { readonly length: number }[]): number {
  return all.reduce((sum, { length }) => sum + length, 0);
}

/** Text to a byte string. */
export function encode(text: string): string {
  return NON_ASCII.test(text) ? Buffer.from(text).toString(WIRE) : text;
}

/** A byte string to text. */
export function decode(bytes: string): string {
  return NON_ASCII.test(bytes) ? Buffer.from(bytes, WIRE).toString() : bytes;
}

/** Whether text reads the same between quotes, as bytes and as JSON. */
export function isPlain(text: string): boolean {
  return PLAIN.test(text);
}

export function quoted(text: string): Json {
  return isPlain(text) ? (`"${text}"` as Json) : toJson(text);
}

export function toJson(value: unknown): Json {
  return encode(JSON.stringify(value)) as Json;
}

/**
 * Builds the value, so it is for envelopes and small things, never for a payload that passes through.
 * A server's strings are not checked on arrival, so a bad escape shows here, as undefined.
 */
export function fromJson(json: Json): unknown {
  try {
    return JSON.parse(decode(json));
  } catch {
    return undefined;
  }
}

/**
 * A slice keeps the whole string that it was cut from alive. This is a copy, for what outlives its
 * message.
 */
export function detached<Text extends string | undefined>(text: Text): Text {
  return structuredClone(text);
}

export function jsonArray(items: readonly Json[]): Json {
  return `[${items.join(",")}]` as Json;
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The same text for equal values, whatever their key order. */
export function canonical(value: unknown): string {
  return JSON.stringify(value, (_key, item: unknown) =>
    isRecord(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item,
  );
}
