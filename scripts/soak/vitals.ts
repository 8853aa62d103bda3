// What each replica holds when it is at rest.

import { globalAgent } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type { Bridge } from "../../test/support/bridge.ts";
import { scrape } from "../../test/support/fleet.ts";
import { SERVERS, type Stage } from "./stage.ts";

const MB = 1e6;
/** The engine's notes on hot functions, and the caches that fill once. */
const HEAP_SLACK = 4 * MB;
const REST_MS = 60_000;
const PIPES_PER_SERVER = 3;
const GAUGES = ["calls", "parked_calls", "tasks", "listeners", "client_sessions"];

export interface Vitals {
  readonly heap: number;
  readonly rss: number;
  /** Less its servers' pipes, since which sessions stay on which replica is chance. */
  readonly descriptors: number;
  readonly timers: number;
  readonly cpuSeconds: number;
  readonly servers: number;
  /** The sum of its gauges of work in hand. */
  readonly held: number;
}

/** Waits until the replicas hold nothing, and no more than `before`. `excess` is what they never gave back. */
export async function rest(stage: Stage, before?: Vitals[]): Promise<{ vitals: Vitals[]; excess: string[] }> {
  const deadline = performance.now() + REST_MS;
  globalAgent.destroy();
  for (; ; await sleep(500)) {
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
    if (excess.length === 0 || performance.now() > deadline) return { vitals, excess };
  }
}

async function measure(bridge: Bridge, servers: number): Promise<Vitals> {
  const earlier = new Set(bridge.logs);
  bridge.kill("SIGWINCH");
  const vitals = (await bridge.waitForLog((line) => line.msg === "vitals" && !earlier.has(line)))
    .vitals as Vitals;
  const gauge = await scrape(bridge, bearer(tokenOf("ann")).headers);
  // A server's last session stays, so that the next call need not wait for a start.
  const spare = SERVERS.map((server) => Math.max(0, gauge("sessions", `"${server}"`) - 1));
  const held = [...GAUGES.map((name) => gauge(name)), ...spare].reduce((sum, value) => sum + value);
  return { ...vitals, descriptors: vitals.descriptors - PIPES_PER_SERVER * servers, servers, held };
}

function excessOf(now: Vitals, before: Vitals): string[] {
  return [
    now.held > 0 && `${now.held} calls, tasks, listens or sessions`,
    now.servers > SERVERS.length && `${now.servers} server processes`,
    now.descriptors > before.descriptors && `${now.descriptors - before.descriptors} more file descriptors`,
    now.timers > before.timers && `${now.timers - before.timers} more timers`,
    now.heap > before.heap + HEAP_SLACK && `${megabytes(now.heap - before.heap)} MB more heap`,
  ].filter((what) => what !== false);
}

const megabytes = (bytes: number) => (bytes / MB).toFixed(1);

/** A Markdown table. */
export function formatVitals(before: Vitals[], after: Vitals[]): string {
  const rows = after.map((now, at) => {
    const pair = (key: keyof Vitals, show: (value: number) => unknown = String) =>
      `${show(before[at]?.[key] ?? 0)} → ${show(now[key])}`;
    const counts = (["descriptors", "timers", "servers", "held"] as const).map((key) => pair(key));
    return [at + 1, pair("heap", megabytes), pair("rss", megabytes), ...counts, now.cpuSeconds.toFixed(1)];
  });
  const head = ["Replica", "Heap, MB", "RSS, MB", "Descriptors", "Timers", "Servers", "Work held", "CPU, s"];
  return [head, head.map(() => "---"), ...rows].map((row) => `| ${row.join(" | ")} |`).join("\n");
}
