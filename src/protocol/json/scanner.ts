import { BridgeError } from "../errors.ts";
import { fromJson, type Json, type Piece, WIRE } from "./bytes.ts";
import { Span, type Stretch } from "./span.ts";

/** How deep a client's JSON may nest. Python servers overflow their stack not far above this. */
export const MAX_CLIENT_DEPTH = 512;
const MAX_SERVER_DEPTH = 65_536;

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const COMMA = 0x2c;
const COLON = 0x3a;
const MINUS = 0x2d;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;
const OPEN_BRACKET = 0x5b;
const CLOSE_BRACKET = 0x5d;

/** Up to here a loop beats the cost of calling a native search. */
const SHORT_STRING = 48;
/** Has a 1 for each letter that makes a whole escape after a backslash. */
const SHORT_ESCAPES = new Uint8Array(256).map((_, byte) =>
  Number('"\\/bfnrt'.includes(String.fromCharCode(byte))),
);

/** The closing brackets of the open containers around the innermost one. */
const closers = new Uint8Array(MAX_SERVER_DEPTH);
const smallCopy = Buffer.allocUnsafeSlow(64 * 1024);
let largeCopy: WeakRef<Buffer> | undefined;

/** The text as bytes, which are three times as fast to read. A zero follows it, at which every loop stops. */
function bytesOf(text: string): Buffer {
  let copy = text.length < smallCopy.length ? smallCopy : largeCopy?.deref();
  if (!copy || copy.length <= text.length) {
    copy = Buffer.allocUnsafeSlow(Math.ceil(text.length * 1.25));
    largeCopy = new WeakRef(copy);
  }
  copy[copy.write(text, WIRE)] = 0;
  return copy;
}

/**
 * Finds where JSON values begin and end, and checks their grammar, without building them.
 * A `strict` scanner is for clients: it also checks the inside of long strings, and limits nesting.
 * Scanners share their working memory, so making one ends the use of the last.
 */
export class Scanner {
  /** The next byte to read. */
  at = 0;
  readonly text: Stretch;
  readonly #bytes: Buffer;
  #depth = 0;

  /** A buffer is read in place. Its end stops every loop as the zero does. */
  constructor(
    source: Piece,
    readonly strict: boolean,
  ) {
    this.text = typeof source === "string" ? source : Span.of(source);
    this.#bytes = typeof source === "string" ? bytesOf(source) : source;
  }

  get atObject(): boolean {
    return this.#peek() === OPEN_BRACE;
  }

  get atArray(): boolean {
    return this.#peek() === OPEN_BRACKET;
  }

  /** Enters an object or array, and says whether it has an item. */
  enter(): boolean {
    const closer = this.#peek() + 2;
    this.at++;
    this.#depth++;
    return !this.#leave(closer);
  }

  /** After a member of an object: is there another? */
  nextMember(): boolean {
    return this.#next(CLOSE_BRACE);
  }

  /** After an element of an array: is there another? */
  nextElement(): boolean {
    return this.#next(CLOSE_BRACKET);
  }

