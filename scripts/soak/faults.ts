// What goes wrong, or changes. Each fault resolves once its cause is gone, to whether it had the effect that it is for.

import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { unread } from "../../test/support/unread.ts";
import { ANYTHING, type Costs } from "./books.ts";
import type { ClientOptions, Era, Scene } from "./client.ts";
import { ModernClient, SURELY_KEPT_MS, withClient } from "./eras.ts";
import { CALLERS, COMMON, EXTRA, hasServer, limitsOf } from "./policy.ts";
import { Random } from "./random.ts";
import { TIMEOUTS } from "./stage.ts";
import { guest, STDIO_SERVERS, WAYS } from "./visits.ts";

const LAST_TRIES = 5;

/** The scene of one of a fault's own clients. */
function partOf(scene: Scene, part: number | string, era: Era): Scene {
  const name = `${scene.name}.${part}`;
  return { ...scene, name, era, random: new Random(name) };
}

async function upsetServer(scene: Scene, how: object) {
  const client = new ModernClient(scene, { server: scene.random.pick(STDIO_SERVERS) });
  const call = client.prepare("write", how);
  await client.call(call);
  return scene.stage.ledger.entries("began", call.arguments.key).length > 0;
}

async function replace({ stage, books }: Scene, at: number, signal: NodeJS.Signals) {
  const bridge = stage.bridges[at];
  const from = performance.now();
  bridge.kill(signal);
  // A load balancer takes a moment to notice.
  await sleep(200);
  if (signal === "SIGKILL") books.kills.push({ from, to: performance.now() });
  stage.retire(bridge);
  const [{ code }, successor] = await Promise.all([bridge.exited, stage.start()]);
  books.check(signal === "SIGKILL" || code === 0, `A replica's drain ended with the exit code ${code}`);
  stage.admit(successor, at);
  return true;
}

/**
 * Spares the first replica, which must live through the whole run for its leaks to show. The legacy clients here
 * never reach that one, so for them every replica is replaced.
 */
async function rollingRestart(scene: Scene) {
  let over = false;
  const stays = ["legacy", "modern", "remote-legacy", "remote-modern"].flatMap((server) =>
    (["direct", "merged"] as const).map((way) =>
      resident(partOf(scene, `${server}.${way}`, "legacy"), { server, way }, () => over),
    ),
  );
  await sleep(500);
  for (let at = 1; at < scene.stage.bridges.length; at++) await replace(scene, at, "SIGTERM");
  over = true;
  return (await Promise.all(stays)).every(Boolean);
}

/** Calls in one session until it is `over`. A remote server's state must stay, and the loss of a process's be told. */
function resident(scene: Scene, options: ClientOptions, over: () => boolean) {
  const { books, random } = scene;
  const opened = performance.now();
  return withClient(scene, { ...options, transport: "streamable", mortalOnly: true }, async (client) => {
    let last = { count: 0, started: opened };
    let told = false;
    for (let tries = 0; tries < LAST_TRIES; await sleep(random.between(0, 200))) {
      if (over()) tries++;
      const call = client.prepare("write", { ms: random.between(0, 50) });
      const { report, result } = await client.call(call);
      // The news may have been in a reply that was cut off.
      told ||= !report || result._meta?.["mcp-bridge/stateLost"];
      if (!report) continue;
      const mayBeLost =
        client.server.endsWith("modern") ||
        (told && (client.server === "legacy" || performance.now() - last.started > SURELY_KEPT_MS)) ||
        books.excuses("lost state", opened);
      books.check(
        report.count > last.count || mayBeLost,
        `${client} lost its state, and was ${told ? "" : "not "}told`,
      );
      last = { count: report.count, started: call.started };
      told = false;
      if (tries === 0) continue;
      books.events.add("sessions that outlived all their replicas");
      return true;
    }
    return false;
  });
}

/** Two reloads, which add a server and remove it. Each changes the rules and the limits, under guests who stay. */
async function reloads(scene: Scene) {
  const { stage, random } = scene;
  let over = false;
  const guests = Array.from({ length: 12 }, (_, at) =>
    guest(partOf(scene, at, at % 2 ? "legacy" : "modern"), () => !over),
  );
  const applied = [];
  for (const part of ["add", "remove"]) {
    const edition = await stage.reload(() => sleep(random.between(0, 300)));
    applied.push(await isInForce(partOf(scene, part, "modern"), edition));
    await sleep(random.between(300, 1500));
  }
  over = true;
  await Promise.all(guests);
  return applied.every(Boolean);
}

/** Tries the server that comes and goes, and a request that fits only the larger limit. */
async function isInForce(scene: Scene, edition: number) {
  const { books, random } = scene;
  const client = new ModernClient(scene, { server: COMMON.server });
  const bytes = 1.5 * limitsOf(0).requestBytes;
  const fits = bytes < limitsOf(edition).requestBytes;
  const { arguments: args } = client.prepare("write", { padding: "x".repeat(bytes) });
  // It takes a new connection, since an open one may keep its limit.
  async function send(id: string) {
    const response = await unread(client.url(), args, client.credentials.headers, id);
    return { status: response.statusCode, ...JSON.parse(await text(response)) };
  }
  const { status, result } = await books.account(`${client} large request`, send, () => !fits);
  books.check(fits || !result, `${client} got past a limit that a reload had lowered`);
  const options = { server: EXTRA, way: random.pick(WAYS) };
  const served = await withClient(partOf(scene, EXTRA, "modern"), options, (client) => client.runs("write"));
  return fits === (status !== 413) && served === hasServer(edition, EXTRA);
}

/** Every caller at once is asked a question. */
async function rush(scene: Scene) {
  const served = CALLERS.map((caller, at) =>
    withClient(partOf(scene, at, at % 4 ? "modern" : "legacy"), { server: COMMON.server, caller }, (client) =>
      client.runs(COMMON.tool, { questions: 1 }),
    ),
  );
  return (await Promise.all(served)).every(Boolean);
}

/** What it costs if a small machine has seconds of work to catch up on. */
export const SLOWNESS = ["timeout", "short list"];
const SERVER_FAILURE = [...SLOWNESS, "upstream_closed", "session_lost", "tool error"];
const DRAIN = [
  "draining",
  "cut off",
  "upstream_closed",
  "owner_lost",
  "session_lost",
  "state_lost",
  "short list",
  "failed login",
  "no login",
];

/** Each fault, and what the manual says that it may cost. */
export const FAULTS: Record<string, { cause: (scene: Scene) => Promise<boolean>; costs: Costs }> = {
  "server crash": { cause: (scene) => upsetServer(scene, { crash: true }), costs: SERVER_FAILURE },
  "server hang": {
    cause: (scene) => upsetServer(scene, { freezeMs: scene.random.between(1000, 1.25 * TIMEOUTS.callMs) }),
    costs: SERVER_FAILURE,
  },
  "replica kill": {
    cause: (scene) => replace(scene, scene.random.between(1, scene.stage.bridges.length - 1), "SIGKILL"),
    costs: ANYTHING,
  },
  "rolling restart": { cause: rollingRestart, costs: DRAIN },
  reloads: { cause: reloads, costs: [] },
  "rush of all callers": { cause: rush, costs: SLOWNESS },
  "Redis restart": {
    async cause({ stage: { redis }, random }) {
      await redis.kill();
      await sleep(random.between(0, 1000));
      await redis.restart();
      return true;
    },
    costs: ANYTHING,
  },
  "Redis freeze": {
    async cause({ stage: { redis }, random }) {
      redis.freeze();
      await sleep(random.between(500, 3500));
      redis.thaw();
      return true;
    },
    costs: ANYTHING,
  },
};
