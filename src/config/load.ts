import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { checkAccess } from "./access.ts";
import { isLoopback } from "./address.ts";
import { type Blame, blameFile, ConfigError } from "./error.ts";
import { type ConfigFile, type Draft, readConfig, readConfigFile } from "./file.ts";
import type { Flags } from "./flags.ts";
import { checkIdentities } from "./identity.ts";
import { checkMerged, endpointsOf, membersOf, withoutForwarding } from "./merged.ts";
import { Overrides } from "./overrides.ts";
import { Bridge } from "./schema/bridge.ts";
import { sizedLimits } from "./schema/limits.ts";
import { isOwnAddress, isOwnCommand } from "./self.ts";
import { settleServer } from "./server.ts";
import type { AuthSettings, Limits, ServerSettings, Settings } from "./settings.ts";
import { validate } from "./values.ts";
import { expand } from "./variables.ts";

const DEFAULT_FILE = "bridge.config.json";
const SHARED_LIMITS = [
  "heldBytes",
  "sessions",
  "calls",
  "parked",
  "tasks",
  "listeners",
  "clientSessions",
] as const;

/**
 * Flags outrank their variables, which outrank the file. `command` is what came after `--`.
 * Every fault is a `ConfigError`.
 */
export function loadSettings(flags: Flags, command: readonly string[], env = process.env): Settings {
  const overrides = new Overrides(flags, env);
  const upstream = overrides.upstream(command);
  const path = overrides.flags.config ?? (upstream ? undefined : defaultFile());
  const file = path === undefined ? noFile() : readConfigFile(path);
  return settle(file, path, overrides, upstream, env);
}

/** The library's settings: the keys of a file, with no flags or `MCP_BRIDGE_*` variables over them. */
export function settingsFrom(keys: unknown): Settings {
  return settle(readConfig(keys, "settings"), undefined, new Overrides({}, {}), undefined, process.env);
}

function settle(
  file: ConfigFile,
  path: string | undefined,
  overrides: Overrides,
  upstream: Draft | undefined,
  env: NodeJS.ProcessEnv,
): Settings {
  const scope = { ...file.scope, env };

  const { values, blame } = overrides.bridge(file.bridge);
  const bridge = validate(Bridge, expand(values, scope, blame), blame);
  checkExposure(bridge, blame);

  const drafts = upstream ? new Map([["default", () => upstream]]) : file.servers;
  if (drafts.size === 0)
    throw new ConfigError(`${path ?? "settings"} has no enabled server; add one under "mcpServers"`);
  const onStdio = bridge.listen === "stdio";
  const remarks: string[] = [];
  const warn = (remark: string) => remarks.push(remark);
  const keys = upstream ? { ...bridge, merged: {} } : bridge;
  checkMerged(keys, [...drafts.keys()], blame, warn);
  checkAccess(bridge, [...file.names, ...drafts.keys()], blame, warn);
  const servers = new Map<string, ServerSettings>();
  for (const [name, draft] of select(drafts, overrides, keys)) {
    const server = settleServer(name, () => overrides.server(draft()), scope, onStdio ? "client" : "none");
    const { target } = server;
    // Only a file has entries that nobody chose for the bridge.
    if (path !== undefined && !upstream && (isOwnAddress(name, target, keys) || isOwnCommand(target, path)))
      warn(`The server ${JSON.stringify(name)} is this bridge itself, and is skipped`);
    else servers.set(name, server);
  }
  if (servers.size === 0) throw new ConfigError(`${path} has no server but this bridge itself`);

  checkIdentities(bridge, servers);

  const targets = Array.from(servers.values(), ({ target }) => target);
  const problems = targets.flatMap((target) => (target.kind === "broken" ? target.problem : []));
  if (problems.length === servers.size) throw new ConfigError([...new Set(problems)].join("\n"));

  const mayHave = (wanted: string) => targets.some(({ kind }) => kind === wanted || kind === "broken");
  if (overrides.typed.env?.length && !mayHave("command"))
    throw overrides.fault("env", "is for stdio servers; use --header");
  if (overrides.typed.header?.length && !mayHave("url"))
    throw overrides.fault("header", "is for remote servers; use --env");
  const { merges, main } = endpointsOf(keys, [...servers.keys()], overrides.flags.server, blame);
  return {
    ...bridge,
    audit: { ...bridge.audit, file: bridge.audit.file && resolve(scope.directory, bridge.audit.file) },
    limits: withShares({ ...bridge.limits, ...sizedLimits(bridge.limits) }, blame),
    servers,
    merges: withoutForwarding(merges, servers, warn),
    main,
    file: path,
    warnings: [...file.warnings, ...remarks],
  };
}

function defaultFile(): string {
  if (existsSync(DEFAULT_FILE)) return DEFAULT_FILE;
  throw new ConfigError(
    `No server is given, and there is no ./${DEFAULT_FILE}. Use --upstream, --config, or a command after --`,
  );
}

function noFile(): ConfigFile {
  const directory = process.cwd();
  return {
    bridge: { values: {}, blame: blameFile("settings") },
    servers: new Map(),
    names: [],
    scope: { directory, workspace: directory, inputs: [] },
    warnings: [],
  };
}

/** The servers that `--server` leaves: one, or those of a merged endpoint. */
function select(
  drafts: ConfigFile["servers"],
  overrides: Overrides,
  keys: Pick<Settings, "merged">,
): [string, () => Draft][] {
  const { server } = overrides.flags;
  const names = [...drafts.keys()];
  const wanted = new Set(server === undefined ? names : [server, ...membersOf(server, keys, names)]);
  const chosen = [...drafts].filter(([name]) => wanted.has(name));
  if (chosen.length > 0) return chosen;
  const choices = [...names, ...Object.keys(keys.merged)].map((name) => JSON.stringify(name));
  throw overrides.fault("server", `must name an enabled server: ${choices.join(", ")}`);
}

/** Whether callers from beyond loopback are authenticated, or are welcome without that. */
export function mayServeNetwork({
  anonymous,
  jwt,
  tokens,
  callerHeader,
  trustedProxies,
}: AuthSettings): boolean {
  return Boolean(
    anonymous || jwt || Object.keys(tokens).length > 0 || (callerHeader && trustedProxies.length > 0),
  );
}

/** Refuses to serve the network without authentication, unless that was asked for. */
export function checkExposure({ listen, auth }: Pick<Settings, "listen" | "auth">, blame: Blame): void {
  if (listen === "stdio" || isLoopback(listen.host) || mayServeNetwork(auth)) return;
  const fix = auth.callerHeader
    ? "Set auth.trustedProxies for the callerHeader"
    : "Set auth.tokens or auth.jwt";
  throw blame(["listen"], `is beyond loopback, with no authentication. ${fix}, or use --allow-anonymous`);
}

function withShares(given: Omit<Limits, `${string}PerCaller`> & Partial<Limits>, blame: Blame): Limits {
  const limits = { ...given };
  for (const total of SHARED_LIMITS) {
    const key = `${total}PerCaller` as const;
    const all = given[total];
    if (all === undefined) continue;
    const share = given[key] ?? Math.ceil(all / 2);
    if (share > all) throw blame(["limits", key], `is above limits.${total}; raise that too`);
    limits[key] = share;
  }
  return limits as Limits;
}
