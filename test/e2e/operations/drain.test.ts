import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startBridge } from "../../support/bridge.ts";
import { clientOf, startFleet, stopNow } from "../../support/fleet.ts";
import { answersFor, createLedger, park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession, TRANSPORTS } from "../../support/legacy-session.ts";
import { MODERN_META } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { answerTo, retryOf } from "../../support/questions.ts";

const CLEAN = { code: 0, signal: null };
/** Longer than any test, so that an exit shows that the work was done, and not that the time was up. */
const PATIENT = { drainMs: 600_000 };
/** Longer than a bridge that took itself for idle would linger. */
const LINGER_MS = 2500;

async function alone(t, era, timeouts = PATIENT) {
  const ledger = createLedger();
  const bridge = await startBridge({ config: { timeouts, mcpServers: { one: ledger.server(era) } } });
  t.after(() => stopNow(bridge).then(ledger.remove));
  return { ledger, bridge, client: clientOf(bridge, "one"), url: `${bridge.url}/one` };
}

async function pair(t, era, server = {}) {
  const ledger = createLedger();
  const fleet = await startFleet(2, {
    config: { timeouts: PATIENT, mcpServers: { one: ledger.server(era, server) } },
  });
  t.after(() => fleet.stop().then(ledger.remove));
  return { ledger, bridges: fleet.bridges, clients: fleet.clients("one"), urls: fleet.urls("one") };
}

async function drain(bridge) {
  bridge.kill("SIGTERM");
  await bridge.waitForLog(({ msg }) => msg === "draining");
}

