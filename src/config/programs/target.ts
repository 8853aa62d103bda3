/** Where other programs say that a server is, put into the bridge's `command`, `url` and `type`. */
import { isRecord } from "../../protocol/json/bytes.ts";
import type { Warn } from "../error.ts";
import { letters } from "../spelling.ts";
import { splitWords } from "../words.ts";
import type { Entry, Keys, Program } from "./source.ts";

const TYPES = new Map(
  Object.entries({
    stdio: "stdio",
    local: "stdio",
    http: "http",
    streamablehttp: "http",
    remote: "http",
    sse: "sse",
    ws: "ws",
    websocket: "ws",
  }),
);

// A path with spaces has a slash in its first word.
const COMMAND_LINE = /^[\w.-]+\s+\S/;
// A command line that was copied from a web page has these.
const NO_BREAK_SPACE = "\u00a0";
const HOME = /^~(?=$|[\\/])/;
const BRACED_OR_BARE = /\$\{[^}]*\}|(?<!\$)\$([A-Za-z_]\w*)/g;
const ONLY_BARE = /^(?:Bearer )?\$[A-Z_][A-Z\d_]*$/;

/** The program of an entry whose file's name says nothing, if a key gives it away. */
export function programOfEntry(keys: Keys): Program | undefined {
  if (keys.type === "local" || Array.isArray(keys.tools)) return "copilot";
  return ["httpUrl", "includeTools", "excludeTools", "trust"].some((key) => key in keys)
    ? "gemini"
    : undefined;
}

export function withTarget(entry: Keys, { program, inWorkspace }: Entry, warn: Warn): Keys {
  let keys = withType(entry, warn);
  if (inWorkspace && keys.command) keys = { cwd: "${workspaceFolder}", ...keys };
  keys = program === "vscode" ? withHome(keys) : withWords(keys);
  if (program === "gemini" || program === "copilot") return withBraces(keys);
  for (const section of ["env", "headers"]) {
    for (const [name, value] of Object.entries(Object(keys[section]))) {
      if (ONLY_BARE.test(String(value)))
        warn([section, name], "is passed on as text; for a variable, write ${NAME}");
    }
  }
  return keys;
}

function withType({ transport, ...outer }: Keys, warn: Warn): Keys {
  // Cline's command line writes the target as an object under `transport`.
  const flat: Keys = isRecord(transport) ? { ...transport, ...outer } : { type: transport, ...outer };
  const { transportType, type: written = transportType, httpUrl, serverUrl, ...rest } = flat;
  const type = httpUrl ? "http" : TYPES.get(letters(String(written)));
  if (written && !type) warn(["type"], "names no transport that the bridge knows, and is ignored");

  // Forms save the fields that they do not use, empty or stale.
  const { command, url: plainUrl, cwd, ...others } = rest;
  const url = httpUrl || serverUrl || plainUrl;
  return {
    ...others,
    ...(type && { type }),
    ...(cwd !== undefined && cwd !== "" && { cwd }),
    ...(command && !(url && type && type !== "stdio") ? { command } : {}),
    ...(url && !(command && type === "stdio") ? { url } : {}),
  };
}

/** Cursor takes a whole command line as `command`. */
function withWords(keys: Keys): Keys {
  const { command, args = [] } = keys;
  const isLine = typeof command === "string" && COMMAND_LINE.test(command);
  const words =
    isLine && Array.isArray(args) && args.length === 0 && splitWords(command.replaceAll(NO_BREAK_SPACE, " "));
  return words ? { ...keys, command: words[0], args: words.slice(1) } : keys;
}

/** VS Code takes `~` for the home folder. */
function withHome(keys: Keys): Keys {
  return rewrite(keys, ["command", "args", "cwd"], (text) => text.replace(HOME, "${userHome}"));
}

/**
 * Gemini CLI and Copilot CLI expand `$NAME` too. One that is a whole value must be set. An unset one
 * within a longer text stays, since it may be part of a password or meant for a shell.
 */
function withBraces(keys: Keys): Keys {
  return rewrite(keys, ["command", "args", "cwd", "env", "url", "headers", "oauth"], (text) =>
    text.replace(BRACED_OR_BARE, (whole, name?: string) => {
      if (name === undefined) return whole;
      return ONLY_BARE.test(text) ? `\${env:${name}}` : `\${env:${name}:-${whole}}`;
    }),
  );
}

/** Changes every string under some of an entry's keys. */
function rewrite(keys: Keys, names: readonly string[], change: (text: string) => string): Keys {
  function deep(value: unknown): unknown {
    if (Array.isArray(value)) return value.map(deep);
    if (isRecord(value)) return rewrite(value, Object.keys(value), change);
    return typeof value === "string" ? change(value) : value;
  }
  return Object.fromEntries(
    Object.entries(keys).map(([key, value]) => [key, names.includes(key) ? deep(value) : value]),
  );
}
