import { createRequire } from "node:module";
import { resolve } from "node:path";
import { type InferOutput, parse } from "valibot";
import { basicAuthorization } from "./address.ts";
import { type Blame, BrokenEntry } from "./error.ts";
import type { Draft } from "./file.ts";
import { checkForwarding, seesCallers } from "./identity.ts";
import { Server } from "./schema/server.ts";
import type { Connect, ServerSettings } from "./settings.ts";
import { readText } from "./text.ts";
import { validate } from "./values.ts";
import { CALLER, expand, refuseCaller, type VariableSources } from "./variables.ts";

type Keys = InferOutput<typeof Server>;

/**
 * The settings of the server that `read` drafts. `roots` is the default that suits the listener. An entry
 * that cannot be used gets a broken target, and so keeps its name and its path.
 */
export function settleServer(
  name: string,
  read: () => Draft,
  scope: VariableSources,
  roots: "none" | "client",
): ServerSettings {
  try {
    return settle(read(), scope, roots);
  } catch (error) {
    if (!(error instanceof BrokenEntry)) throw error;
    return settingsOf(parse(Server, {}), { kind: "broken", server: name, problem: error.message }, roots);
  }
}

function settle({ values, blame }: Draft, scope: VariableSources, roots: "none" | "client"): ServerSettings {
  const { env } = expand({ env: values.env }, scope, blame) as Draft["values"];
  const keys = validate(Server, expand(values, { ...scope, serverEnv: Object(env) }, blame), blame);
  const target = targetOf(keys, values.connect as Connect | undefined, scope, blame);

  if (keys.forwardHeaders) checkForwarding(keys.forwardHeaders, keys.oauth, target, blame);
  if (keys.sessions !== "per-caller" && variesByCaller(target)) {
    const cause =
      target.kind === "url" && target.callerIdentity ? "sees each caller as itself" : `uses ${CALLER}`;
    throw blame(["sessions"], `must be per-caller, since the server ${cause}`);
  }
  const { grant, clientId, clientSecret, privateKey } = keys.oauth;
  const proof = clientSecret ?? privateKey;
  if (grant === "client_credentials" && proof === undefined) {
    throw blame(["oauth"], 'needs "clientSecret" or "privateKey" for the grant client_credentials');
  }
  if (proof !== undefined && clientId === undefined) throw blame(["oauth", "clientId"], "is missing");
  return settingsOf(keys, target, roots);
}

function settingsOf(keys: Keys, target: ServerSettings["target"], roots: "none" | "client"): ServerSettings {
  const { command, args, cwd, env, envFile, url, type, headers, disabled, ...settings } = keys;
  return { ...settings, roots: keys.roots ?? roots, target };
}

/** Whether two callers of this server must not share a process or a connection. */
export function variesByCaller(target: ServerSettings["target"]): boolean {
  if (target.kind !== "url" && target.kind !== "command") return false;
  if (target.kind === "url" && target.callerIdentity) return true;
  const texts =
    target.kind === "url" ? Object.values(target.headers) : [...target.args, ...Object.values(target.env)];
  return texts.some((text) => text.includes(CALLER));
}

function targetOf(
  keys: Keys,
  connect: Connect | undefined,
  { directory }: VariableSources,
  blame: Blame,
): ServerSettings["target"] {
  const { command, args, cwd, envFile, url } = keys;
  if (connect && (url ?? command) !== undefined)
    throw blame(["connect"], 'cannot go with a "command" or a "url"');
  if (connect) return { kind: "in-process", connect };
  if (url !== undefined && command === undefined) return remote(new URL(url), keys);
  if (command === undefined) throw blame([], 'needs a "command" or a "url"');
  if (url !== undefined) throw blame([], 'has both a "command" and a "url"; remove one');

  const all = { ...(envFile && readEnvFile(resolve(directory, envFile), blame)), ...keys.env };
  // In VS Code, null takes a variable away.
  const set = Object.entries(all).filter((entry): entry is [string, string] => typeof entry[1] === "string");
  return {
    kind: "command",
    command,
    args,
    cwd: cwd && resolve(directory, cwd),
    env: Object.fromEntries(set),
  };
}

/** A URL's user and password become the header that they stand for, so that no log shows them. */
function remote(url: URL, { type, headers, oauth, forwardHeaders }: Keys): ServerSettings["target"] {
  const authorization = basicAuthorization(url);
  url.username = url.password = "";
  return {
    kind: "url",
    url: url.href,
    ...((type === "http" || type === "sse") && { transport: type }),
    ...((seesCallers(oauth) || forwardHeaders) && { callerIdentity: true }),
    headers: authorization ? { authorization, ...headers } : headers,
  };
}

function readEnvFile(path: string, blame: Blame): object {
  const fail = (problem: string) => blame(["envFile"], problem);
  // Node's own parser loses variables after blanks and comments, differently in each release.
  const dotenv: typeof import("dotenv") = createRequire(import.meta.url)("dotenv");
  const text = readText(path, (reason) => fail(`names ${path}, which ${reason}`));
  // dotenv would find a carriage return in "C:\repos". No file's text holds a lone surrogate.
  const env = dotenv.parse(text.replaceAll("\\r", "\ud800"));
  refuseCaller(Object.values(env), fail);
  return Object.fromEntries(
    Object.entries(env).map(([name, value]) => [name, value.replace(/\ud800/gu, "\\r")]),
  );
}
