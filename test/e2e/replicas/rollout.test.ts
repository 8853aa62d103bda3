// Three replicas are replaced one by one, under clients of both eras. The seed decides the order and the traffic.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { type Bridge, startBridge } from "../../support/bridge.ts";
import { clientOf, settled, stopNow } from "../../support/fleet.ts";
import { createLedger, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { until } from "../../support/polling.ts";
import { startRedis } from "../../support/redis.ts";
import { startRemoteCounter } from "../../support/remote-counter.ts";

const SEED = Number(process.env.SEED ?? 1);
const PEOPLE_OF_EACH_KIND = 3;
/** What a request gets that a killed replica had. `cut` is a connection that broke. */
const IN_FLIGHT = new Set(["outcome_unknown", "cut"]);

function dice(seed: number) {
  const rolls = fc.sample(fc.noBias(fc.nat(1_000_000)), { seed, numRuns: 1000 });
  let turn = 0;
  return (sides: number) => rolls[turn++ % rolls.length] % sides;
}

for (const signal of ["SIGTERM", "SIGKILL"] as const) {
  test(`a rollout by ${signal} loses no session, state or result, and repeats no effect`, {
    timeout: 240_000,
  }, async (t) => {
    const [redis, remote, ledger] = [await startRedis(), await startRemoteCounter(), createLedger()];
    const started: Bridge[] = [];
    let serial = 0;
    async function start() {
      // Each replica has another header, as if a secret were being rotated.
      const headers = { "x-sender": `replica-${serial++}` };
      const config = {
        redis: redis.url,
        credentialsKey: "a passphrase",
        auth: { callerHeader: "x-person", anonymous: true },
        timeouts: { drainMs: 120_000 },
        mcpServers: {
          remote: { url: remote.url, headers, replicaGroup: "all" },
          modern: ledger.server("modern"),
        },
      };
      const bridge = await startBridge({ config });
      started.push(bridge);
      return bridge;
    }
    let stopping = false;
    t.after(async () => {
      stopping = true;
      await Promise.all(started.map(stopNow));
      await redis.stop().then(ledger.remove).then(remote.stop);
    });
    /** The replicas that the load balancer sends requests to. */
    const serving = await Promise.all([start(), start(), start()]);
    await settled(redis, 3);

    const failures: { key: string; reason: string }[] = [];
    const done: string[] = [];

    async function person(era: "legacy" | "modern", server: "remote" | "modern", number: number) {
      const name = `${era}-${server}-${number}`;
      const roll = dice(SEED * 1000 + people.length + 1);
      const options = { headers: { "x-person": name }, capabilities: WITH_TASKS };
      const pick = () => serving[roll(serving.length)];
      const session =
        era === "legacy" && (await legacySession("streamable", () => `${pick().url}/${server}`, options));
      const send = (method: string, params: object) =>
        session
          ? session.request(method, params)
          : clientOf(pick(), server, options)
              .request(method, params)
              .catch(() => ({ cut: true }));
      const reports = [];
      async function call(key: string) {
        const params = {
          name: server === "remote" ? "count" : "write",
          arguments: { key, ms: roll(4) * 30 },
        };
        const { result, error, cut } = await send("tools/call", params);
        if (!result) return failures.push({ key, reason: cut ? "cut" : error?.data?.reason });
        done.push(key);
        return reports.push(result.structuredContent);
      }
      /** One task ends before the rollout, and one runs through all of it. */
      const jobs = server === "remote" ? [`${name} early`, `${name} long`] : [];
      const ids = [];
      for (const key of jobs) {
        const params = {
          name: "job",
          arguments: { key, held: key.endsWith("long") },
          task: session ? {} : undefined,
        };
        const { result } = await send("tools/call", params);
        ids.push(result.taskId ?? result.task.taskId);
      }
      async function work() {
        for (let at = 0; !stopping; at++) await call(`${name} ${at}`).then(() => sleep(20 + roll(100)));
      }
      async function check() {
        for (const [at, key] of jobs.entries()) {
          remote.release(key);
          const outcome = await until(async () => {
            const reply = await send(session ? "tasks/result" : "tasks/get", { taskId: ids[at] });
            return reply.result?.status !== "working" && reply;
          });
          assert.equal(reportOf(session ? outcome : (outcome.result ?? outcome)).key, key);
        }
        if (server === "remote") assert.equal(new Set(reports.map(({ session }) => session)).size, 1, name);
      }
      return { work, check, reports };
    }

    const people = [];
    for (const era of ["legacy", "modern"] as const) {
      for (const server of ["remote", "modern"] as const)
        for (let number = 0; number < PEOPLE_OF_EACH_KIND; number++)
          people.push(await person(era, server, number));
    }
    const working = Promise.all(people.map(({ work }) => work()));
    async function everybodyIsServed() {
      const before = people.map(({ reports }) => reports.length);
      await until(
        () => people.every(({ reports }, at) => reports.length >= before[at] + 3),
        () => new Error(JSON.stringify(failures.slice(-10))),
      );
    }

    const roll = dice(SEED);
    for (const old = [...serving]; old.length > 0; ) {
      await everybodyIsServed();
      const [leaving] = old.splice(roll(old.length), 1);
      serving.splice(serving.indexOf(leaving), 1, await start());
      // Before a planned stop, the requests that the load balancer had sent there get the time to arrive.
      if (signal === "SIGTERM") await everybodyIsServed();
      leaving.kill(signal);
      await leaving.exited;
    }
    await everybodyIsServed();
    stopping = true;
    await working;
    for (const { check } of people) await check();

    const unexpected = failures.filter(({ reason }) => signal === "SIGTERM" || !IN_FLIGHT.has(reason));
    assert.deepEqual(unexpected, []);
    const effects = [...remote.effects, ...ledger.entries("effect")].map(({ key }) => key);
    assert.equal(new Set(effects).size, effects.length);
    assert.deepEqual(
      done.filter((key) => !effects.includes(key)),
      [],
    );
    for (const { senders } of remote.sessions.values()) assert.deepEqual(senders, [...new Set(senders)]);
    t.diagnostic(`${done.length} calls succeeded, and ${failures.length} were in flight on a killed replica`);
  });
}
