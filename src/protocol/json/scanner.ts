import { BridgeError } from "../errors.ts";
import { fromJson, type Json, WIRE } from "./bytes.ts";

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
// The bound keeps the regular expression's backtracking stack small.
// biome-ignore lint/suspicious/noControlCharactersInRegex: JSON forbids exactly these in strings
const STRING_RUN = /(?:[^"\\\x00-\x1f]+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}){1,512}/y;

/** The closing bracket of each open container. */
const closers = new Uint8Array(MAX_SERVER_DEPTH);
const smallCopy = Buffer.allocUnsafeSlow(64 * 1024);
let largeCopy: WeakRef<Buffer> | undefined;

/** The text as bytes, which are three times as fast to read. A zero follows it, at which every loop stops. */
function bytesOf(text: string): Uint8Array {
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
  readonly #bytes: Uint8Array;
  #depth = 0;

  constructor(
    readonly text: string,
    readonly strict: boolean,
  ) {
    this.#bytes = bytesOf(text);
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
    end = plain ? end + 1 : endOfString(text, bytes, start, true);
    this.at = afterColon(text, bytes, end);
    return plain ? text.slice(start + 1, end - 1) : (fromJson(text.slice(start, end) as Json) as string);
  }

  value(): Json {
    const start = skipSpace(this.#bytes, this.at);
    const room = (this.strict ? MAX_CLIENT_DEPTH : MAX_SERVER_DEPTH) - this.#depth;
    this.at = endOfValue(this.text, this.#bytes, start, this.strict, room);
    return this.text.slice(start, this.at) as Json;
  }

  /** Checks that only white space is left. */
  finish(): void {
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

function fail(text: string, at: number): never {
  const found = at < text.length ? `unexpected character at byte ${at}` : "unexpected end";
  throw new BridgeError("parse_error", `Invalid JSON: ${found}`);
}

function byteAt(bytes: Uint8Array, at: number): number {
  return bytes[at] as number;
}

function skipSpace(bytes: Uint8Array, from: number): number {
  for (let at = from; ; at++) {
    const byte = byteAt(bytes, at);
    if (byte > 0x20 || (byte !== 0x20 && byte !== 0x0a && byte !== 0x0d && byte !== 0x09)) return at;
  }
}

function afterColon(text: string, bytes: Uint8Array, from: number): number {
  const at = skipSpace(bytes, from);
  return byteAt(bytes, at) === COLON ? at + 1 : fail(text, at);
}

function afterKey(text: string, bytes: Uint8Array, from: number, strict: boolean): number {
  const at = skipSpace(bytes, from);
  return byteAt(bytes, at) === QUOTE
    ? afterColon(text, bytes, endOfString(text, bytes, at, strict))
    : fail(text, at);
}

function endOfValue(text: string, bytes: Uint8Array, start: number, strict: boolean, room: number): number {
  let at = start;
  let depth = 0;
  for (;;) {
    at = skipSpace(bytes, at);
    const first = byteAt(bytes, at);
    if (first === QUOTE) {
      at = endOfString(text, bytes, at, strict);
    } else if (first === OPEN_BRACE || first === OPEN_BRACKET) {
      if (depth === room) throw tooDeep(strict);
      at = skipSpace(bytes, at + 1);
      if (byteAt(bytes, at) !== first + 2) {
        closers[depth++] = first + 2;
        if (first === OPEN_BRACE) at = afterKey(text, bytes, at, strict);
        continue;
      }
      at++;
    } else {
      at = first === MINUS || isDigit(first) ? endOfNumber(text, bytes, at) : endOfLiteral(text, bytes, at);
    }
    for (;;) {
      if (depth === 0) return at;
      at = skipSpace(bytes, at);
      const next = byteAt(bytes, at++);
      if (next === COMMA) break;
      if (next !== closers[--depth]) fail(text, at - 1);
    }
    if (closers[depth - 1] === CLOSE_BRACE) at = afterKey(text, bytes, at, strict);
  }
}

function tooDeep(strict: boolean): BridgeError {
  const limit = strict ? MAX_CLIENT_DEPTH : MAX_SERVER_DEPTH;
  return new BridgeError("invalid_request", `The JSON is nested more than ${limit} levels deep`);
}

function endOfString(text: string, bytes: Uint8Array, start: number, strict: boolean): number {
  let at = start + 1;
  for (const stop = at + SHORT_STRING; at < stop; at++) {
    const byte = byteAt(bytes, at);
    if (byte === QUOTE) return at + 1;
    if (byte === BACKSLASH || byte < 0x20) break;
  }
  if (!strict) {
    const quote = text.indexOf('"', at);
    if (quote >= 0 && byteAt(bytes, quote - 1) !== BACKSLASH) return quote + 1;
  }
  for (;;) {
    if (byteAt(bytes, at) === QUOTE) return at + 1;
    STRING_RUN.lastIndex = at;
    if (!STRING_RUN.test(text)) fail(text, at);
    at = STRING_RUN.lastIndex;
  }
}

function isDigit(byte: number): boolean {
  return byte >= 0x30 && byte <= 0x39;
}

function endOfDigits(text: string, bytes: Uint8Array, start: number): number {
  let at = start;
  while (isDigit(byteAt(bytes, at))) at++;
  return at > start ? at : fail(text, at);
}

function endOfNumber(text: string, bytes: Uint8Array, start: number): number {
  let at = byteAt(bytes, start) === MINUS ? start + 1 : start;
  at = byteAt(bytes, at) === 0x30 ? at + 1 : endOfDigits(text, bytes, at);
  if (byteAt(bytes, at) === 0x2e) at = endOfDigits(text, bytes, at + 1);
  if ((byteAt(bytes, at) | 0x20) !== 0x65) return at;
  const sign = byteAt(bytes, at + 1);
  return endOfDigits(text, bytes, sign === MINUS || sign === 0x2b ? at + 2 : at + 1);
}

function endOfLiteral(text: string, bytes: Uint8Array, at: number): number {
  const first = byteAt(bytes, at);
  const word = first === 0x74 ? "true" : first === 0x66 ? "false" : "null";
  for (let letter = 0; letter < word.length; letter++) {
    if (byteAt(bytes, at + letter) !== word.charCodeAt(letter)) fail(text, at);
  }
  return at + word.length;
}
