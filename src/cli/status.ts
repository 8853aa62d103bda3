/** `mcp-bridge status`: what a running bridge holds. It reads the page's data. */
import { ConfigError } from "../config/error.ts";
import { age, endpointLabel, openQuestionOf, plural, questionLabel } from "../page/format.ts";
import type { CallView, Overview } from "../telemetry/activity/overview.ts";
import { print, printJson, say } from "./output.ts";
import { table } from "./table.ts";

const PATIENCE_MS = 10_000;
const TOKEN_VARIABLE = "MCP_BRIDGE_TOKEN";
/** The bridge's own part of a URL that a user may paste. What comes before it is a prefix. */
const OWN_PATH = /\/(?:(?:mcp|sse)(?:\/[^/]+)?|ui)?\/?$/;

/** Exits with 1 if the bridge cannot be asked. */
export async function status(address: string, json: boolean, env = process.env): Promise<number> {
  const given = URL.parse(address);
  if (!given || !/^https?:$/.test(given.protocol))
    throw new ConfigError("The URL must be such as http://127.0.0.1:8808");
  const url = new URL(`${given.origin}${given.pathname.replace(OWN_PATH, "")}/ui/data`);
  const token = env[TOKEN_VARIABLE]?.trim();
  if (token && !/^[!-~]+$/.test(token))
    throw new ConfigError(`${TOKEN_VARIABLE} must be visible ASCII, with no spaces`);
  let overview: Overview;
  try {
    overview = await ask(url, token);
  } catch (error) {
    await say(`mcp-bridge: ${(error as Error).message}`);
    return 1;
  }
  const { minutes, latest, showsPayloads, ...held } = overview;
  await (json ? printJson(JSON.stringify(held, undefined, 2)) : print(describe(overview)));
  return 0;
}

async function ask(url: URL, token: string | undefined): Promise<Overview> {
  const headers = token ? { authorization: `Bearer ${token}` } : undefined;
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(PATIENCE_MS) }).catch((error) => {
    const cause = error.cause?.code ?? error.cause?.message ?? error.message;
    throw new Error(`No bridge answers at ${url.origin} (${cause}). Give its URL: mcp-bridge status URL`, {
      cause: error,
    });
  });
  const body = (await response.json().catch(() => undefined)) as
    | Partial<Overview & { error: Error }>
    | undefined;
  if (response.ok && body?.servers) return body as Overview;
  if (response.status === 401 && body?.error)
    throw new Error(`${body.error.message}. Put an admin's token in ${TOKEN_VARIABLE}`);
  if (response.status === 403 && body?.error) throw new Error(body.error.message);
  throw new Error(
    `${url.href} gave no status (HTTP ${response.status}). If the bridge has an adminListen, give that URL`,
  );
}

function describe({
  version,
  now,
  startedAt,
  draining,
  replica,
  clientSessions,
  servers,
  // A service that has not been restarted since an upgrade may not send these.
  merged = [],
  waiting,
  running,
}: Overview): string {
  const heading = [
    `mcp-bridge ${version}`,
    `up ${age(now - startedAt)}`,
    draining && "stopping",
    replica && `replica ${replica.host} (${replica.id})`,
    plural(clientSessions, "client session"),
  ];
  const rows = servers.map(({ name, state, eras, sessions, calls, parked, tasks }) =>
    [name, state, eras.join(", ") || "-", sessions, calls, parked, tasks].map(String),
  );
  const endpoints = merged.map(({ name, servers, search, calls }) => [
    endpointLabel(name),
    search ? "yes" : "no",
    String(calls),
    servers.join(", "),
  ]);
  const errors = servers.flatMap(({ lastError }) =>
    lastError ? [[`${age(now - lastError.at)} ago`, lastError.message]] : [],
  );
  const about = ({ name, method, server, caller }: CallView) => [
    name ?? method,
    `on ${endpointLabel(server)}`,
    `for ${caller}`,
  ];
  const questions = waiting.calls.map((call) => {
    const { kind = "", askedAt = call.startedAt } = openQuestionOf(call) ?? {};
    return [age(now - askedAt), ...about(call), `needs ${questionLabel(kind)}`];
  });
  const calls = running.calls.map((call) => [
    age(now - call.startedAt),
    ...about(call),
    call.state === "task" ? "as a task" : "",
  ]);
  const section = (title: string, lines: string[][]) => lines.length > 0 && `${title}\n${table(lines, "  ")}`;
  return [
    heading.filter(Boolean).join(", "),
    table([["SERVER", "STATE", "ERA", "SESSIONS", "CALLS", "PARKED", "TASKS"], ...rows]),
    merged.length > 0 && table([["MERGED", "SEARCH", "CALLS", "SERVERS"], ...endpoints]),
    section("Last errors", errors),
    section(`Waiting for an answer (${waiting.total})`, questions),
    section(`Running (${running.total})`, calls),
  ]
    .filter(Boolean)
    .join("\n\n");
}
