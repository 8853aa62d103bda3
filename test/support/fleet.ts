// Replicas of the built program on one Redis, and what can be seen of them from outside.

import assert from "node:assert/strict";
import { once } from "node:events";
import { get } from "node:http";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { command } from "../cluster/rig.ts";
import { type Bridge, type BridgeOptions, startBridge } from "./bridge.ts";
import { modernClient, type RequestOptions } from "./modern-client.ts";
import { eventually } from "./polling.ts";
import { ASKABLE } from "./questions.ts";
import { type RedisOptions, startRedis, type TestRedis } from "./redis.ts";

export type Fleet = Awaited<ReturnType<typeof startFleet>>;

export async function startFleet(count: number, options: BridgeOptions & { redis?: RedisOptions }) {
  const redis = await startRedis(options.redis);
  const start = () => startBridge({ ...options, config: { ...options.config, redis: redis.url } });
  const bridges: Bridge[] = [];
  try {
    bridges.push(...(await Promise.all(Array.from({ length: count }, start))));
    await settled(redis, count);
  } catch (error) {
    // It would keep the test's process alive.
    await redis.stop();
    throw error;
  }
  return {
    redis,
    bridges,
    /** Starts another replica. It is the caller's to put into `bridges`. */
    start,
    urls: (server: string) => bridges.map(({ url }) => `${url}/${server}`),
    /** A modern client for each replica. */
    clients: (server: string, defaults?: RequestOptions) =>
      bridges.map((bridge) => clientOf(bridge, server, defaults)),
    async stop() {
      await Promise.all(bridges.map(stopNow));
      await redis.stop();
    },
  };
}

export function clientOf({ url }: Bridge, server: string, defaults?: RequestOptions) {
  return modernClient(`${url}/${server}`, { capabilities: ASKABLE, ...defaults });
}

/** Stops a bridge without waiting for what a test has left parked. */
export function stopNow(bridge: Bridge) {
  bridge.kill("SIGINT");
  bridge.waitForLog(({ msg }) => msg === "draining").then(bridge.stop, () => {});
  return bridge.exited;
}

/** Waits until this many replicas have a heartbeat, and Redis is trusted. */
export function settled(redis: TestRedis, count: number) {
  return eventually(async () => {
    const keys = (await command(redis, "KEYS", "*")) as string[];
    assert.equal(keys.filter((key) => key.includes(":alive:")).length, count);
    assert.ok(!keys.some((key) => key.endsWith(":grace")), "Redis is not trusted yet");
  });
}

/** The bridge's own metrics, by name and labels. With authentication, the `headers` must be an admin's. */
export async function samplesOf({ url }: Bridge, headers = {}): Promise<Record<string, number>> {
  const [response] = await once(get(new URL("/metrics", url), { agent: false, headers }), "response");
  assert.equal(response.statusCode, 200);
  const samples = (await text(response)).matchAll(/^mcp_bridge_(.*) (.*)$/gm);
  return Object.fromEntries(Array.from(samples, ([, series, value]) => [series, Number(value)]));
}

/** Gives a function that sums the samples of a metric whose labels hold this text. */
export async function scrape(bridge: Bridge, headers = {}) {
  const samples = Object.entries(await samplesOf(bridge, headers));
  return (name: string, labels = "") =>
    samples
      .filter(([series]) => series.split("{", 1)[0] === name && series.includes(labels))
      .reduce((sum, [, value]) => sum + value, 0);
}

export function gaugeReaches(bridge: Bridge, name: string, value: number, labels?: string) {
  return eventually(async () => assert.equal((await scrape(bridge))(name, labels), value, name));
}

/** Records the commands that Redis is sent. `stop` gives them all, and `stop.saw` waits for one. */
export async function monitor(redis: TestRedis) {
  const socket = connect(redis.port, "127.0.0.1").unref();
  const lines: string[] = [];
  const input = createInterface({ input: socket }).on("line", (line) => lines.push(line));
  const password = decodeURIComponent(new URL(redis.url).password);
  socket.on("error", () => {}).write(`${password && `AUTH "${password}"\r\n`}MONITOR\r\n`);
  while (lines.length < (password ? 2 : 1)) await once(input, "line");
  const saw = (pattern: RegExp) => eventually(() => assert.match(lines.join("\n"), pattern));
  async function stop() {
    await command(redis, "ECHO", "the end");
    await saw(/"the end"/);
    socket.destroy();
    return lines.filter((line) => /^\+\d/.test(line) && !line.includes('"the end"'));
  }
  return Object.assign(stop, { saw });
}

export const bearer = (token: string) => ({ headers: { authorization: `Bearer ${token}` } });

/** Gives the items in turn, for ever. */
export function rotate<T>(items: readonly T[], first = 0): () => T {
  let turn = first;
  return () => items[turn++ % items.length];
}
