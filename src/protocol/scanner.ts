import { BridgeError } from "./errors.ts";
import { fromJson, type Json } from "./json.ts";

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

/** The closing bracket of each open container. Scanning is synchronous, so one stack serves all. */
const closers = new Uint8Array(MAX_SERVER_DEPTH);

/**
 * Finds where JSON values begin and end, and checks their grammar, without building them.
 * A `strict` scanner is for clients: it also checks the inside of long strings, and limits nesting.
 */
export class Scanner {
  /** The next byte to read. */
  at = 0;
  #depth = 0;

  constructor(
    readonly text: string,
    readonly strict: boolean,
  ) {}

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
    if (this.#peek() !== QUOTE) fail(text, this.at);
    const start = this.at;
    let end = start + 1;
    let byte = byteAt(text, end);
    while (byte !== QUOTE && byte !== BACKSLASH && byte >= 0x20 && byte < 0x80) byte = byteAt(text, ++end);
    const plain = byte === QUOTE;
    end = plain ? end + 1 : endOfString(text, start, true);
    this.at = afterColon(text, end);
    return plain ? text.slice(start + 1, end - 1) : (fromJson(text.slice(start, end) as Json) as string);
  }

  value(): Json {
    const start = skipSpace(this.text, this.at);
    const room = (this.strict ? MAX_CLIENT_DEPTH : MAX_SERVER_DEPTH) - this.#depth;
    this.at = endOfValue(this.text, start, this.strict, room);
    return this.text.slice(start, this.at) as Json;
  }

  /** Checks that only white space is left. */
  finish(): void {
    this.at = skipSpace(this.text, this.at);
    if (this.at < this.text.length) fail(this.text, this.at);
  }

  #peek(): number {
    this.at = skipSpace(this.text, this.at);
    return byteAt(this.text, this.at);
  }

  #leave(closer: number): boolean {
    if (this.#peek() !== closer) return false;
    this.at++;
    this.#depth--;
    return true;
  }

  #next(closer: number): boolean {
    if (this.#leave(closer)) return false;
    if (byteAt(this.text, this.at) !== COMMA) fail(this.text, this.at);
    this.at++;
    return true;
  }
}

/** The elements of an array, or undefined for any other value. */
export function elementsOf(json: Json | undefined): Json[] | undefined {
  const scanner = new Scanner(json ?? "", false);
  if (!scanner.atArray) return undefined;
  const elements: Json[] = [];
  for (let more = scanner.enter(); more; more = scanner.nextElement()) elements.push(scanner.value());
  return elements;
}

function fail(text: string, at: number): never {
  const found = at < text.length ? `unexpected character at byte ${at}` : "unexpected end";
  throw new BridgeError("parse_error", `Invalid JSON: ${found}`);
}

// One read past the end would make V8 compile every later `charCodeAt` there as a slow call.
function byteAt(text: string, at: number): number {
  return at < text.length ? text.charCodeAt(at) : -1;
}

function skipSpace(text: string, from: number): number {
  for (let at = from; ; at++) {
    const byte = byteAt(text, at);
    if (byte > 0x20 || (byte !== 0x20 && byte !== 0x0a && byte !== 0x0d && byte !== 0x09)) return at;
  }
}

function afterColon(text: string, from: number): number {
  const at = skipSpace(text, from);
  return byteAt(text, at) === COLON ? at + 1 : fail(text, at);
}

function afterKey(text: string, from: number, strict: boolean): number {
  const at = skipSpace(text, from);
  return byteAt(text, at) === QUOTE ? afterColon(text, endOfString(text, at, strict)) : fail(text, at);
}

function endOfValue(text: string, start: number, strict: boolean, room: number): number {
  let at = start;
  let depth = 0;
  for (;;) {
    at = skipSpace(text, at);
    const first = byteAt(text, at);
    if (first === QUOTE) {
      at = endOfString(text, at, strict);
    } else if (first === OPEN_BRACE || first === OPEN_BRACKET) {
      if (depth === room) throw tooDeep(strict);
      at = skipSpace(text, at + 1);
      if (byteAt(text, at) !== first + 2) {
        closers[depth++] = first + 2;
        if (first === OPEN_BRACE) at = afterKey(text, at, strict);
        continue;
      }
      at++;
    } else {
      at = first === MINUS || isDigit(first) ? endOfNumber(text, at) : endOfLiteral(text, at);
    }
    for (;;) {
      if (depth === 0) return at;
      at = skipSpace(text, at);
      const next = byteAt(text, at++);
      if (next === COMMA) break;
      if (next !== closers[--depth]) fail(text, at - 1);
    }
    if (closers[depth - 1] === CLOSE_BRACE) at = afterKey(text, at, strict);
  }
}

function tooDeep(strict: boolean): BridgeError {
  const limit = strict ? MAX_CLIENT_DEPTH : MAX_SERVER_DEPTH;
  return new BridgeError("invalid_request", `The JSON is nested more than ${limit} levels deep`);
}

function endOfString(text: string, start: number, strict: boolean): number {
  let at = start + 1;
  for (const stop = Math.min(at + SHORT_STRING, text.length); at < stop; at++) {
    const byte = text.charCodeAt(at);
    if (byte === QUOTE) return at + 1;
    if (byte === BACKSLASH || byte < 0x20) break;
  }
  if (!strict) {
    const quote = text.indexOf('"', at);
    if (quote >= 0 && text.charCodeAt(quote - 1) !== BACKSLASH) return quote + 1;
  }
  for (;;) {
    if (byteAt(text, at) === QUOTE) return at + 1;
    STRING_RUN.lastIndex = at;
    if (!STRING_RUN.test(text)) fail(text, at);
    at = STRING_RUN.lastIndex;
  }
}

function isDigit(byte: number): boolean {
  return byte >= 0x30 && byte <= 0x39;
}

function endOfDigits(text: string, start: number): number {
  let at = start;
  while (isDigit(byteAt(text, at))) at++;
  return at > start ? at : fail(text, at);
}

function endOfNumber(text: string, start: number): number {
  let at = byteAt(text, start) === MINUS ? start + 1 : start;
  at = byteAt(text, at) === 0x30 ? at + 1 : endOfDigits(text, at);
  if (byteAt(text, at) === 0x2e) at = endOfDigits(text, at + 1);
  if ((byteAt(text, at) | 0x20) !== 0x65) return at;
  const sign = byteAt(text, at + 1);
  return endOfDigits(text, sign === MINUS || sign === 0x2b ? at + 2 : at + 1);
}

function endOfLiteral(text: string, at: number): number {
  const first = byteAt(text, at);
  const word = first === 0x74 ? "true" : first === 0x66 ? "false" : "null";
  return text.startsWith(word, at) ? at + word.length : fail(text, at);
}
