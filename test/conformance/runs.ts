// Every arrangement in which the suite is run, for both `npm test` and `npm run conformance`.
import { startNetworkServers } from "../servers/conformance/network.ts";
import { startBridge, testServer } from "../support/bridge.ts";
import { modernClient } from "../support/modern-client.ts";
import { startRedis } from "../support/redis.ts";
import { startRoundRobin } from "../support/round-robin.ts";
import { ALL_SKIPPED, type Outcome, type Revision, required, runScenarios } from "./suite.ts";

const MODERN = "2026-07-28";
const LEGACY = "2025-11-25";

/** Takes something that has been started, and stops it when the run is over. */
type Keep = <T extends { stop(): Promise<unknown> }>(starting: Promise<T>) => Promise<T>;

export interface Run {
  name: string;
  title: string;
  revision: Revision;
  scenarios: string[];
  /**
   * Starts what the suite tests as a server, with these `settings` for the test server, and gives its URL. Without
   * it, the bridge is the client.
   */
  serve?: (keep: Keep, settings: object) => Promise<string>;
}

/** The suite skips every check of these, whatever the server does. They are run and shown all the same. */
export const ALWAYS_SKIPPED = new Set(["tasks-status-notifications"]);

const TASKS = [
  "tasks-lifecycle",
  "tasks-capability-negotiation",
  "tasks-wire-fields",
  "tasks-request-state-removal",
  "tasks-mrtr-input",
  "tasks-request-headers",
  "tasks-dispatch-and-envelope",
  "tasks-status-notifications",
  "tasks-required-task-error",
  "tasks-mrtr-composition",
];
const SKILLS = ["sep-2640-skills-enumeration", "sep-2640-skills-manifest", "sep-2640-skills-directory"];
const MODERN_UNSCORED = [
  "json-schema-2020-12",
  "http-header-validation",
  "http-custom-header-server-validation",
];
const LEGACY_UNSCORED = ["json-schema-2020-12", "server-session-lifecycle", "server-sse-polling"];
const CLIENT_UNSCORED = ["json-schema-2020-12-preservation"];
const CLIENT_CREDENTIALS = ["auth/client-credentials-jwt", "auth/client-credentials-basic"];

const LEGACY_STDIO = testServer("conformance/legacy-stdio.ts");

/**
 * These need the client's roots, in the very round in which the server asks. Where clients may have different
 * roots the bridge asks for them first, in a round that the suite's client never answers.
 */
const NEED_ROOTS = new Set([
  "input-required-result-basic-list-roots",
  "input-required-result-multiple-input-requests",
]);
const ONE_SET_OF_ROOTS = { roots: "client", sessions: "single" };

async function bridge(keep: Keep, server: object, args: string[] = []) {
  // The suite abandons parked calls, which a drain would wait for.
  const config = { timeouts: { drainMs: 0 }, mcpServers: { fixture: server } };
  return (await keep(startBridge({ args, config }))).url;
}

async function merged(keep: Keep, settings: object) {
  const mcpServers = {
    fixture: { ...LEGACY_STDIO, ...settings, prefix: "" },
    other: testServer("extensions-stdio.ts"),
    broken: { command: "no-such-server" },
  };
  return (await keep(startBridge({ config: { merge: true, timeouts: { drainMs: 0 }, mcpServers } }))).url;
}

async function replicas(keep: Keep, server: object) {
  const redis = await keep(startRedis());
  const urls = await Promise.all([1, 2, 3].map(() => bridge(keep, server, ["--redis", redis.url])));
  return (await keep(startRoundRobin(urls))).url;
}

/** Each profile gets a server process of its own, and `server-stateless` does not wait for one to start. */
async function warmed(url: string) {
  const list = (capabilities: object) => modernClient(url).request("tools/list", {}, { capabilities });
  await Promise.all([list({}), list({ elicitation: {} })]);
  return url;
}

const overHttp = async (keep: Keep, era: "legacy" | "modern") => ({
  url: (await keep(startNetworkServers()))[era].http,
});
const forward = async (keep: Keep, settings: object) =>
  warmed(await bridge(keep, { ...LEGACY_STDIO, ...settings }));
const reverse = async (keep: Keep) => bridge(keep, await overHttp(keep, "modern"));

const serverRun = (
  name: string,
  title: string,
  revision: Revision,
  serve: Run["serve"],
  scenarios?: string[],
) => ({
  name,
  title,
  revision,
  serve,
  scenarios: scenarios ?? required(revision, "server"),
});

