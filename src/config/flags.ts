/** The command line's flags, and the variable that stands in for each. */

import { type Command, Option } from "commander";
import { ConfigError } from "./error.ts";

interface Flag {
  /** Absent for a switch. */
  readonly value?: string;
  readonly help: string;
  readonly repeats?: true;
}

const FLAGS = {
  upstream: { value: "server", help: 'the server: "stdio:COMMAND", http(s)://... or ws(s)://...' },
  config: { value: "file", help: "the configuration file; ./bridge.config.json if no server is given" },
  server: { value: "name", help: "use only this server, or this merged endpoint, of the file" },
  merge: { help: "serve all servers as one at /mcp, as --listen stdio does" },
  search: { help: "offer that endpoint's tools through a search, and not as a list" },
  listen: { value: "address", help: "http://HOST:PORT/PATH or stdio; http://127.0.0.1:8808/mcp by default" },
  adminListen: { value: "address", help: "a separate http://HOST:PORT for health checks and metrics" },
  allowAnonymous: { help: "listen beyond loopback without authentication" },
  redis: {
    value: "url",
    help: "the redis(s):// or redis(s)+sentinel:// URL through which replicas work together",
  },
  logLevel: { value: "level", help: "trace, debug, info (default), warn, error or silent" },
  era: { value: "era", help: "the server's era: auto (default), legacy or modern" },
  sessions: { value: "mode", help: "a legacy server's sessions: per-caller (default), shared or single" },
  poolSize: { value: "count", help: "shared sessions for each set of client capabilities; 4 by default" },
  roots: { value: "roots", help: "none, client, or file:// URIs with commas between them", repeats: true },
  env: { value: "NAME[=VALUE]", help: "give a stdio server this variable; may be repeated", repeats: true },
  header: {
    value: '"Name: value"',
    help: "send a remote server this header; may be repeated",
    repeats: true,
  },
} as const satisfies Record<string, Flag>;

export type FlagName = keyof typeof FLAGS;

type ValueOf<F> = F extends { repeats: true }
  ? readonly string[]
  : F extends { value: string }
    ? string
    : boolean;

/** The flags as commander gives them. `loadSettings` checks them, and reads their variables. */
export type Flags = { readonly [Name in FlagName]?: ValueOf<(typeof FLAGS)[Name]> };

const ENTRIES = Object.entries(FLAGS) as [FlagName, Flag][];

/** Collects the values of a flag that may be repeated. */
export function repeated(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, value];
}

export function addFlags(command: Command): Command {
  for (const [name, { value, help, repeats }] of ENTRIES) {
    const option = new Option(flagOf(name) + (value ? ` <${value}>` : ""), `${help} (${variableOf(name)})`);
    if (repeats) option.argParser(repeated);
    command.addOption(option);
  }
  return command;
}

/** The flags on both sides of a subcommand's name. Commander would keep only the first side's repeats. */
export function flagsOf<Own>(command: Command): Flags & Own {
  const flags = { ...command.parent?.opts() };
  for (const [name, value] of Object.entries(command.opts())) {
    flags[name] = Array.isArray(value) ? [...(flags[name] ?? []), ...value] : (flags[name] ?? value);
  }
  return flags as Flags & Own;
}

/** The flags that variables set. Commander's own `env` would take "false" for a switch that is on. */
export function flagsFromVariables(env: NodeJS.ProcessEnv): Flags {
  const flags: Record<string, unknown> = {};
  for (const [name, { value, repeats }] of ENTRIES) {
    const text = env[variableOf(name)]?.trim();
    if (!text) continue;
    if (repeats) flags[name] = text.split(/\s*\n\s*/);
    else if (value) flags[name] = text;
    else if (/^(?:true|false|1|0)$/i.test(text)) flags[name] = /^[t1]/i.test(text);
    else throw new ConfigError(`${variableOf(name)} must be true or false`);
  }
  return flags;
}

export function flagOf(name: FlagName): string {
  return `--${name.replace(/[A-Z]/g, "-$&").toLowerCase()}`;
}

export function variableOf(name: FlagName): string {
  return `MCP_BRIDGE_${name.replace(/[A-Z]/g, "_$&").toUpperCase()}`;
}
