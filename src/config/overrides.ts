/**
 * Lays the flags over the file's keys, so that one schema checks both and a fault is traced to its
 * source.
 */
import { isRecord } from "../protocol/json/bytes.ts";
import { ConfigError, type KeyPath } from "./error.ts";
import type { Draft } from "./file.ts";
import { type FlagName, type Flags, flagOf, flagsFromVariables, variableOf } from "./flags.ts";
import { literal } from "./variables.ts";
import { splitWords } from "./words.ts";

const STDIO = "stdio:";

export class Overrides {
  /** The command line's flags, and the variables' where it has none. */
  readonly flags: Flags;
  readonly typed: Flags;

  constructor(typed: Flags, env: NodeJS.ProcessEnv) {
    const given = Object.entries(typed).filter(([, value]) => value !== undefined);
    this.flags = { ...flagsFromVariables(env), ...Object.fromEntries(given) };
    this.typed = typed;
  }

  /** The error for a flag, under the name by which it was given. */
  fault(name: FlagName, problem: string): ConfigError {
    return new ConfigError(`${this.typed[name] === undefined ? variableOf(name) : flagOf(name)} ${problem}`);
  }

  /** The server that the command line names, if it names one. `command` is what came after `--`. */
  upstream(command: readonly string[]): Draft | undefined {
    if (command.length > 0) {
      if (this.typed.upstream !== undefined)
        throw this.fault("upstream", "cannot go with a command after --");
      const [program, ...args] = command.map(literal);
      const blame = (_: KeyPath, problem: string) => new ConfigError(`The command after -- ${problem}`);
      return { values: { command: program, args }, blame };
    }
    const { upstream } = this.flags;
    if (upstream === undefined) return undefined;
    const blame = (_: KeyPath, problem: string) => this.fault("upstream", problem);
    if (/^(?:(?:http|ws)s?:|\$\{)/i.test(upstream)) return { values: { url: upstream }, blame };
    const words = upstream.startsWith(STDIO) ? splitWords(upstream.slice(STDIO.length)) : [];
    if (!words) throw blame([], "has a quote that is not closed");
    const [program, ...args] = words;
    if (program === undefined) throw blame([], 'must be "stdio:COMMAND", or an http(s):// or ws(s):// URL');
    return { values: { command: program, args }, blame };
  }

  bridge(draft: Draft): Draft {
    for (const name of ["listen", "adminListen", "redis", "logLevel", "merge", "search"] as const) {
      draft = this.#set(draft, name, [name], this.flags[name]);
    }
    return this.#set(draft, "allowAnonymous", ["auth", "anonymous"], this.flags.allowAnonymous);
  }

  server(draft: Draft): Draft {
    const { era, sessions, poolSize, roots, env = [], header = [] } = this.flags;
    draft = this.#set(draft, "era", ["era"], era);
    draft = this.#set(draft, "sessions", ["sessions"], sessions);
    draft = this.#set(draft, "poolSize", ["poolSize"], poolSize && Number(poolSize));
    const uris = roots?.flatMap((item) => item.split(/\s*,\s*(?=\w+:|\$\{)/));
    draft = this.#set(draft, "roots", ["roots"], /^(?:none|client)$/.test(`${uris}`) ? `${uris}` : uris);
    if (draft.values.url === undefined) {
      for (const item of env) {
        const [, name = "", value = `\${env:${name}}`] = /^([^=]+)(?:=(.*))?$/s.exec(item) ?? [];
        if (!name) throw this.fault("env", "must be NAME or NAME=VALUE");
        draft = this.#set(draft, "env", ["env", name], value);
      }
    } else {
      for (const item of header) {
        const [, name = "", value] = /^\s*([^\s:]+):(.*)$/s.exec(item) ?? [];
        if (!name) throw this.fault("header", 'must be "Name: value"');
        draft = this.#set(draft, "header", ["headers", name], value);
      }
    }
    return draft;
  }

  #set(draft: Draft, flag: FlagName, [key, member]: [string, string?], value: unknown): Draft {
    if (value === undefined) return draft;
    const parent = draft.values[key] ?? {};
    if (member !== undefined && !isRecord(parent)) throw draft.blame([key], "must be an object in { }");
    const fold = (name: string) => (key === "headers" ? name.toLowerCase() : name);
    const others = Object.entries(parent).filter(([name]) => fold(name) !== fold(member ?? ""));
    const next = member === undefined ? value : Object.fromEntries([...others, [member, value]]);
    // A fault in a name comes without that name.
    const isOurs = (path: KeyPath) =>
      path[0] === key && (member === undefined || path[1] === member || (!path[1] && others.length === 0));
    return {
      values: { ...draft.values, [key]: next },
      blame: (path, problem) => (isOurs(path) ? this.fault(flag, problem) : draft.blame(path, problem)),
    };
  }
}
