/** The HTTP headers that mirror parts of a modern request's body: `Mcp-Name` and `Mcp-Param-*`. */

import { isUtf8 } from "node:buffer";
import { BridgeError } from "./errors.ts";
import { isRecord } from "./json/bytes.ts";
import { Fields } from "./json/fields.ts";

export const PARAM_PREFIX = "mcp-param-";
export const ANNOTATION = "x-mcp-header";

const SENTINEL = /^=\?base64\?(.*)\?=$/s;
const HEADER_SAFE = /^(?:[!-~](?:[ -~]*[!-~])?)?$/;
export const HEADER_VALUE = /^[\t -~]*$/;
export const HEADER_NAME = /^[!#$%&'*+.^_`|~0-9A-Za-z-]+$/;
const DECIMAL = /^-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?$/;
const PRIMITIVES = new Set<unknown>(["string", "integer", "boolean"]);
/** Keywords that hold instances, not schemas. */
const DATA_KEYWORDS = new Set(["const", "default", "enum", "examples"]);
const MAX_SCHEMA_NODES = 100_000;
const MAX_PATH_LENGTH = 32;
const MAX_MIRRORED = 128;
const MAX_GUESSED_NAME = 2048;

/** An argument that a tool's schema mirrors into a header. */
export interface MirroredParam {
  /** The whole name, in lower case. */
  readonly header: string;
  readonly path: readonly string[];
}

export function encodeHeader(value: string): string {
  const plain = HEADER_SAFE.test(value) && !SENTINEL.test(value);
  return plain ? value : `=?base64?${Buffer.from(value).toString("base64")}?=`;
}

/**
 * The `Mcp-Name` header for an unknown method whose client sent no headers. It is a guess, from the
 * parameters that all known methods mirror. A server that expects no such header ignores it.
 */
export function guessedNameHeader(params: Fields): Record<string, string> {
  const name = params.string("name") ?? params.string("uri") ?? params.string("taskId");
  return name === undefined || name.length > MAX_GUESSED_NAME ? {} : { "mcp-name": encodeHeader(name) };
}

/** The value that a header stands for, or undefined if it is malformed. */
export function decodeHeader(header: string): string | undefined {
  const base64 = SENTINEL.exec(header)?.[1];
  if (base64 === undefined) return HEADER_VALUE.test(header) ? header : undefined;
  const bytes = Buffer.from(base64, "base64");
  return bytes.toString("base64") === base64 && isUtf8(bytes) ? bytes.toString() : undefined;
}

/** The mirrored arguments of an input schema, or the reason why its annotations are invalid. */
export function mirroredParams(schema: unknown): MirroredParam[] | { fault: string } {
  const params: MirroredParam[] = [];
  // A path is kept only while the way down has been through `properties` alone.
  const queue: [node: unknown, path: string[] | undefined][] = [[schema, []]];
  for (const [node, path] of queue) {
    if (queue.length > MAX_SCHEMA_NODES) return { fault: "the schema is too large to search" };
    if (typeof node !== "object" || node === null) continue;
    for (const [keyword, value] of Object.entries(node)) {
      if (keyword === "properties" && isRecord(value)) {
        const parent = path && path.length < MAX_PATH_LENGTH ? path : undefined;
        for (const [name, child] of Object.entries(value)) queue.push([child, parent && [...parent, name]]);
      } else if (keyword === ANNOTATION) {
        if (!path?.length)
          return {
            fault: `${ANNOTATION} is not on a property reached through "properties", ${MAX_PATH_LENGTH} deep at most`,
          };
        if (typeof value !== "string" || !HEADER_NAME.test(value))
          return { fault: `${ANNOTATION} is no header name` };
        if (!isPrimitive(node)) return { fault: `${ANNOTATION} is not on a string, integer or boolean` };
        const header = PARAM_PREFIX + value.toLowerCase();
        if (params.some((param) => param.header === header)) return { fault: `${header} is used twice` };
        if (params.push({ header, path }) > MAX_MIRRORED)
          return { fault: `over ${MAX_MIRRORED} arguments are mirrored` };
      } else if (typeof value === "object" && !DATA_KEYWORDS.has(keyword)) {
        queue.push([value, undefined]);
      }
    }
  }
  return params;
}

/** The `Mcp-Param-*` headers for the parameters of a `tools/call`. */
export function paramHeaders(mirrored: readonly MirroredParam[], params: Fields): Record<string, string> {
  const headers: Record<string, string> = {};
  for (const [{ header }, value] of mirroredValues(mirrored, params)) {
    if (value !== undefined) headers[header] = encodeHeader(String(value));
  }
  return headers;
}

/** Throws unless the `Mcp-Param-*` headers agree with the parameters of a `tools/call`. */
export function checkParamHeaders(
  mirrored: readonly MirroredParam[],
  params: Fields,
  headers: Readonly<Record<string, string>>,
): void {
  if (mirrored.length === 0) return;
  for (const [{ header, path }, value] of mirroredValues(mirrored, params)) {
    const sent = headers[header];
    if (sent === undefined ? value === undefined : agrees(decodeHeader(sent), value)) continue;
    const fault = sent === undefined ? "is missing for" : "does not match";
    throw new BridgeError("header_mismatch", `The header ${header} ${fault} the argument ${path.join(".")}`);
  }
}

function isPrimitive({ type }: { type?: unknown }): boolean {
  const types = [type].flat().filter((name) => name !== "null");
  return types.length > 0 && types.every((name) => PRIMITIVES.has(name));
}

/** The objects on the way to the arguments, by path, so that each is read once. */
type Parents = Map<string, Fields | undefined>;

function* mirroredValues(
  mirrored: readonly MirroredParam[],
  params: Fields,
): Generator<[MirroredParam, unknown]> {
  const parents: Parents = new Map();
  for (const param of mirrored) yield [param, argumentAt(params, param.path, parents)];
}

function argumentAt(params: Fields, path: readonly string[], parents: Parents): unknown {
  let parent: Fields | undefined = params;
  let key = "arguments";
  for (const [depth, next] of path.entries()) {
    const place = JSON.stringify(path.slice(0, depth));
    // Strictly, since a server might take the other one of a repeated key.
    if (!parents.has(place)) parents.set(place, Fields.parse(parent?.get(key), true));
    [parent, key] = [parents.get(place), next];
  }
  const value = parent?.value(key);
  // As a number, it would pass for its neighbours.
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) return parent?.get(key);
  return typeof value === "object" ? undefined : value;
}

function agrees(header: string | undefined, value: unknown): boolean {
  if (header === undefined || value === undefined) return false;
  return typeof value === "number"
    ? DECIMAL.test(header) && Number(header) === value
    : header === String(value);
}
