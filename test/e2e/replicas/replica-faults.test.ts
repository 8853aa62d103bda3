import assert from "node:assert/strict";
import { json } from "node:stream/consumers";
import { describe, test } from "node:test";
import { command } from "../../cluster/rig.ts";
import { gaugeReaches, monitor, settled, startFleet, stopNow } from "../../support/fleet.ts";
import { createLedger, park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { eventually } from "../../support/polling.ts";
import { retryOf } from "../../support/questions.ts";

const as = (person) => ({ headers: { "x-person": person } });

async function twoReplicas(t) {
  const ledger = createLedger();
  const mcpServers = {
    legacy: ledger.server("legacy", { asks: ["ask", "look"], taskAfterMs: 1 }),
    shared: ledger.server("legacy", { sessions: "shared" }),
  };
  const auth = { callerHeader: "x-person", anonymous: true };
  const fleet = await startFleet(2, { config: { auth, mcpServers } });
  t.after(() => fleet.stop().then(ledger.remove));
  return { ...fleet, ledger };
}

const failureOf = ({ error, text }) => error?.data ?? assert.fail(text);
const UNRUN = { reason: "store_unavailable", retryable: true };

describe("a fault among replicas", { concurrency: 3, timeout: 240_000 }, () => {
  test("work that a graceful stop ends is lost or starts over, and the log counts it", async (t) => {
    const { bridges, clients } = await twoReplicas(t);
    const [owner, other] = clients("legacy");
    const write = await park(owner, "write");
    const read = await park(owner, "read", { name: "look" });
    const tasks = { capabilities: WITH_TASKS };
    const { taskId } = (await owner.callTool("write", { key: "task", held: true }, tasks)).result;

    await stopNow(bridges[0]);
    assert.equal(bridges[0].logs.find(({ msg }) => /not finished/.test(msg)).parkedCallsAndTasks, 3);
    assert.equal(failureOf(await other.request("tools/call", write)).reason, "session_lost");
    assert.equal(failureOf(await other.request("tasks/get", { taskId }, tasks)).reason, "session_lost");
    assert.equal((await other.request("tools/call", read)).result.resultType, "input_required");
  });

  test("a killed owner's work ends in clear errors, and its callers get a new home", async (t) => {
    const { bridges, clients, urls, ledger } = await twoReplicas(t);
    const [owner, other] = clients("legacy");
    const write = await park(owner, "write");
    const read = await park(owner, "read", { name: "look" });
    const tasks = { capabilities: WITH_TASKS };
    const { taskId } = (await owner.callTool("write", { key: "task", held: true }, tasks)).result;
    const session = await legacySession("streamable", urls("legacy")[0]);
    const listen = await other.listen({ resourceSubscriptions: ["test://a"] });
    const running = other.callTool("write", { key: "running", held: true });
    await ledger.saw("began", "running");

    bridges[0].kill("SIGKILL");
    await bridges[0].exited;
    const lost = await other.request("tools/call", write);
    assert.deepEqual(failureOf(lost), { reason: "session_lost", retryable: false });
    assert.match(lost.error.message, /replica .* "legacy" has gone/);
    assert.deepEqual(failureOf(await running), { reason: "outcome_unknown", retryable: false });
    assert.equal(failureOf(await other.request("tasks/get", { taskId }, tasks)).reason, "session_lost");
    assert.ok((await listen.done).reply);
    assert.deepEqual((await session.request("ping", {}, { url: urls("legacy")[1] })).result, {});

    const again = await other.request("tools/call", read);
    const finished = await other.request("tools/call", retryOf(read, again));
    const report = reportOf(finished);
    assert.equal(finished.result._meta["mcp-bridge/stateLost"], "restarted");
    assert.deepEqual([report.answers, report.replica], [["read 1!"], bridges[1].pid]);
    assert.equal(ledger.entries("began", "running").length, 1);
    assert.deepEqual(
      ledger.entries("effect").map(({ key }) => key),
      ["read"],
    );
    await eventually(() =>
      assert.deepEqual(
        ledger.alive().filter(({ replica }) => replica === bridges[0].pid),
        [],
      ),
    );
  });

  test("a stalled owner is taken over, and runs nothing that was refused meanwhile", async (t) => {
    const { bridges, clients, ledger } = await twoReplicas(t);
    const [owner, other] = clients("legacy");
    const retry = await park(owner, "parked");
    reportOf(await other.callTool("write", { key: "before" }));
    bridges[0].kill("SIGSTOP");
    try {
      assert.equal(failureOf(await other.callTool("write", { key: "late" })).reason, "outcome_unknown");
      const { replica } = await eventually(async () =>
        reportOf(await other.callTool("write", { key: "moved" })),
      );
      assert.equal(replica, bridges[1].pid);
    } finally {
      bridges[0].kill("SIGCONT");
    }
    await bridges[0].waitForLog(({ msg }) => /took over a lease/.test(msg));
    assert.equal(reportOf(await owner.callTool("write", { key: "after" })).replica, bridges[1].pid);
    assert.deepEqual(reportOf(await other.request("tools/call", retry)).answers, ["parked 1!"]);
    assert.deepEqual(ledger.entries("began", "late"), []);
  });

  test("a replica that is killed while it relays has its calls and listens cancelled", async (t) => {
    const { bridges, clients, ledger } = await twoReplicas(t);
    const [owner, other] = clients("legacy");
    await owner.callTool("write", { key: "claim" });
    await other.listen({ resourceSubscriptions: ["test://a"] });
    const cut = assert.rejects(other.callTool("write", { key: "orphan", held: true }));
    await ledger.saw("began", "orphan");
    bridges[1].kill("SIGKILL");
    await cut;
    await ledger.saw("cancelled", "orphan");
    for (const gauge of ["calls", "listeners"]) await gaugeReaches(bridges[0], gauge, 0);
  });

  /** An HTTP+SSE client reads no reply from a POST's response, so only a status can fail its request. */
  async function refusalOnSse(session, url: string, key: string) {
    const params = { name: "write", arguments: { key } };
    const body = JSON.stringify({ jsonrpc: "2.0", id: key, method: "tools/call", params });
    const response = await session.http("POST", body, {}, url);
    const refusal = await json(response);
    assert.deepEqual([response.statusCode, refusal.id], [502, null]);
    return failureOf(refusal);
  }

  test("an HTTP+SSE request that cannot be relayed is refused by its status, and gets no other reply", async (t) => {
    const { redis, urls, ledger } = await twoReplicas(t);
    const [owner, other] = urls("legacy");
    const session = await legacySession("sse", owner);
    await redis.kill();
    assert.equal((await refusalOnSse(session, other, "unsent")).retryable, true);
    reportOf(await session.callTool("write", { key: "next" }));
    assert.deepEqual([session.strays, ledger.entries("began", "unsent")], [[], []]);
  });

  test("an HTTP+SSE request whose relay fails after it has arrived gets one reply, on its stream", async (t) => {
    const { redis, bridges, urls, ledger } = await twoReplicas(t);
    const [owner, other] = urls("legacy");
    const session = await legacySession("sse", owner);
    reportOf(await session.callTool("write", { key: "before" }, { url: other }));
    const commands = await monitor(redis);

    // The request reaches the owner's socket, and the owner's acceptance never gets back.
    bridges[0].kill("SIGSTOP");
    const refusal = refusalOnSse(session, other, "arrived");
    try {
      await commands.saw(/"PUBLISH".*arrived/);
      await command(redis, "ACL", "SETUSER", "default", "-publish");
    } finally {
      bridges[0].kill("SIGCONT");
    }
    assert.deepEqual(await refusal, { reason: "outcome_unknown", retryable: false });
    await ledger.saw("effect", "arrived");
    reportOf(await session.callTool("write", { key: "next" }));
    assert.deepEqual(
      session.strays.map((reply) => [reply.id, reportOf(reply).key]),
      [["arrived", "arrived"]],
    );
    assert.equal(ledger.entries("began", "arrived").length, 1);
  });

  test("with Redis down at the start, a replica is ready, does what it can alone, and joins later", async (t) => {
    const { redis, bridges, clients, start } = await twoReplicas(t);
    await redis.kill();
    bridges.push(await start());
    const [first, , late] = clients("shared");
    assert.equal((await fetch(new URL("/readyz", bridges[2].url))).status, 200);
    const retry = await park(late, "early");
    assert.deepEqual(failureOf(await clients("legacy")[2].callTool("write", { key: "homeless" })), UNRUN);
    await redis.restart();
    await settled(redis, 3);
    assert.deepEqual(reportOf(await first.request("tools/call", retry)).answers, ["early 1!"]);
  });

  for (const [outage, begin, end] of [
    ["killed and back empty", "kill", "restart"],
    ["frozen", "freeze", "thaw"],
  ]) {
    test(`with Redis ${outage}, nothing hangs or is replayed, and parked calls resume`, async (t) => {
      const { redis, bridges, clients, urls, ledger } = await twoReplicas(t);
      const [owner, other] = clients("legacy");
      const parked = { before: await park(owner, "before"), local: await park(owner, "local") };
      const session = await legacySession("streamable", urls("legacy")[0]);
      const tasks = { capabilities: WITH_TASKS };
      const { taskId } = (await owner.callTool("write", { key: "task", held: true }, tasks)).result;
      const running = other.callTool("write", { key: "running", held: true });
      await ledger.saw("began", "running");

      await redis[begin]();
      const refused = await Promise.all([
        other.request("tools/call", parked.before),
        other.callTool("write", { key: "refused" }, as("newcomer")),
      ]);
      assert.deepEqual(refused.map(failureOf), [UNRUN, UNRUN]);
      assert.deepEqual(failureOf(await running), { reason: "outcome_unknown", retryable: false });
      assert.deepEqual(failureOf(await other.callTool("write", { key: "refused" })), UNRUN);
      assert.deepEqual(failureOf(await session.request("ping", {}, { url: urls("legacy")[1] })), UNRUN);
      assert.deepEqual(reportOf(await owner.request("tools/call", parked.local)).answers, ["local 1!"]);
      const during = await park(owner, "during");
      const born = await legacySession("streamable", urls("legacy")[0]);
      reportOf(await session.callTool("write", { key: "alone" }));
      for (const { url } of bridges) assert.equal((await fetch(new URL("/readyz", url))).status, 200);

      await redis[end]();
      await bridges[1].waitForLog(({ msg }) => msg === "Redis is back");
      // No waiting for the owner: until it has written its records again, their absence must prove nothing.
      const { answers, pid } = reportOf(await other.request("tools/call", parked.before));
      assert.deepEqual(answers, ["before 1!"]);
      assert.deepEqual(reportOf(await other.request("tools/call", during)).answers, ["during 1!"]);
      assert.equal(reportOf(await other.callTool("write", { key: "home" })).pid, pid);
      assert.equal((await other.request("tasks/get", { taskId }, tasks)).result.status, "working");
      for (const each of [session, born]) {
        reportOf(await each.callTool("write", { key: "back" }, { url: urls("legacy")[1] }));
      }
      await ledger.saw("cancelled", "running");
      assert.deepEqual(ledger.entries("began", "refused"), []);
      assert.equal(ledger.entries("effect", "before").length, 1);
    });
  }
});
