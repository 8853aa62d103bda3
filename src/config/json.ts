/** Parses a configuration file: JSON with comments and trailing commas. */

import { createRequire } from "node:module";
import { isDeepStrictEqual } from "node:util";
import type { Node, ParseError } from "jsonc-parser";
import { ConfigError } from "./error.ts";
import { readText } from "./text.ts";

export const SERVER_LISTS = ["mcpServers", "servers"];
const TEXT_KEYS = new Set(["args", "env", "headers"]);
const MAX_DEPTH = 256;

/** Strict JSON has no comments, so people write them as keys such as "//" and "_comment". */
export function isComment(key: string): boolean {
  return /^(?:\/\/|#|[_$]*comments?(?![a-z])|_+notes?$)/.test(key);
}

/** Whether a path leads to a server's `args`, `env` or `headers`, and not to a server that has such a name. */
function holdsText(path: readonly string[]): boolean {
  return TEXT_KEYS.has(path.at(-1) ?? "") && path.length > 1 && !SERVER_LISTS.includes(path.at(-2) ?? "");
}

export function readJson(file: string): unknown {
  const text = readText(file, (reason) => new ConfigError(`${file} ${reason}`));

  function faultAt(offset: number, problem: string): ConfigError {
    const lines = text.slice(0, offset).split(/\r\n?|\n/);
    return new ConfigError(`${file}:${lines.length}:${(lines.at(-1)?.length ?? 0) + 1}: ${problem}`);
  }

  /** A number that is meant as text keeps its digits: 3.10 is no 3.1, and a long id is not rounded. */
  function build(node: Node, path: readonly string[] = []): unknown {
    const { type, children = [], offset, length } = node;
    if (type === "array") return children.map((child) => build(child, [...path, ""]));
    if (type === "number" && holdsText(path.slice(0, -1))) return text.slice(offset, offset + length);
    if (type !== "object") return node.value;
    const members = new Map<string, unknown>();
    for (const { offset, children: [name, member] = [] } of children) {
      const key: string = name?.value;
      const value = member && build(member, [...path, key]);
      // Whichever of the two won, the other might be the one that restricts.
      if (members.has(key) && !isComment(key) && !isDeepStrictEqual(members.get(key), value))
        throw faultAt(offset, `the key ${JSON.stringify(key)} stands twice in one object; keep one`);
      members.set(key, value);
    }
    return Object.fromEntries(members);
  }

  // Loaded here, since a start from flags alone has no use for it.
  const jsonc: typeof import("jsonc-parser") = createRequire(import.meta.url)("jsonc-parser");
  const errors: ParseError[] = [];
  // The parser and all that follows it recurse, so it is stopped before the stack runs out.
  let depth = 0;
  const enter = (offset: number) => {
    if (++depth > MAX_DEPTH) throw faultAt(offset, `nested more than ${MAX_DEPTH} levels deep`);
  };
  const leave = () => void depth--;
  jsonc.visit(text, { onObjectBegin: enter, onArrayBegin: enter, onObjectEnd: leave, onArrayEnd: leave });
  const tree = jsonc.parseTree(text, errors, { allowTrailingComma: true });
  const [fault] = errors;
  if (!fault) return tree && build(tree);

  const code = jsonc.printParseErrorCode(fault.error);
  const problem = code.replace(/\B[A-Z]/g, " $&").toLowerCase();
  const hint = /Escape|Unicode/.test(code) ? "; write each backslash of a path twice" : "";
  throw faultAt(fault.offset, `not valid JSON: ${problem}${hint}`);
}
