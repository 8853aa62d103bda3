import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createClient } from "@keyv/redis";
import { pino } from "pino";
import type { Exchange } from "../../src/cluster/cluster.ts";
import { joinCluster } from "../../src/cluster/join.ts";
import { createMetrics } from "../../src/telemetry/metrics.ts";
import { eventually } from "../support/polling.ts";
import { startRedis } from "../support/redis.ts";

export const HOUR = 3_600_000;

/** A replica in this process, with the lines that it logs and the relay outcomes that it counts. */
export async function join(t, url) {
  const logged = [];
  const counted = [];
  const log = pino({}, { write: (line) => logged.push(line) });
  const metrics = { ...createMetrics(), relay: (...labels) => counted.push(labels.join(" ")) };
  const cluster = await joinCluster({ redis: url, log, metrics });
  t.after(() => cluster.close());
  return { ...cluster, logged, counted };
}

/** A Redis of the test's own, and replicas that have settled on it. */
export async function replicas(t, count, options = {}) {
  const redis = await startRedis(options);
  t.after(() => redis.stop());
  const members = await Promise.all(Array.from({ length: count }, () => join(t, redis.url)));
  await recovered(...members);
  return [redis, ...members];
}

/** Waits until Redis answers each replica and is trusted again. */
export async function recovered(...members) {
  for (const { leases } of members) await eventually(() => leases.owner("nothing"));
}

/** A replica in a child process, which holds the lease and the record "home". */
export async function childReplica(t, url, env = {}) {
  const child = fork(new URL("./replica.ts", import.meta.url), [url], {
    execArgv: ["--import=tsx"],
    env: { ...process.env, ...env },
  });
  t.after(() => child.kill("SIGKILL"));
  const events = [];
  child.on("message", (event) => events.push(event));
  const [id] = await Promise.race([
    once(child, "message"),
    once(child, "exit").then(() => assert.fail("The replica exited")),
  ]);
  return { id, child, saw: (event) => eventually(() => assert.ok(events.includes(event))), events };
}

/** Runs one command on a connection of its own. */
export async function command(redis, ...args) {
  const socket = redis.certificate && { tls: true, ca: readFileSync(redis.certificate) };
  const client = await createClient({ url: redis.url, socket }).connect();
  try {
    return await client.sendCommand(args);
  } finally {
    client.destroy();
  }
}

/** Whether a promise settles without waiting for a timer or for I/O. */
export function settlesAtOnce(promise) {
  const settled = Promise.allSettled([promise]).then(() => true);
  return Promise.race([settled, new Promise((resolve) => setImmediate(resolve, false))]);
}

export function exchange(signal = new AbortController().signal) {
  const messages = [];
  return { signal, messages, message: (payload) => void messages.push(payload) };
}

/** Serves "listen", which never answers, and opens one exchange with it. */
export async function listen(sender, owner, signal) {
  let served: Exchange | undefined;
  owner.relay.serve("listen", (_payload, theirs) => {
    served = theirs;
    theirs.message("listening");
    return new Promise(() => {});
  });
  const ours = exchange(signal);
  const outcome = sender.relay.send(owner.id, "listen", "", ours).catch((error) => error);
  await eventually(() => assert.deepEqual(ours.messages, ["listening"]));
  return { served, outcome, messages: ours.messages };
}

export const aborted = (signal) => eventually(() => assert.ok(signal.aborted));
