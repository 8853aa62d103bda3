/**
 * The keys with which other programs restrict servers and tools. Each is honoured, or else its server
 * is not started. None is ignored.
 */
import { isRecord } from "../../protocol/json/bytes.ts";
import type { Blame, KeyPath, Warn } from "../error.ts";
import { letters, nearest } from "../spelling.ts";
import { type Keys, type Source, valueAt } from "./source.ts";

const ONLY_TOOLS = ["includeTools", "enabledTools", "allowedTools"];
const NOT_TOOLS = ["disabledTools", "excludeTools", "blockedTools", "disallowedTools", "deniedTools"];
const SWITCHES = ["enabled", "isActive", "sandboxEnabled"];
const ENTRY_KEYS = [...ONLY_TOOLS, ...NOT_TOOLS, ...SWITCHES];

/** Gemini CLI's lists of the only servers, in its present and its first format. An empty one allows all. */
const ONLY_SERVERS = [["mcp", "allowed"], ["allowMCPServers"]];
const NOT_SERVERS = [
  ["mcp", "excluded"],
  ["excludeMCPServers"],
  ["disabledMcpServers"],
  ["disabledMcpjsonServers"],
];
const GEMINI_NOT_TOOLS = [["tools", "exclude"], ["excludeTools"]];
/** Rules that the bridge cannot apply, any of which may concern any server. */
const POLICIES = [
  ["policyPaths"],
  ["adminPolicyPaths"],
  ["admin", "mcp", "config"],
  ["allowedMcpServers"],
  ["deniedMcpServers"],
];

const NO_SANDBOX =
  "asks for a sandbox, which the bridge does not have. Start the server in a container, and remove the key";

/** What the top of a file says about its servers. */
export class FileRestrictions {
  readonly #root: Keys;
  readonly #blame: Blame;
  readonly #only: ReadonlySet<string>;
  /** In lower case. */
  readonly #excluded: ReadonlySet<string>;

  constructor(root: Keys, { project }: Source, blame: Blame) {
    this.#root = root;
    this.#blame = blame;
    const not = project ? [...NOT_SERVERS, [...project, "disabledMcpServers"]] : NOT_SERVERS;
    this.#only = new Set(this.#names(ONLY_SERVERS));
    this.#excluded = new Set(this.#names(not).map((name) => name.toLowerCase()));
  }