function clientRuns(era: string, revision: Revision): Run[] {
  const all = required(revision, "client");
  const run = (name: string, title: string, scenarios: string[]) => ({ name, title, revision, scenarios });
  return [
    run(
      `client-${era}`,
      "required, without OAuth",
      all.filter((name) => !name.startsWith("auth/")),
    ),
    run(`client-${era}-unscored`, "JSON Schema", CLIENT_UNSCORED),
    run(
      `oauth-${era}`,
      "required, on OAuth",
      all.filter((name) => name.startsWith("auth/")),
    ),
  ];
}

export const SERVER_RUNS: Run[] = [
  serverRun("forward", "before a legacy stdio server", MODERN, forward),
  serverRun("forward-http", "before a legacy HTTP server", MODERN, async (keep, settings) =>
    bridge(keep, { ...(await overHttp(keep, "legacy")), ...settings }),
  ),
  serverRun("forward-unscored", "headers and JSON Schema", MODERN, forward, MODERN_UNSCORED),
  serverRun(
    "tasks",
    "the tasks extension",
    MODERN,
    (keep) => bridge(keep, { ...LEGACY_STDIO, taskOnly: "refuse" }),
    TASKS,
  ),
  serverRun(
    "skills",
    "the skills extension",
    MODERN,
    (keep) => bridge(keep, testServer("extensions-stdio.ts")),
    SKILLS,
  ),
  serverRun("reverse", "before a modern-only HTTP server", LEGACY, reverse),
  serverRun("reverse-stdio", "before a modern-only stdio server", LEGACY, (keep) =>
    bridge(keep, testServer("conformance/modern-stdio.ts")),
  ),
  serverRun(
    "reverse-unscored",
    "JSON Schema, session lifecycle and SSE polling",
    LEGACY,
    reverse,
    LEGACY_UNSCORED,
  ),
  serverRun("chain", "reverse, then forward, then a legacy server", LEGACY, async (keep) =>
    bridge(keep, { url: await bridge(keep, LEGACY_STDIO), era: "modern" }),
  ),
  serverRun("pipe", "the direct pipe to a legacy HTTP server", LEGACY, async (keep) =>
    bridge(keep, await overHttp(keep, "legacy")),
  ),
  serverRun("merged-modern", "merged with a modern and a broken server", MODERN, async (keep, settings) =>
    warmed(await merged(keep, settings)),
  ),
  serverRun("merged-legacy", "merged with a modern and a broken server", LEGACY, merged),
  serverRun(
    "replicas-forward",
    "three replicas before a legacy stdio server",
    MODERN,
    async (keep, settings) => warmed(await replicas(keep, { ...LEGACY_STDIO, ...settings })),
  ),
  serverRun("replicas-reverse", "three replicas before a modern-only server", LEGACY, async (keep) =>
    replicas(keep, await overHttp(keep, "modern")),
  ),
];

export const CLIENT_RUNS: Run[] = [
  ...clientRuns("modern", MODERN),
  ...clientRuns("legacy", LEGACY),
  { name: "oauth-credentials", title: "client credentials", revision: LEGACY, scenarios: CLIENT_CREDENTIALS },
];

export async function perform(run: Run): Promise<Outcome[]> {
  const only = (needRoots: boolean) => ({
    ...run,
    scenarios: run.scenarios.filter((name) => NEED_ROOTS.has(name) === needRoots),
  });
  return [...(await performWith(only(false), {})), ...(await performWith(only(true), ONE_SET_OF_ROOTS))];
}

async function performWith({ revision, scenarios, serve }: Run, settings: object): Promise<Outcome[]> {
  if (scenarios.length === 0) return [];
  const started: Promise<{ stop(): Promise<unknown> }>[] = [];
  const keep: Keep = (starting) => {
    started.unshift(starting);
    return starting;
  };
  try {
    return await runScenarios(revision, scenarios, await serve?.(keep, settings));
  } finally {
    for (const part of await Promise.allSettled(started)) {
      if (part.status === "fulfilled") await part.value.stop();
    }
  }
}

/** Whether an outcome is the best that there can be. */
export function acceptable({ scenario, faults }: Outcome): boolean {
  return faults.every((fault) => fault === ALL_SKIPPED && ALWAYS_SKIPPED.has(scenario));
}
