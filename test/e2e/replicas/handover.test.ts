// What goes on after a replica has stopped or was killed.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { command } from "../../cluster/rig.ts";
import { clientOf, settled, startFleet } from "../../support/fleet.ts";
import { createLedger, park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { eventually } from "../../support/polling.ts";
import { answerTo, retryOf } from "../../support/questions.ts";
import { startRemoteCounter } from "../../support/remote-counter.ts";

const TASKS = { capabilities: WITH_TASKS };
const MIB = 1024 * 1024;

async function twoReplicas(t, more = { credentialsKey: "a passphrase" }) {
  const ledger = createLedger();
  const remote = await startRemoteCounter();
  const mcpServers = {
    local: ledger.server("legacy", { asks: ["ask"], taskAfterMs: 1 }),
    modern: ledger.server("modern"),
    remote: { url: remote.url },
  };
  const config = { mcpServers, merge: true, timeouts: { drainMs: 120_000 }, ...more };
  const fleet = await startFleet(2, { config });
  t.after(() => fleet.stop().then(ledger.remove).then(remote.stop));
  const [first, second] = fleet.bridges;
  async function stopFirst(signal: NodeJS.Signals) {
    first.kill(signal);
    await first.exited;
  }
  /** A legacy client that begins on the first replica, and sends everything else to the second. */
  async function legacyClient(path: string, options = {}) {
    let bridge = first;
    const session = await legacySession("streamable", () => bridge.url + path, options);
    bridge = second;
    return session;
  }
  return { ...fleet, first, second, ledger, remote, stopFirst, legacyClient };
}

function finished(client, taskId: string) {
  return eventually(async () => {
    const { result, text } = await client.request("tasks/get", { taskId });
    assert.equal(result?.status, "completed", text);
    return result;
  });
}

describe("when a replica goes", { concurrency: 2, timeout: 240_000 }, () => {
  for (const signal of ["SIGTERM", "SIGKILL"] as const) {
    test(`by ${signal}, remote sessions go on with their state, cookies and running tasks`, async (t) => {
      const { clients, remote, redis, stopFirst, legacyClient } = await twoReplicas(t);
      const [owner, other] = clients("remote", TASKS);
      const [piped, merged] = [await legacyClient("/remote"), await legacyClient("")];
      const count = async (modern) =>
        [
          await modern.callTool("count", { key: "modern" }),
          await piped.callTool("count", { key: "piped" }),
          await merged.callTool("remote__count", { key: "merged" }),
        ].map(reportOf);
      const before = await count(owner);
      const job = (key) => ({ name: "job", arguments: { key, held: true } });
      const created = (await owner.request("tools/call", job("modern job"))).result;
      const { task } = (await piped.request("tools/call", { ...job("piped job"), task: {} })).result;

      await stopFirst(signal);
      const working = (await other.request("tasks/get", { taskId: created.taskId })).result;
      assert.deepEqual([working?.status, working?.createdAt], ["working", created.createdAt]);
      assert.deepEqual(
        await count(other),
        before.map((report) => ({ ...report, count: 2 })),
      );
      for (const key of ["modern job", "piped job"]) remote.release(key);
      assert.equal(reportOf(await finished(other, created.taskId)).count, 3);
      assert.equal(reportOf(await piped.request("tasks/result", { taskId: task.taskId })).count, 3);
      for (const { session } of before) assert.equal(remote.sessions.get(session).initialized, 1);

      const keys = await command(redis, "KEYS", "*");
      const stored = [...keys, ...(await command(redis, "MGET", ...keys))].join();
      const { cookie } = remote.sessions.get(before[0].session);
      for (const secret of [piped.id, created.taskId, before[0].session, cookie, "modern job"])
        assert.ok(!stored.includes(secret), secret);

      await piped.http("DELETE");
      await eventually(() => assert.ok(!remote.sessions.has(before[1].session)));
      assert.equal((await piped.request("ping")).status, 404);
    });

    test(`by ${signal}, results up to 1 MiB can still be fetched, and lost state is told once`, async (t) => {
      const { clients, ledger, first, stopFirst, legacyClient } = await twoReplicas(t);
      const [owner, other] = clients("local", TASKS);
      const session = await legacyClient("/local");
      await session.callTool("write", { key: "state" });
      const retry = await park(clientOf(first, "local"), "asked");
      const outcome = (await clientOf(first, "local").request("tools/call", retry)).result;
      const start = async (key, bytes) =>
        (await owner.callTool("write", { key, bytes, ms: 50 })).result.taskId;
      const [small, large] = [await start("small", MIB - 1000), await start("large", MIB + 1)];
      const result = await finished(owner, small);
      await finished(owner, large);
      const translated = await legacyClient("/modern");
      const { task } = (
        await translated.request("tools/call", { name: "write", arguments: { key: "legacy task" }, task: {} })
      ).result;
      await finished(translated, task.taskId);
      await first.waitForLog(({ msg }) => /too large for Redis/.test(msg));

      await stopFirst(signal);
      assert.deepEqual((await other.request("tools/call", retry)).result, outcome);
      assert.deepEqual(await finished(other, small), result);
      assert.equal((await other.request("tasks/cancel", { taskId: small })).result.resultType, "complete");
      await finished(translated, task.taskId);
      assert.equal(
        reportOf(await translated.request("tasks/result", { taskId: task.taskId })).key,
        "legacy task",
      );
      const listen = await other.listen({ taskIds: [small] });
      assert.equal((await listen.next("notifications/tasks")).params.status, "completed");
      listen.close();
      assert.equal((await other.request("tasks/get", { taskId: large })).error.data.reason, "session_lost");
      assert.equal((await session.callTool("write", { key: "refused" })).error.data.reason, "state_lost");
      assert.equal(reportOf(await session.callTool("write", { key: "afresh" })).count, 1);
      assert.deepEqual(ledger.begun(), ["afresh", "asked", "large", "legacy task", "small", "state"]);
    });
  }

  test("it serves the sessions that have a question open, and hands them over afterwards", async (t) => {
    const { clients, first, legacyClient } = await twoReplicas(t);
    const [owner, other] = clients("remote");
    const params = { name: "count", arguments: { key: "asked", ask: true } };
    const retry = retryOf(params, await owner.request("tools/call", params));
    const answers = [];
    const answer = (question) => new Promise((resolve) => answers.push(() => resolve(answerTo(question))));
    const session = await legacyClient("/remote", { answer });
    const asking = session.request("tools/call", params);
    await eventually(() => assert.equal(answers.length, 1));
    const count = () =>
      Promise.all([other, session].map(async (each) => reportOf(await each.callTool("count", {})).count));

    first.kill();
    await first.waitForLog(({ msg }) => msg === "draining");
    assert.deepEqual(await count(), [1, 1]);
    answers[0]();
    assert.deepEqual(
      [await other.request("tools/call", retry), await asking].map((each) => reportOf(each).count),
      [2, 2],
    );
    assert.equal((await first.exited).code, 0);
    assert.deepEqual(await count(), [3, 3]);
  });

  test("a remote session ends with a DELETE, and one that the server has forgotten is opened anew", async (t) => {
    const { remote, stopFirst, legacyClient } = await twoReplicas(t);
    const [session, leaving] = [await legacyClient("/remote"), await legacyClient("/remote")];
    const forgotten = reportOf(await session.callTool("count", {})).session;
    const deleted = reportOf(await leaving.callTool("count", {})).session;
    await stopFirst("SIGTERM");
    await leaving.http("DELETE");
    await eventually(() => assert.ok(!remote.sessions.has(deleted)));
    remote.sessions.delete(forgotten);
    const reply = await session.callTool("count", {});
    assert.deepEqual([reportOf(reply).count, reply.result._meta["mcp-bridge/stateLost"]], [1, "forgotten"]);
  });

  test("one that was only stalled lets go of what was taken over, and deletes nothing", async (t) => {
    const { first, redis, legacyClient } = await twoReplicas(t);
    const session = await legacyClient("/remote");
    await session.callTool("count", {});
    first.kill("SIGSTOP");
    try {
      await settled(redis, 1);
      await eventually(async () => assert.ok((await session.request("ping")).result));
    } finally {
      first.kill("SIGCONT");
    }
    await first.waitForLog(({ msg }) => /took over a lease/.test(msg));
    assert.equal(reportOf(await session.callTool("count", {}, { url: `${first.url}/remote` })).count, 2);
    assert.equal(reportOf(await session.callTool("count", {})).count, 3);
  });

  test("results do not fill Redis, and those that find no room are served by their owner", async (t) => {
    const { clients, redis, first } = await twoReplicas(t);
    await command(redis, "CONFIG", "SET", "maxmemory", "16mb");
    const [owner, other] = clients("local", TASKS);
    for (let at = 0; at < 20; at++) {
      const { taskId } = (await owner.callTool("write", { key: "big", bytes: MIB - 1000, ms: 20 })).result;
      await finished(other, taskId);
    }
    await first.waitForLog(({ msg }) => /nearly full/.test(msg));
    assert.ok(!first.logs.some(({ msg }) => /Redis is unavailable/.test(msg)));
  });

  test("without credentialsKey a remote session is deleted, as the log has said at the start", async (t) => {
    const { first, remote, stopFirst, legacyClient } = await twoReplicas(t, {});
    await first.waitForLog(({ msg }) => /without credentialsKey/.test(msg));
    const session = await legacyClient("/remote");
    const before = reportOf(await session.callTool("count", {}));
    await stopFirst("SIGTERM");
    assert.ok(!remote.sessions.has(before.session));
    assert.equal((await session.callTool("count", {})).error.data.reason, "state_lost");
  });
});
