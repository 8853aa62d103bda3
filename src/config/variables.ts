/** Expands `${...}` in one pass, so that what a variable holds is never taken for another variable. */

import { homedir } from "node:os";
import { basename, resolve, sep } from "node:path";
import { isRecord } from "../protocol/json/bytes.ts";
import type { Blame, ConfigError, KeyPath } from "./error.ts";
import { readText } from "./text.ts";

/** The one variable that outlives loading: it is filled in for each session. */
export const CALLER = "${caller}";

export interface VariableSources {
  readonly env: NodeJS.ProcessEnv;
  /** Where relative paths start. */
  readonly directory: string;
  readonly workspace: string;
  /** The `inputs` of a VS Code file. */
  readonly inputs: readonly unknown[];
  /** The `env` of the server whose entry is expanded. It stands in for variables that are not set. */
  readonly serverEnv?: Readonly<Record<string, unknown>>;
}

type Fail = (problem: string) => ConfigError;

const CALLER_KEYS = new Set<unknown>(["args", "env", "headers"]);
/** The last form is a `${` that nothing closes. It takes the rest, which would else be searched again for each. */
const ESCAPE_OR_REFERENCE = /\$\$\{|\$\{([^}]*)\}|\$\{.*/gs;
const REFERENCE = /^(?:(env|file|credential|input):(?!-)(.+?)|([A-Za-z_]\w*|\/))(?::-(.*))?$/s;
const UNKNOWN_FORM = "holds a ${...} of an unknown or nested form; to pass it on as text, write $${...}";

/** A copy of the value with every string in it expanded. */
export function expand(value: unknown, scope: VariableSources, blame: Blame, path: KeyPath = []): unknown {
  if (Array.isArray(value)) return value.map((item, index) => expand(item, scope, blame, [...path, index]));
  if (isRecord(value)) {
    const entries = Object.entries(value);
    return Object.fromEntries(
      entries.map(([key, item]) => [key, expand(item, scope, blame, [...path, key])]),
    );
  }
  if (typeof value !== "string") return value;

  const fail: Fail = (problem) => blame(path, problem);
  if (value.includes(`$${CALLER}`)) throw fail(`cannot escape ${CALLER}`);
  for (const [, reference] of value.matchAll(ESCAPE_OR_REFERENCE)) {
    if (reference?.includes("${")) throw fail(UNKNOWN_FORM);
  }
  const pieces = value.split(CALLER);
  if (pieces.length > 1 && !CALLER_KEYS.has(path[0])) {
    throw fail(`uses ${CALLER}, which works only in a server's args, env and headers`);
  }
  const expandPiece = (piece: string) =>
    piece.replace(ESCAPE_OR_REFERENCE, (found, reference?: string) =>
      reference === undefined
        ? found.replaceAll("$${", () => "${")
        : resolveReference(reference, scope, fail, path[0] === "args"),
    );
  const expanded = pieces.map(expandPiece);
  if (CALLER_KEYS.has(path[0])) refuseCaller(expanded, fail);
  return expanded.join(CALLER);
}

/** Text that `expand` gives back as it is. `${caller}` stays a variable. */
export function literal(text: string): string {
  return text.replace(/\$\{(?!caller\})/g, () => "$${");
}

/** Values from outside the configuration must not hold what would later be taken for `${caller}`. */
export function refuseCaller(values: readonly (string | undefined)[], fail: Fail): void {
  if (values.some((value) => value?.includes(CALLER))) {
    throw fail(`gets the text ${CALLER} from a variable or a file; write it in the configuration itself`);
  }
}

function resolveReference(reference: string, scope: VariableSources, fail: Fail, inArgs: boolean): string {
  const [, source, sourced, bare, fallback] = REFERENCE.exec(reference) ?? [];
  const name = sourced ?? bare;
  if (name === undefined) throw fail(UNKNOWN_FORM);
  if (source === "file" || source === "credential") {
    if (fallback !== undefined) throw fail(`gives \${${source}:...} a default, which it cannot have`);
    const directory = source === "file" ? scope.directory : scope.env.CREDENTIALS_DIRECTORY;
    if (!directory) throw fail(`uses the credential ${name}; add LoadCredential=${name} to the systemd unit`);
    const path = resolve(directory, name.replace(/^~(?=[\\/])/, homedir));
    return readText(path, (reason) => fail(`uses the file ${path}, which ${reason}`)).replace(/[\r\n]+$/, "");
  }

  // Nobody is there to prompt for an input of VS Code's.
  const variable = source === "input" ? `MCP_BRIDGE_INPUT_${name.toUpperCase().replace(/\W/g, "_")}` : name;
  const set = Object.hasOwn(scope.env, variable) ? scope.env[variable] : undefined;
  const value =
    source === "input"
      ? (set ?? inputDefault(name, scope))
      : (editorVariable(bare, scope) ?? set ?? claudeVariable(name, scope));
  const result = fallback === undefined ? value : value || fallback;
  if (result !== undefined) return result;
  const own = Object.hasOwn(scope.serverEnv ?? {}, variable) ? scope.serverEnv?.[variable] : undefined;
  // Programs such as mcp-remote expand their arguments themselves, which keeps a secret off the command line.
  if (own !== undefined && own !== null) return inArgs && bare ? `\${${bare}}` : String(own);
  throw fail(`needs the environment variable ${variable}, which is not set`);
}

function inputDefault(id: string, { inputs }: VariableSources): string | undefined {
  const fallback = inputs.filter(isRecord).find((input) => input.id === id)?.default;
  return typeof fallback === "string" ? fallback : undefined;
}

/** Claude Code sets these for a project's and a plugin's file. */
function claudeVariable(name: string, { workspace }: VariableSources): string | undefined {
  return name === "CLAUDE_PROJECT_DIR" || name === "CLAUDE_PLUGIN_ROOT" ? workspace : undefined;
}

function editorVariable(name: string | undefined, { workspace }: VariableSources): string | undefined {
  switch (name) {
    case "workspaceFolder":
      return workspace;
    case "workspaceFolderBasename":
      return basename(workspace);
    case "userHome":
      return homedir();
    case "pathSeparator":
    case "/":
      return sep;
    default:
      return undefined;
  }
}