  /** Whether the file lets this server run. */
  enables(server: string): boolean {
    if (valueAt(this.#root, ["admin", "mcp", "enabled"]) === false) return false;
    if (this.#excluded.has("*") || this.#excluded.has(server.toLowerCase())) return false;
    return this.#only.size === 0 || this.#only.has(server);
  }

  /** Warns of keys that may restrict less than their author expects. */
  warnOfDoubts(servers: readonly string[], warn: Warn): void {
    // Gemini CLI's manual says that this is about its built-in tools, but some releases apply it to all.
    if (valueAt(this.#root, ["tools", "core"]))
      warn(["tools", "core"], "hides no tool of a server; for that, use the server's includeTools");
    // If such a name is a slip, the server that was meant runs.
    const known = new Set(["*", ...servers.map((name) => name.toLowerCase())]);
    for (const path of NOT_SERVERS) {
      for (const [at, name] of this.#names([path]).entries())
        if (!known.has(name.toLowerCase())) warn([...path, at], "names no enabled server of this file");
    }
  }

  /** The globs of this server's tools that the file hides. Each program has its own prefix for a server. */
  deniedTools(server: string): string[] {
    const word = server.replace(/[^\w-]/g, "_");
    const toolIn = (name: string, prefixes: string[]) =>
      prefixes.filter((prefix) => name.startsWith(prefix)).map((prefix) => name.slice(prefix.length));
    const wholeServer = ["mcp_*", "mcp__*", `mcp__${word}`];
    const qualified = (name: string, prefixes: string[]) =>
      wholeServer.includes(name) ? ["*"] : toolIn(name, prefixes);
    const gemini = this.#names(GEMINI_NOT_TOOLS).flatMap((name) => [
      name,
      ...qualified(name, [`mcp_${word}_`, `mcp_${server}_`, "mcp_*_", `${server}__`]),
    ]);
    const claude = this.#names([["permissions", "deny"]]).flatMap((rule) =>
      qualified(withoutArguments(rule), [`mcp__${word}__`, "mcp__*__"]),
    );
    return [...new Set([...gemini, ...claude])].filter((name) => name !== "");
  }

  /** Throws for a restriction that the bridge cannot put on a server. */
  check(isLocal: boolean, broken: Blame): void {
    for (const path of POLICIES) {
      const rules = valueAt(this.#root, path);
      // Unlike the others, this list allows nothing when it is empty.
      if (path[0] === "allowedMcpServers" ? rules : Object.keys(Object(rules)).length > 0)
        throw broken(
          path,
          "holds rules that the bridge cannot apply. Put them in tools or disabled, and remove the key",
        );
    }
    // Gemini CLI runs in its sandbox with its servers. VS Code's `sandbox` is an object without a switch.
    for (const path of isLocal ? [["tools", "sandbox"], ["sandbox"]] : []) {
      const sandbox = valueAt(this.#root, path);
      if (isRecord(sandbox) ? sandbox.enabled : sandbox) throw broken(path, NO_SANDBOX);
    }
  }

  #names(paths: readonly KeyPath[]): string[] {
    return paths.flatMap((path) => namesIn(valueAt(this.#root, path) ?? [], path, this.#blame));
  }
}

/** The entry, with other programs' restrictions, and the tools that its file `denies`, moved into `tools`. */
export function withRestrictions(entry: Keys, denies: readonly string[], broken: Blame, warn: Warn): Keys {
  const rest: [string, unknown][] = [];
  const deny = [...denies];
  let allow: string[] | undefined;

  function allowOnly(key: string, names: string[]): void {
    // These lists hold exact names. Taken as a glob, one would allow more than it does in its program.
    const exact = names.map(withoutArguments).filter((name) => !/[*?]/.test(name));
    if (exact.length < names.length)
      warn([key], "holds a pattern, which allows no tool there; use tools.allow");
    allow = allow?.filter((name) => exact.includes(name)) ?? exact;
  }

  for (const [key, value] of Object.entries(entry)) {
    const known = ENTRY_KEYS.find((name) => letters(name) === letters(key));
    if (key === "tools" && (Array.isArray(value) || typeof value === "string")) {
      const names = namesIn(
        typeof value === "string" ? (value.match(/[^\s,]+/g) ?? []) : value,
        [key],
        broken,
      );
      if (!names.includes("*")) allowOnly(key, names);
    } else if (known === undefined) {
      const meant = nearest(key, ENTRY_KEYS);
      if (meant) throw broken([key], `is not a setting; did you mean "${meant}"?`);
      rest.push([key, value]);
    } else if (ONLY_TOOLS.includes(known)) allowOnly(key, namesIn(value, [key], broken));
    else if (NOT_TOOLS.includes(known)) deny.push(...namesIn(value, [key], broken));
    else if (known === "sandboxEnabled") {
      if (value !== false) throw broken([key], NO_SANDBOX);
    } else if (value !== true) throw broken([key], 'must be true, or else write "disabled": true');
  }
  if (entry.sandbox && !isRecord(entry.sandbox)) throw broken(["sandbox"], NO_SANDBOX);

  const keys = Object.fromEntries(rest);
  const { tools = {} } = keys;
  // The schema reports a `tools` of the wrong shape.
  if (!isRecord(tools) || (!allow && deny.length === 0)) return keys;
  if (allow && tools.allow)
    throw broken(["tools", "allow"], "cannot go with a second list of the only tools; keep one");
  const { deny: own = [] } = tools;
  return {
    ...keys,
    tools: { ...tools, ...(allow && { allow }), deny: Array.isArray(own) ? [...own, ...deny] : own },
  };
}

function namesIn(value: unknown, path: KeyPath, blame: Blame): string[] {
  if (Array.isArray(value) && value.every((name) => typeof name === "string"))
    return value.filter((name) => name !== "");
  throw blame(path, "must be a list of names in [ ]");
}

/** A rule such as `search(query)` is about the tool `search`. */
function withoutArguments(rule: string): string {
  return rule.replace(/(?!^)\(.*/s, "");
}
