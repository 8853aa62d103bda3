/** Reads a configuration file: ours, or one that Claude Desktop, Cursor or VS Code saved. */

import { createRequire } from "node:module";
import { basename, dirname, resolve } from "node:path";
import type { Node, ParseError } from "jsonc-parser";
import { isRecord } from "../protocol/json/bytes.ts";
import { fromCursor, fromVsCode } from "./editors.ts";
import { type Blame, blameFile, ConfigError } from "./error.ts";
import { Bridge } from "./schema/bridge.ts";
import { Server } from "./schema/server.ts";
import { nearest } from "./spelling.ts";
import { readText } from "./text.ts";
import type { Scope } from "./variables.ts";

/** Keys as they were written, not yet expanded or checked. */
export interface Draft {
  readonly values: Readonly<Record<string, unknown>>;
  readonly blame: Blame;
}

export interface ConfigFile {
  readonly bridge: Draft;
  /** The enabled servers. Each is read on demand, so a fault in one that is not used does no harm. */
  readonly servers: ReadonlyMap<string, () => Draft>;
  readonly scope: Omit<Scope, "env">;
}

const BRIDGE_KEYS = Object.keys(Bridge.entries);
const SERVER_KEYS = Object.keys(Server.entries);
const SERVER_LISTS = ["mcpServers", "servers"];
const TEXT_KEYS = new Set(["args", "env", "headers"]);
const EDITOR_FOLDERS = new Set([".vscode", ".cursor"]);

export function readConfigFile(file: string): ConfigFile {
  const root = parse(file);
  if (!isRecord(root)) throw new ConfigError(`${file} must hold an object, such as { "mcpServers": { } }`);
  const blame = blameFile(file);
  const { inputs } = root;
  const directory = dirname(resolve(file));
  const workspace = EDITOR_FOLDERS.has(basename(directory)) ? dirname(directory) : directory;

  const servers = new Map<string, () => Draft>();
  for (const list of SERVER_LISTS) {
    const entries = root[list] ?? {};
    if (!isRecord(entries)) throw blame([list], "must be an object in { }, with each server under its name");
    for (const [name, server] of Object.entries(entries)) {
      if (!isRecord(server)) throw blame([list, name], "must be an object in { }");
      if (server.disabled === true) continue;
      // No URL can name these: clients resolve dots before they send a path.
      if (/^\.{0,2}$|\p{Surrogate}/u.test(name))
        throw blame([list, name], "needs a name that can be in a URL");
      if (servers.has(name)) throw blame([list, name], "is in mcpServers too; rename one of them");
      const entry = list === "servers" ? fromVsCode(server, workspace !== directory) : fromCursor(server);
      const blameServer = blameFile(file, [list, name]);
      servers.set(name, () => ours(entry, SERVER_KEYS, BRIDGE_KEYS, "at the top of the file", blameServer));
    }
  }
  const bridge = ours(root, [...BRIDGE_KEYS, ...SERVER_LISTS], SERVER_KEYS, "inside a server", blame);
  return { bridge, servers, scope: { directory, workspace, inputs: Array.isArray(inputs) ? inputs : [] } };
}

/** Drops nulls and other programs' keys, but not a key that looks like a slip for one of ours. */
function ours(values: Draft["values"], keys: string[], others: string[], where: string, blame: Blame): Draft {
  for (const key of Object.keys(values)) {
    if (keys.includes(key)) continue;
    if (others.includes(key)) throw blame([key], `belongs ${where}`);
    const meant = nearest(key, keys);
    if (meant) throw blame([key], `is not a setting; did you mean "${meant}"?`);
  }
  const isSet = ([key, value]: [string, unknown]) =>
    keys.includes(key) && !SERVER_LISTS.includes(key) && value !== null;
  return { values: Object.fromEntries(Object.entries(values).filter(isSet)), blame };
}

function parse(file: string): unknown {
  const text = readText(file, (reason) => new ConfigError(`${file} ${reason}`));
  // Loaded here, since a start from flags alone has no use for it.
  const jsonc: typeof import("jsonc-parser") = createRequire(import.meta.url)("jsonc-parser");
  const errors: ParseError[] = [];
  const tree = jsonc.parseTree(text, errors, { allowTrailingComma: true });
  const [fault] = errors;
  if (!fault) return tree && build(tree, text);

  const lines = text.slice(0, fault.offset).split(/\r\n?|\n/);
  const code = jsonc.printParseErrorCode(fault.error);
  const problem = code.replace(/\B[A-Z]/g, " $&").toLowerCase();
  const hint = /Escape|Unicode/.test(code) ? "; write each backslash of a path twice" : "";
  const column = (lines.at(-1)?.length ?? 0) + 1;
  throw new ConfigError(`${file}:${lines.length}:${column}: not valid JSON: ${problem}${hint}`);
}

/** A number that is meant as text keeps its digits: 3.10 is no 3.1, and a long id is not rounded. */
function build(node: Node, text: string, asText = false): unknown {
  const { type, children = [], offset, length } = node;
  if (type === "array") return children.map((child) => build(child, text, asText));
  if (type !== "object")
    return asText && type === "number" ? text.slice(offset, offset + length) : node.value;
  return Object.fromEntries(
    children.map(({ children: [key, value] = [] }) => [
      key?.value,
      value && build(value, text, value.type === "number" ? asText : TEXT_KEYS.has(key?.value)),
    ]),
  );
}
