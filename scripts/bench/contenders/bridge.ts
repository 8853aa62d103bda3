// The built program, driven by its command line and configuration file alone.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { request } from "undici";
import { MAIN } from "../../../test/support/bridge.ts";
import { startRedis } from "../../../test/support/redis.ts";
import { connect } from "../client/client.ts";
import { ANNOUNCE } from "../program.ts";
import { type Contender, type Running, type Setup, type Trial, transportOf } from "../row.ts";
import { credentials, rulesOf } from "./credentials.ts";
import { serverCommand, startProxy, startServer } from "./launch.ts";

export const bridge: Contender = {
  name: "mcp-bridge",
  role: "bridge",
  hasRoute: () => true,
  async start(trial) {
    const { auth, crowd, replica, scraped, watched } = trial.row.setup ?? {};
    const issued = auth && (await credentials(auth, trial.scope, crowd?.callers));
    const access = crowd?.rules ? rulesOf(crowd.rules) : undefined;
    const audit = watched && { file: join(trial.folder, "audit.jsonl"), ...watched };
    const proxy = replica
      ? await startReplicas(trial, replica)
      : await startOne(trial, { auth: issued?.auth, access, audit });
    if (scraped) readEachSecond(trial, proxy, "/metrics");
    if (watched) readEachSecond(trial, proxy, "/ui/data");
    const callers = issued?.tokens.map((token) => ({ authorization: `Bearer ${token}` }));
    return { ...proxy, headers: callers?.[0], callers };
  },
};

async function startOne(trial: Trial, settings: object): Promise<Running> {
  const { row, folder, profile } = trial;
  const [command, ...args] = serverCommand(row.server);
  const sessions = row.setup?.crowd && "shared";
  const config = {
    listen: transportOf(row.client) === "stdio" ? "stdio" : "http://127.0.0.1:0/mcp",
    // The drain would wait for calls that a workload leaves parked.
    timeouts: { drainMs: 100, ...row.setup?.timeouts },
    mcpServers: {
      bench:
        transportOf(row.server) === "stdio" ? { command, args, sessions } : { url: await startServer(trial) },
    },
    ...(row.setup?.servers && { mcpServers: copiesOf(row.setup.servers, { command, args }) }),
    ...(row.setup?.catalog && catalogOf(row.setup.catalog, { command, args, sessions })),
    ...settings,
  };
  const file = join(folder, "bridge.config.json");
  writeFileSync(file, JSON.stringify(config));

  const profiling = profile
    ? ["--cpu-prof", `--cpu-prof-dir=${dirname(profile)}`, `--cpu-prof-name=${basename(profile)}`]
    : [];
  const program = row.setup?.silent ? [...ANNOUNCE, MAIN, "--log-level", "silent"] : [MAIN];
  return startProxy(trial, [...profiling, ...program, ...(row.setup?.command ?? []), "--config", file]);
}

function copiesOf(count: number, server: object): Record<string, object> {
  return Object.fromEntries(Array.from({ length: count }, (_, at) => [`s${at}`, server]));
}

/** The first server keeps its tools' own names, so that every workload finds them. */
function catalogOf({ servers, tools, search }: NonNullable<Setup["catalog"]>, server: object): object {
  const entry = { ...server, env: { TOOLS: String(Math.round(tools / servers)) } };
  return { merge: true, search, mcpServers: { ...copiesOf(servers, entry), s0: { ...entry, prefix: "" } } };
}

/** The first replica to be called owns the caller's session. */
async function startReplicas(trial: Trial, loaded: "owner" | "other"): Promise<Running> {
  const redis = await startRedis();
  trial.scope.defer(() => redis.stop());

  const owner = await startOne(trial, { redis: redis.url });
  await expectOwner(trial, owner, owner);
  const profile = trial.profile?.replace(/\.cpuprofile$/, "-other$&");
  const other = await startOne({ ...trial, profile }, { redis: redis.url });
  await expectOwner(trial, other, owner);
  return loaded === "owner" ? owner : { ...other, programs: [other.programs[0], owner.programs[0]] };
}

async function expectOwner(trial: Trial, called: Running, owner: Running): Promise<void> {
  const client = await connect(trial, called);
  const { content } = await client.request("tools/call", { name: "parent", arguments: {} });
  assert.equal(content?.[0]?.text, String(owner.programs[0].child.pid), "The wrong replica ran the call");
}

function readEachSecond({ scope, dispatcher }: Trial, { origin }: Running, path: string): void {
  async function read() {
    const { statusCode, body } = await request(origin + path, { dispatcher });
    await body.text();
    assert.equal(statusCode, 200, `${path} answered ${statusCode}`);
  }
  const timer = setInterval(() => read().catch(scope.fail), 1000);
  scope.defer(() => clearInterval(timer));
}
