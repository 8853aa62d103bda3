// What each replica holds when it is at rest.

import { globalAgent } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type { Bridge } from "../../test/support/bridge.ts";
import { bearer, scrape } from "../../test/support/fleet.ts";
import { Tally, type Wire } from "./books.ts";
import { ADMIN, SERVERS, tokenOf } from "./policy.ts";
import { type Stage, signal } from "./stage.ts";
import { table } from "./table.ts";

const MB = 1e6;
/** The engine's notes on hot functions, and the caches that fill once, as those for each caller do. */
const HEAP_SLACK = 12 * MB;
const REST_MS = 60_000;
const PIPES_PER_SERVER = 3;
/** Some timers begin with a server's or an endpoint's first use, and some belong to a server's last session. */
const TIMER_SLACK = 3;
/** One for each stdio server that no reload removes. */
const LASTING_PROCESSES = 4;
const GAUGES = ["calls", "parked_calls", "tasks", "listeners", "client_sessions"];

export interface Vitals {
  readonly heap: number;
  readonly rss: number;
  /** Less its servers' pipes, since which sessions stay on which replica is chance. */
  readonly descriptors: number;
  /** By their callbacks. */
  readonly timers: Tally;
  readonly cpuSeconds: number;
  readonly servers: number;
  /** Its sessions on remote legacy servers. Each has a connection. */
  readonly remoteSessions: number;
  /** The sum of its gauges of work in hand. */
  readonly held: number;
}

/** Waits until the replicas hold nothing, and no more than `before`. `excess` is what they never gave back. */
export async function rest(stage: Stage, before?: Vitals[]): Promise<{ vitals: Vitals[]; excess: string[] }> {
  const deadline = performance.now() + REST_MS;
  globalAgent.destroy();
  for (let wasCalm = false; ; await sleep(500)) {
    for (const party of stage.parties) party.closeIdleConnections();
    const servers = stage.ledger.alive();
    const vitals = await Promise.all(
      stage.bridges.map((bridge) =>
        measure(bridge, servers.filter(({ replica }) => replica === bridge.pid).length),
      ),
    );
    const excess = vitals.flatMap((now, at) =>
      excessOf(now, before?.[at] ?? now).map((what) => `Replica ${at + 1} still has ${what}`),
    );
    const orphans = servers.length - vitals.reduce((sum, each) => sum + each.servers, 0);
    if (orphans > 0) excess.push(`${orphans} servers have outlived their replicas`);
    if (stage.ledger.alive().length !== servers.length) excess.push("Servers still come and go");
    // Twice in a row, since the last sessions to end leave connections behind.
    if ((wasCalm && excess.length === 0) || performance.now() > deadline) return { vitals, excess };
    wasCalm = excess.length === 0;
  }
}

async function measure(bridge: Bridge, servers: number): Promise<Vitals> {
  const vitals = (await signal(bridge, "SIGWINCH", "vitals")).vitals as Wire;
  const timers = new Tally();
  for (const callback of vitals.timers) timers.add(callback);
  const gauge = await scrape(bridge, bearer(tokenOf(ADMIN)).headers);
  // A server's last session stays, so that the next call need not wait for a start.
  const spare = SERVERS.map((server) => Math.max(0, gauge("sessions", `"${server}"`) - 1));
  const held = [...GAUGES.map((name) => gauge(name)), ...spare].reduce((sum, value) => sum + value);
  const remoteSessions = gauge("sessions", '-legacy"');
  return {
    ...vitals,
    descriptors: vitals.descriptors - PIPES_PER_SERVER * servers,
    timers,
    servers,
    remoteSessions,
    held,
  };
}

function excessOf(now: Vitals, before: Vitals): string[] {
  return [
    now.held > 0 && `${now.held} calls, tasks, listens or sessions`,
    now.servers > LASTING_PROCESSES && `${now.servers} server processes`,
    now.descriptors > before.descriptors + now.remoteSessions &&
      `${now.descriptors - before.descriptors} more file descriptors`,
    ...Array.from(
      now.timers,
      ([callback, count]) =>
        count > (before.timers.get(callback) ?? 0) + TIMER_SLACK && `${count} timers for ${callback}`,
    ),
    now.heap > before.heap + HEAP_SLACK && `${megabytes(now.heap - before.heap)} MB more heap`,
  ].filter((what) => what !== false);
}

const megabytes = (bytes: number) => (bytes / MB).toFixed(1);

const COLUMNS: Record<string, (vitals: Vitals) => unknown> = {
  "Heap, MB": ({ heap }) => megabytes(heap),
  "RSS, MB": ({ rss }) => megabytes(rss),
  Descriptors: ({ descriptors }) => descriptors,
  Timers: ({ timers }) => timers.total,
  Servers: ({ servers }) => servers,
  "Work held": ({ held }) => held,
};

export function formatVitals(before: Vitals[], after: Vitals[]): string {
  const rows = after.map((now, at) => {
    const pair = (figure: (vitals: Vitals) => unknown) => `${figure(before[at])} → ${figure(now)}`;
    return [at + 1, ...Object.values(COLUMNS).map(pair), now.cpuSeconds.toFixed(1)];
  });
  return table(["Replica", ...Object.keys(COLUMNS), "CPU, s"], rows);
}