describe("a drain", { concurrency: 4, timeout: 240_000 }, () => {
  for (const era of ["legacy", "modern"]) {
    test(`under load fails no call in flight to a ${era} server, and runs none that it refuses`, async (t) => {
      const { ledger, bridge, client, url } = await alone(t, era);
      const sessions = await Promise.all(TRANSPORTS.map((transport) => legacySession(transport, url)));
      const clients = [...Array(8).fill(client), ...sessions];
      const slow = clients.map((each, at) => each.callTool("write", { key: `slow-${at}`, held: true }));
      for (const at of clients.keys()) await ledger.saw("began", `slow-${at}`);
      const listen = await client.listen({ resourceSubscriptions: ["test://a"] });

      const served = [];
      const load = clients.map(async (each, at) => {
        for (let turn = 0; ; turn++) {
          const outcome = await each.callTool("write", { key: `${at}-${turn}`, ms: turn % 20 });
          if (!outcome.result) return outcome;
          served.push(reportOf(outcome).key);
        }
      });
      await eventually(() => assert.ok(served.length > 100, "There is no load"));
      await drain(bridge);
      const refusals = await Promise.all(load);
      for (const { error } of refusals) assert.deepEqual(error.data, { reason: "draining", retryable: true });
      assert.deepEqual([refusals[0].status, refusals[0].headers["retry-after"]], [503, "1"]);
      assert.equal((await listen.done).result.resultType, "complete");
      assert.equal((await fetch(new URL("/readyz", url))).status, 503);
      assert.equal((await fetch(new URL("/healthz", url))).status, 200);

      for (const at of clients.keys()) ledger.release(`slow-${at}`);
      for (const call of slow) served.push(reportOf(await call).key);
      assert.deepEqual(await bridge.exited, CLEAN);
      assert.deepEqual(ledger.begun(), served.sort());
      assert.deepEqual(ledger.alive(), []);
    });

    test(`waits for a legacy client that is answering a ${era} server's question`, async (t) => {
      const { bridge, url } = await alone(t, era);
      async function answer(question) {
        if (question.params.message.endsWith("1?")) await drain(bridge).then(() => sleep(500));
        return answerTo(question);
      }
      const session = await legacySession("streamable", url, { answer });
      const outcome = await session.callTool("ask", { key: "thinking", questions: 2 });
      assert.deepEqual(reportOf(outcome).answers, answersFor("thinking", 2));
      assert.deepEqual(await bridge.exited, CLEAN);
    });
  }

  test("ends a listen on a WebSocket with its result, and then a cancellation", async (t) => {
    const { bridge, url } = await alone(t, "legacy");
    const session = await legacySession("websocket", url);
    const listen = session.request("subscriptions/listen", { notifications: {}, _meta: MODERN_META });
    await session.next("notifications/subscriptions/acknowledged");
    await drain(bridge);
    assert.equal((await listen).result.resultType, "complete");
    assert.equal((await session.next("notifications/cancelled")).params.requestId, listen.id);
  });

  test("lets a large result reach a client that is slow to read it", async (t) => {
    const { ledger, bridge, url } = await alone(t, "legacy");
    const session = await legacySession("streamable", url);
    const params = { name: "write", arguments: { key: "large", bytes: 12_000_000 } };
    const body = JSON.stringify({ jsonrpc: "2.0", id: "large", method: "tools/call", params });
    const response = await session.http("POST", body, { accept: "application/json" });
    await ledger.saw("effect", "large");
    await drain(bridge);
    await sleep(LINGER_MS);
    assert.equal(reportOf(JSON.parse(Buffer.concat(await response.toArray()))).key, "large");
    assert.deepEqual(await bridge.exited, CLEAN);
  });

  test("without Redis takes retries for a while, and does not wait long for one that never comes", async (t) => {
    const { ledger, bridge, client } = await alone(t, "legacy");
    const retry = await park(client, "answered");
    await park(client, "abandoned");
    await drain(bridge);
    assert.deepEqual(reportOf(await client.request("tools/call", retry)).answers, ["answered 1!"]);
    assert.deepEqual(await bridge.exited, CLEAN);
    assert.deepEqual(ledger.alive(), []);
  });

  for (const [what, timeouts, hurry] of [
    ["after drainMs", { drainMs: 200 }, () => {}],
    ["at a second signal", PATIENT, (bridge) => bridge.kill("SIGTERM")],
  ]) {
    test(`ends ${what}, with an error for the call that is still running`, async (t) => {
      const { ledger, bridge, client } = await alone(t, "legacy", timeouts);
      const call = client.callTool("write", { key: "endless", held: true });
      await ledger.saw("began", "endless");
      await drain(bridge);
      hurry(bridge);
      assert.equal((await call).error.data.retryable, false);
      assert.deepEqual(await bridge.exited, CLEAN);
      assert.deepEqual(ledger.alive(), []);
    });
  }

  test("moves new calls and listens to another replica, and takes relayed retries until nothing is parked", async (t) => {
    const { ledger, bridges, clients } = await pair(t, "legacy");
    const [owner, other] = clients;
    const retry = await park(owner, "parked", { questions: 2 });
    const filter = { resourceSubscriptions: ["test://a"] };
    const listen = await other.listen(filter);
    const running = other.callTool("write", { key: "running", held: true });
    await ledger.saw("began", "running");

    await drain(bridges[0]);
    assert.equal((await listen.done).result.resultType, "complete");
    const reopened = await other.listen(filter);
    assert.equal(
      reportOf(await other.callTool("write", { key: "new", update: "test://a" })).replica,
      bridges[1].pid,
    );
    await reopened.next("notifications/resources/updated");
    ledger.release("running");
    assert.equal(reportOf(await running).replica, bridges[0].pid);

    const { result } = await other.request("tools/call", retry);
    const report = reportOf(await other.request("tools/call", retryOf(retry, { result })));
    assert.deepEqual([report.answers, report.replica], [answersFor("parked", 2), bridges[0].pid]);
    assert.deepEqual(await bridges[0].exited, CLEAN);
  });

  test("keeps a task until its result has been fetched", async (t) => {
    const { ledger, bridges, clients } = await pair(t, "legacy", { taskAfterMs: 1 });
    const tasks = { capabilities: WITH_TASKS };
    const { taskId } = (await clients[0].callTool("write", { key: "task", held: true }, tasks)).result;
    await drain(bridges[0]);
    assert.equal((await clients[1].request("tasks/get", { taskId }, tasks)).result.status, "working");
    ledger.release("task");
    await ledger.saw("effect", "task");
    await sleep(500);
    const polled = await clients[1].request("tasks/get", { taskId }, tasks);
    assert.equal(polled.result?.status, "completed", polled.text);
    assert.deepEqual(await bridges[0].exited, CLEAN);
  });

  test("finishes the calls of both eras that it is only relaying", async (t) => {
    const { ledger, bridges, clients, urls } = await pair(t, "legacy");
    await clients[0].callTool("write", { key: "claim" });
    const session = await legacySession("streamable", urls[0]);
    const modern = clients[1].callTool("write", { key: "modern", held: true });
    const legacy = session.callTool("write", { key: "legacy", held: true }, { url: urls[1] });
    for (const key of ["modern", "legacy"]) await ledger.saw("began", key);
    await drain(bridges[1]);
    ledger.release("modern");
    assert.equal(reportOf(await modern).key, "modern");
    await sleep(LINGER_MS);
    ledger.release("legacy");
    assert.equal(reportOf(await legacy).key, "legacy");
    assert.deepEqual(await bridges[1].exited, CLEAN);
  });

  test("never has a single server run twice", async (t) => {
    const { ledger, bridges, clients } = await pair(t, "legacy", { sessions: "single" });
    const retry = await park(clients[0], "parked");
    await drain(bridges[0]);
    const meanwhile = await clients[1].callTool("write", { key: "meanwhile" });
    assert.ok(meanwhile.result || meanwhile.error.data.retryable, meanwhile.text);
    assert.equal(ledger.alive().length, 1);
    assert.deepEqual(reportOf(await clients[1].request("tools/call", retry)).answers, ["parked 1!"]);
    assert.deepEqual(await bridges[0].exited, CLEAN);
    assert.equal(reportOf(await clients[1].callTool("write", { key: "after" })).replica, bridges[1].pid);
  });
});
