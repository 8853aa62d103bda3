/** Reads a configuration file: the bridge's own, or one that another program saved. */

import { isRecord } from "../protocol/json/bytes.ts";
import {
  type Blame,
  BrokenEntry,
  blameFile,
  ConfigError,
  describe,
  type KeyPath,
  type Warn,
} from "./error.ts";
import { readJson, SERVER_LISTS } from "./json.ts";
import { isForeignAtTop, isForeignInEntry } from "./programs/foreign-keys.ts";
import { withOAuth } from "./programs/oauth.ts";
import { FileRestrictions, withRestrictions } from "./programs/restrictions.ts";
import {
  type Entry,
  entriesOf,
  isBareList,
  isClaudeState,
  type Keys,
  sourceOf,
  valueAt,
} from "./programs/source.ts";
import { programOfEntry, withTarget } from "./programs/target.ts";
import { Bridge } from "./schema/bridge.ts";
import { Server } from "./schema/server.ts";
import { nearest } from "./spelling.ts";
import type { VariableSources } from "./variables.ts";

/** Keys as they were written, not yet expanded or checked. */
export interface Draft {
  readonly values: Keys;
  readonly blame: Blame;
}

export interface ConfigFile {
  readonly bridge: Draft;
  /** The enabled servers. Each is read on demand, so a fault in one that is not used does no harm. */
  readonly servers: ReadonlyMap<string, () => Draft>;
  /** The names of all servers, disabled ones too. */
  readonly names: readonly string[];
  readonly scope: Omit<VariableSources, "env">;
  /** It grows as servers are read. */
  readonly warnings: readonly string[];
}

/** The top of the file, or a server's entry. */
interface Level {
  readonly keys: readonly string[];
  readonly where: string;
  readonly isForeign: (key: string, value: unknown) => boolean;
}

const TOP: Level = {
  keys: [...Object.keys(Bridge.entries), ...SERVER_LISTS],
  where: "at the top of the file",
  isForeign: isForeignAtTop,
};
const ENTRY: Level = {
  keys: Object.keys(Server.entries),
  where: "inside a server",
  // Only the library can give a function, so to a file this is no key.
  isForeign: (key, value) => (key === "connect" && typeof value === "function") || isForeignInEntry(key),
};

/** The keys that other programs have too. A fault in one of them breaks only its own entry. */
const COMMON_KEYS = new Set<unknown>([
  "command",
  "args",
  "cwd",
  "env",
  "envFile",
  "url",
  "headers",
  "disabled",
]);
const COMMON_OAUTH_KEYS = new Set<unknown>(["clientId", "clientSecret"]);

export function readConfigFile(file: string): ConfigFile {
  return readConfig(readJson(file), file);
}

/** `file` names the keys' source in messages, and relative paths start at its folder. */
export function readConfig(root: unknown, file: string): ConfigFile {
  if (!isRecord(root)) throw new ConfigError(`${file} must hold an object, such as { "mcpServers": { } }`);
  const warnings: string[] = [];
  const blame = blameFile(file);
  const warn: Warn = (path, remark) => warnings.push(describe(file, path, remark));
  const source = sourceOf(file, root);
  const restrictions = new FileRestrictions(root, source, blame);

  const servers = new Map<string, () => Draft>();
  const entries = entriesOf(file, root, source, blame, warn);
  restrictions.warnOfDoubts([...entries.keys()], warn);
  for (const [name, entry] of entries) {
    if (restrictions.enables(name)) servers.set(name, () => readEntry(name, entry, file, restrictions, warn));
  }
  const top = isBareList(file, root) ? {} : root;
  if (!isClaudeState(file, root)) checkKeys(top, TOP, ENTRY, blame, warn);
  const inputs = root.inputs ?? valueAt(root, ["mcp", "inputs"]);
  return {
    bridge: { values: pick(top, (key) => Object.hasOwn(Bridge.entries, key)), blame },
    servers,
    names: [...entries.keys(), ...SERVER_LISTS.flatMap((list) => Object.keys(Object(root[list])))],
    scope: {
      directory: source.directory,
      workspace: source.workspace,
      inputs: Array.isArray(inputs) ? inputs : [],
    },
    warnings,
  };
}

/** One entry in the bridge's own terms. */
function readEntry(
  name: string,
  entry: Entry,
  file: string,
  restrictions: FileRestrictions,
  warnAtTop: Warn,
): Draft {
  const brokenAtTop: Blame = (path, problem) => new BrokenEntry(describe(file, path, problem));
  const broken: Blame = (path, problem) => brokenAtTop([...entry.path, ...path], problem);
  const warn: Warn = (path, remark) => warnAtTop([...entry.path, ...path], remark);
  const fatal = blameFile(file, entry.path);

  if (!isRecord(entry.keys)) throw broken([], "must be an object in { }");
  // No URL can name these: clients resolve dots before they send a path.
  if (/^\.{0,2}$|\p{Surrogate}/u.test(name)) throw fatal([], "needs a name that can be in a URL");
  const program = entry.program ?? programOfEntry(entry.keys);

  let keys = withTarget(
    pick(entry.keys, () => true),
    { ...entry, program },
    warn,
  );
  keys = withOAuth(keys, program, broken, warn);
  keys = withRestrictions(keys, restrictions.deniedTools(name), broken, warn);
  checkKeys(keys, ENTRY, TOP, fatal, warn);
  restrictions.check("command" in keys, brokenAtTop);

  const isCommon = ([key, member]: KeyPath) =>
    key === "oauth"
      ? program !== undefined || COMMON_OAUTH_KEYS.has(member)
      : key === undefined || COMMON_KEYS.has(key);
  return {
    values: pick(keys, (key) => ENTRY.keys.includes(key) || typeof keys[key] === "function"),
    blame: (path, problem) => (isCommon(path) ? broken : fatal)(path, problem),
  };
}

/** Refuses a key that looks like a slip for one of the bridge's, and warns of one that nobody has. */
function checkKeys(values: Keys, level: Level, other: Level, blame: Blame, warn: Warn): void {
  for (const [key, value] of Object.entries(values)) {
    if (level.keys.includes(key) || level.isForeign(key, value)) continue;
    if (other.keys.includes(key)) throw blame([key], `belongs ${other.where}`);
    const meant = nearest(key, level.keys);
    if (meant) throw blame([key], `is not a setting; did you mean "${meant}"?`);
    warn([key], "is not a setting, and has no effect");
  }
}

/** A key that is null counts as left out. */
function pick(values: Keys, isWanted: (key: string) => boolean): Keys {
  return Object.fromEntries(Object.entries(values).filter(([key, value]) => value !== null && isWanted(key)));
}