  /** Reads a key and its colon. Returns the key as text. */
  key(): string {
    const { text } = this;
    const bytes = this.#bytes;
    if (this.#peek() !== QUOTE) fail(text, this.at);
    const start = this.at;
    let end = start + 1;
    let byte = byteAt(bytes, end);
    while (byte !== QUOTE && byte !== BACKSLASH && byte >= 0x20 && byte < 0x80) byte = byteAt(bytes, ++end);
    const plain = byte === QUOTE;
    end = plain ? end + 1 : endOfCheckedString(text, bytes, end);
    this.at = afterColon(text, bytes, end);
    return plain
      ? `${text.slice(start + 1, end - 1)}`
      : (fromJson(`${text.slice(start, end)}` as Json) as string);
  }

  value(): Json {
    return `${this.stretch()}` as Json;
  }

  /** A value, left in its buffer if it is long. */
  stretch(): Json | Span {
    const start = skipSpace(this.#bytes, this.at);
    const room = (this.strict ? MAX_CLIENT_DEPTH : MAX_SERVER_DEPTH) - this.#depth;
    this.at = endOfValue(this.text, this.#bytes, start, this.strict, room);
    return this.text.slice(start, this.at) as Json | Span;
  }

  /** Checks that only white space is left. */
  finish(): void {
    if (this.at === this.text.length) return;
    this.at = skipSpace(this.#bytes, this.at);
    if (this.at < this.text.length) fail(this.text, this.at);
  }

  #peek(): number {
    this.at = skipSpace(this.#bytes, this.at);
    return byteAt(this.#bytes, this.at);
  }

  #leave(closer: number): boolean {
    if (this.#peek() !== closer) return false;
    this.at++;
    this.#depth--;
    return true;
  }

  #next(closer: number): boolean {
    if (this.#leave(closer)) return false;
    if (byteAt(this.#bytes, this.at) !== COMMA) fail(this.text, this.at);
    this.at++;
    return true;
  }
}

/** The elements of an array, or undefined for any other value. */
export function elementsOf(json: Json | undefined): Json[] | undefined {
  if (!json?.startsWith("[")) return undefined;
  const scanner = new Scanner(json, false);
  const elements: Json[] = [];
  for (let more = scanner.enter(); more; more = scanner.nextElement()) elements.push(scanner.value());
  return elements;
}

function fail(text: Stretch, at: number): never {
  const found = at < text.length ? `unexpected character at byte ${at}` : "unexpected end";
  throw new BridgeError("parse_error", `Invalid JSON: ${found}`);
}

// The small steps of the hot loop are constants. A function declaration could be reassigned, so V8 would
// check it at each call, which costs a fifth of the scan.

const byteAt = (bytes: Uint8Array, at: number) => bytes[at] as number;

const skipSpace = (bytes: Buffer, from: number): number => {
  for (let at = from; ; at++) {
    const byte = byteAt(bytes, at);
    if (byte > 0x20 || (byte !== 0x20 && byte !== 0x0a && byte !== 0x0d && byte !== 0x09)) return at;
  }
};

const afterColon = (text: Stretch, bytes: Buffer, from: number): number => {
  const at = skipSpace(bytes, from);
  return byteAt(bytes, at) === COLON ? at + 1 : fail(text, at);
};

const isDigit = (byte: number) => byte >= 0x30 && byte <= 0x39;

const endOfDigits = (text: Stretch, bytes: Buffer, start: number): number => {
  let at = start;
  while (isDigit(byteAt(bytes, at))) at++;
  return at > start ? at : fail(text, at);
};

const endOfNumber = (text: Stretch, bytes: Buffer, start: number): number => {
  let at = byteAt(bytes, start) === MINUS ? start + 1 : start;
  at = byteAt(bytes, at) === 0x30 ? at + 1 : endOfDigits(text, bytes, at);
  if (byteAt(bytes, at) === 0x2e) at = endOfDigits(text, bytes, at + 1);
  if ((byteAt(bytes, at) | 0x20) !== 0x65) return at;
  const sign = byteAt(bytes, at + 1);
  return endOfDigits(text, bytes, sign === MINUS || sign === 0x2b ? at + 2 : at + 1);
};

const endOfLiteral = (text: Stretch, bytes: Buffer, at: number): number => {
  const first = byteAt(bytes, at);
  const word = first === 0x74 ? "true" : first === 0x66 ? "false" : "null";
  for (let letter = 0; letter < word.length; letter++) {
    if (byteAt(bytes, at + letter) !== word.charCodeAt(letter)) fail(text, at);
  }
  return at + word.length;
};

function endOfValue(text: Stretch, bytes: Buffer, start: number, strict: boolean, room: number): number {
  let at = start;
  let depth = 0;
  /** That of the innermost open container. */
  let closer = 0;
  let atKey = false;
  for (;;) {
    at = skipSpace(bytes, at);
    const first = byteAt(bytes, at);
    if (first === QUOTE) {
      const stop = ++at + SHORT_STRING;
      let byte = byteAt(bytes, at);
      while (byte !== QUOTE && byte !== BACKSLASH && byte >= 0x20 && at < stop) byte = byteAt(bytes, ++at);
      if (byte === QUOTE) at++;
      else at = strict ? endOfCheckedString(text, bytes, at) : endOfUncheckedString(text, bytes, at);
      if (atKey) {
        at = afterColon(text, bytes, at);
        atKey = false;
        continue;
      }
    } else if (atKey) {
      fail(text, at);
    } else if (first === OPEN_BRACE || first === OPEN_BRACKET) {
      if (depth === room) throw tooDeep(strict);
      at = skipSpace(bytes, at + 1);
      if (byteAt(bytes, at) !== first + 2) {
        closers[depth++] = closer;
        closer = first + 2;
        atKey = first === OPEN_BRACE;
        continue;
      }
      at++;
    } else {
      at = first === MINUS || isDigit(first) ? endOfNumber(text, bytes, at) : endOfLiteral(text, bytes, at);
    }
    // A value has ended. A comma follows, or the ends of containers.
    for (;;) {
      if (depth === 0) return at;
      at = skipSpace(bytes, at);
      const next = byteAt(bytes, at++);
      if (next === COMMA) break;
      if (next !== closer) fail(text, at - 1);
      closer = byteAt(closers, --depth);
    }
    atKey = closer === CLOSE_BRACE;
  }
}

function tooDeep(strict: boolean): BridgeError {
  const limit = strict ? MAX_CLIENT_DEPTH : MAX_SERVER_DEPTH;
  return new BridgeError("invalid_request", `The JSON is nested more than ${limit} levels deep`);
}

/** Whether any of a word's four bytes is a quote, a backslash or a control character. Subtracting borrows from those. */
const needsLook = (word: number) =>
  (((word - 0x20202020) | ((word ^ 0x22222222) - 0x01010101) | ((word ^ 0x5c5c5c5c) - 0x01010101)) &
    ~word &
    0x80808080) !==
  0;

const isHexDigit = (byte: number) => isDigit(byte) || ((byte | 0x20) >= 0x61 && (byte | 0x20) <= 0x66);

const endOfEscape = (text: Stretch, bytes: Buffer, backslash: number): number => {
  const letter = byteAt(bytes, backslash + 1);
  if (letter !== 0x75) return SHORT_ESCAPES[letter] ? backslash + 2 : fail(text, backslash);
  for (let at = backslash + 2; at < backslash + 6; at++)
    if (!isHexDigit(byteAt(bytes, at))) fail(text, backslash);
  return backslash + 6;
};

/** Checks every escape, and that there is no control character. It passes over plain text four bytes at a time. */
function endOfCheckedString(text: Stretch, bytes: Buffer, from: number): number {
  const words = new DataView(bytes.buffer, bytes.byteOffset, text.length);
  const lastWord = text.length - 4;
  for (let at = from; ; at = endOfEscape(text, bytes, at)) {
    while (at <= lastWord && !needsLook(words.getInt32(at, true))) at += 4;
    let byte = byteAt(bytes, at);
    while (byte !== QUOTE && byte !== BACKSLASH && byte >= 0x20) byte = byteAt(bytes, ++at);
    if (byte === QUOTE) return at + 1;
    if (byte !== BACKSLASH) fail(text, at);
  }
}

/** Jumps from quote to quote. Where escaped ones crowd, as in JSON within a string, it walks instead. */
function endOfUncheckedString(text: Stretch, bytes: Buffer, from: number): number {
  const { length } = text;
  for (let at = from; ; ) {
    const quote = bytes.indexOf(QUOTE, at);
    if (quote < 0 || quote >= length) fail(text, length);
    // Back to the first of the backslashes before it, which may escape each other.
    for (at = quote; byteAt(bytes, at - 1) === BACKSLASH; ) at--;
    for (let stop = quote + 1; at < stop && at < length; at++) {
      const byte = byteAt(bytes, at);
      if (byte === QUOTE) return at + 1;
      if (byte === BACKSLASH) stop = ++at + SHORT_STRING;
    }
  }
}
