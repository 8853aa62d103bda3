import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { command } from "../../cluster/rig.ts";
import { startBridge } from "../../support/bridge.ts";
import {
  clientOf,
  type Fleet,
  gaugeReaches,
  monitor,
  rotate,
  scrape,
  startFleet,
  stopNow,
} from "../../support/fleet.ts";
import { answersFor, createLedger, park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { eventually } from "../../support/polling.ts";
import { ASKABLE, answerTo, retryOf } from "../../support/questions.ts";
import { startRedis } from "../../support/redis.ts";
import { startRoundRobin } from "../../support/round-robin.ts";

const MIB = 1024 * 1024;
const as = (person) => ({ headers: { "x-person": person } });

describe("three replicas", { timeout: 240_000 }, () => {
  const ledger = createLedger();
  const solo = createLedger();
  let fleet: Fleet;

  before(async () => {
    const mcpServers = {
      legacy: ledger.server("legacy"),
      modern: ledger.server("modern"),
      shared: ledger.server("legacy", { sessions: "shared" }),
      tasks: ledger.server("legacy", { taskAfterMs: 1, asks: ["ask"] }),
      single: solo.server("legacy", { sessions: "single" }),
    };
    const auth = { callerHeader: "x-person", anonymous: true };
    fleet = await startFleet(3, { config: { auth, mcpServers } });
  });
  after(async () => {
    await fleet.stop();
    for (const each of [ledger, solo]) each.remove();
  });

  test("1,000 calls with two questions each, every round on another replica, have one effect each", async () => {
    const keys = Array.from({ length: 1000 }, (_, at) => `many-${at}`);
    const queue = keys.entries();
    async function work() {
      for (const [at, key] of queue) {
        const next = rotate(fleet.clients(at % 4 ? "legacy" : "shared", as(`person-${at % 5}`)), at);
        const params = { name: "ask", arguments: { key, questions: 2 } };
        let exchange = await next().request("tools/call", params);
        for (const round of [1, 2]) {
          const asked = Object.values(exchange.result?.inputRequests ?? {}).map(
            ({ params }) => params.message,
          );
          assert.deepEqual(asked, [`${key} ${round}?`], exchange.text);
          exchange = await next().request("tools/call", retryOf(params, exchange));
        }
        assert.deepEqual(reportOf(exchange).answers, answersFor(key, 2));
      }
    }
    await Promise.all(Array.from({ length: 12 }, work));
    const effects = ledger.entries("effect").map(({ key }) => key);
    assert.deepEqual(effects.filter((key) => key.startsWith("many-")).sort(), keys.toSorted());
    for (const bridge of fleet.bridges) await gaugeReaches(bridge, "parked_calls", 0);
  });

  for (const server of ["legacy", "modern"]) {
    test(`first calls that race on all replicas open one session of a ${server} server`, async () => {
      for (const person of ["racer-1", "racer-2", "racer-3"]) {
        const clients = fleet.clients(server, as(person));
        const calls = [...clients, ...clients].map((client) => client.callTool("write", { key: person }));
        const reports = (await Promise.all(calls)).map(reportOf);
        assert.equal(new Set(reports.map(({ pid }) => pid)).size, 1);
        assert.deepEqual(reports.map(({ count }) => count).sort(), [1, 2, 3, 4, 5, 6]);
      }
    });

    test(`a listen, progress and a cancellation cross the relay to a ${server} server`, async () => {
      const [owner, second, third] = fleet.clients(server, as("listener"));
      const key = `relayed-${server}`;
      await owner.callTool("write", { key: "claim" });
      const listen = await second.listen({ resourceSubscriptions: ["test://a"] }, { id: "mine" });
      const params = { name: "write", arguments: { key, update: "test://a", progress: 3, held: true } };
      const call = await third.open("tools/call", params, { meta: { progressToken: "token" } });
      for (const progress of [1, 2, 3]) {
        assert.deepEqual((await call.next()).params, { progressToken: "token", progress, message: key });
      }
      assert.deepEqual((await listen.next("notifications/resources/updated")).params, {
        uri: "test://a",
        _meta: { "io.modelcontextprotocol/subscriptionId": "mine" },
      });
      call.close();
      listen.close();
      assert.equal((await ledger.saw("cancelled", key)).replica, fleet.bridges[0].pid);
      for (const bridge of fleet.bridges) {
        await gaugeReaches(bridge, "listeners", 0);
        await gaugeReaches(bridge, "calls", 0);
      }
    });

    for (const [name, Transport, path] of [
      ["Streamable HTTP", StreamableHTTPClientTransport, "/mcp/"],
      ["HTTP+SSE", SSEClientTransport, "/sse/"],
    ]) {
      test(`the official legacy client reaches a ${server} server over ${name} through a round robin`, async (t) => {
        const balancer = await startRoundRobin(fleet.urls(server));
        const client = new Client({ name: "legacy", version: "1" }, { capabilities: ASKABLE });
        t.after(() => client.close().then(balancer.stop));
        client.setRequestHandler(ElicitRequestSchema, answerTo);
        const updated = new Promise((resolve) => {
          client.fallbackNotificationHandler = async ({ params }) => resolve(params.uri);
        });
        await client.connect(new Transport(new URL(balancer.url.replace("/mcp/", path))));
        await client.subscribeResource({ uri: "test://b" });
        const pids = new Set();
        for (const key of ["one", "two", "three", "four"]) {
          const args = { key, questions: 2, update: "test://b" };
          const { structuredContent } = await client.callTool({ name: "ask", arguments: args });
          assert.deepEqual(structuredContent.answers, answersFor(key, 2));
          pids.add(structuredContent.pid);
        }
        assert.equal(pids.size, 1);
        assert.equal(await updated, "test://b");
        assert.ok(balancer.served.every((count) => count >= 4));
      });
    }
  }

  test("retries that race on all replicas deliver one answer, and all get the same outcome", async () => {
    const clients = fleet.clients("legacy");
    for (let at = 0; at < 20; at++) {
      const key = `race-${at}`;
      const retry = await park(clients[at % 3], key, { ms: at % 2 });
      const [question] = Object.keys(retry.inputResponses);
      const exchanges = await Promise.all(
        [...clients, ...clients].map((client, text) => {
          const inputResponses = { [question]: { action: "accept", content: { text: String(text) } } };
          return client.request("tools/call", { ...retry, inputResponses });
        }),
      );
      exchanges.push(await clients[2].request("tools/call", retry));
      for (const exchange of exchanges) assert.deepEqual(reportOf(exchange), reportOf(exchanges[0]));
      assert.equal(ledger.entries("effect", key).length, 1);
    }
  });

  test("a retry with other arguments is refused on any replica, and leaves the call parked", async () => {
    const clients = fleet.clients("legacy");
    const retry = await park(clients[0], "bound");
    for (const client of clients) {
      const { error } = await client.request("tools/call", { ...retry, arguments: { key: "other" } });
      assert.equal(error.code, -32602);
    }
    assert.deepEqual(reportOf(await clients[1].request("tools/call", retry)).answers, ["bound 1!"]);
  });

  test("a task is read, answered, followed and cancelled from other replicas", async () => {
    const [first, second, third] = fleet.clients("tasks", { capabilities: WITH_TASKS });
    const { taskId } = (await first.callTool("write", { key: "job", held: true })).result;
    const { taskId: doomed } = (await second.callTool("write", { key: "doomed", held: true })).result;
    const listen = await third.listen({ taskIds: [taskId, "nobody's"], resourceSubscriptions: ["test://c"] });
    assert.deepEqual(listen.acknowledged.params.notifications, {
      resourceSubscriptions: ["test://c"],
      taskIds: [taskId],
    });
    assert.equal((await second.request("tasks/get", { taskId })).result.status, "working");
    ledger.release("job");
    assert.equal((await listen.next("notifications/tasks")).params.status, "completed");
    assert.equal(reportOf((await third.request("tasks/get", { taskId })).result).key, "job");
    listen.close();

    await ledger.saw("began", "doomed");
    await third.request("tasks/cancel", { taskId: doomed });
    await ledger.saw("cancelled", "doomed");
    assert.equal((await second.request("tasks/get", { taskId: doomed })).result.status, "cancelled");

    const asking = await first.callTool("ask", { key: "asks", questions: 1, thinkMs: 200 });
    const asks = { taskId: asking.result.taskId };
    const reaches = (client, status) =>
      eventually(async () => {
        const { result } = await client.request("tasks/get", asks);
        assert.equal(result.status, status);
        return result;
      });
    const [[key, question]] = Object.entries((await reaches(second, "input_required")).inputRequests);
    const inputResponses = { [key]: answerTo(question) };
    await third.request("tasks/update", { ...asks, inputResponses });
    assert.deepEqual(reportOf(await reaches(second, "completed")).answers, ["asks 1!"]);
  });

  test("one listen follows tasks that live on two other replicas", async () => {
    const keys = ["left", "right"];
    const taskIds = [];
    for (const [at, key] of keys.entries()) {
      // Each set of capabilities has a session, and so a home, of its own.
      const capabilities = { ...WITH_TASKS, ...(at && { sampling: undefined }) };
      const client = clientOf(fleet.bridges[at], "tasks", { ...as("spread"), capabilities });
      taskIds.push((await client.callTool("write", { key, held: true })).result.taskId);
      assert.equal((await ledger.saw("began", key)).replica, fleet.bridges[at].pid);
    }
    const client = clientOf(fleet.bridges[2], "tasks", { ...as("spread"), capabilities: WITH_TASKS });
    const listen = await client.listen({ taskIds });
    assert.deepEqual(listen.acknowledged.params.notifications.taskIds.toSorted(), taskIds.toSorted());
    for (const key of keys) {
      ledger.release(key);
      assert.equal(reportOf((await listen.next("notifications/tasks")).params).key, key);
    }
    listen.close();
    for (const bridge of fleet.bridges) await gaugeReaches(bridge, "listeners", 0, "tasks");
  });

  test("a modern server's state and tasks find its process from any replica", async () => {
    const [first, second, third] = fleet.clients("modern", { capabilities: WITH_TASKS });
    const retry = await park(first, "state");
    assert.deepEqual(reportOf(await second.request("tools/call", retry)).answers, ["state 1!"]);
    const { taskId } = (await second.callTool("write", { key: "theirs", task: true })).result;
    assert.equal(reportOf((await third.request("tasks/get", { taskId })).result).key, "theirs");
  });

  test("a legacy session is cancelled in, resumed and ended through other replicas", async () => {
    const [home, second, third] = fleet.urls("legacy");
    const session = await legacySession("streamable", home);
    const doomed = session.callTool("write", { key: "unwanted", held: true }, { url: second });
    await ledger.saw("began", "unwanted");
    await session.send({ method: "notifications/cancelled", params: { requestId: doomed.id } }, {}, third);
    await ledger.saw("cancelled", "unwanted");

    const params = { name: "write", arguments: { key: "resumed", held: true } };
    const body = JSON.stringify({ jsonrpc: "2.0", id: "resumed", method: "tools/call", params });
    let lastEventId = "";
    for await (const chunk of await session.http("POST", body, {}, second)) {
      lastEventId = /^id: (.+)$/m.exec(chunk)[1];
      break;
    }
    ledger.release("resumed");
    const rest = await session.http("GET", undefined, { "last-event-id": lastEventId }, third);
    assert.match((await rest.toArray()).join(""), /"key":"resumed"/);

    assert.equal((await session.http("DELETE", undefined, {}, third)).resume().statusCode, 200);
    for (const url of [home, second, third])
      assert.equal((await session.request("ping", {}, { url })).status, 404);
  });

  test("a single server runs once, for all callers, replicas and eras", async (t) => {
    const sessions = await Promise.all(
      fleet.urls("single").map((url) => legacySession("sse", url, as("old"))),
    );
    t.after(() => Promise.all(sessions.map((session) => session.close())));
    const clients = fleet.bridges.map((bridge, at) => clientOf(bridge, "single", as(`new-${at}`)));
    const calls = [...sessions, ...clients].map((client) => client.callTool("write", { key: "all" }));
    assert.deepEqual(
      (await Promise.all(calls)).map((call) => reportOf(call).count).sort(),
      [1, 2, 3, 4, 5, 6],
    );
    for (const session of sessions) {
      assert.deepEqual(reportOf(await session.callTool("ask", { key: "old", questions: 1 })).answers, [
        "old 1!",
      ]);
    }
    const retry = await park(clients[0], "new");
    const elsewhere = clientOf(fleet.bridges[1], "single", as("new-0"));
    assert.deepEqual(reportOf(await elsewhere.request("tools/call", retry)).answers, ["new 1!"]);
    assert.equal(solo.entries("start").length, 1);
  });

  test("the largest arguments and results cross the relay intact, and leave nothing in Redis", async () => {
    const [owner, other] = fleet.clients("legacy", as("large"));
    await owner.callTool("write", { key: "claim" });
    const bytes = 64 * MIB - 1000;
    const { result } = await other.callTool("write", {
      key: "large",
      bytes,
      padding: "x".repeat(8 * MIB - 1000),
    });
    assert.ok(result.content[0].text === "é".repeat(bytes / 2));
    const session = await legacySession("streamable", rotate(fleet.urls("legacy").slice(0, 2)), as("large"));
    const reply = await session.callTool(
      "write",
      { key: "large", bytes: 20 * MIB },
      { url: fleet.urls("legacy")[2] },
    );
    assert.ok(reply.result.content[0].text === "é".repeat(10 * MIB));
    await session.close();
    assert.deepEqual(await command(fleet.redis, "KEYS", "*:parcel:*"), []);
  });

  test("every key in Redis has the format's version and a TTL", async () => {
    const keys = await command(fleet.redis, "KEYS", "*");
    assert.ok(keys.length > 100);
    const stray = keys.filter(
      (key) => !/^mcp-bridge:v1:(pulse|grace|(record|lease|alive):[\w-]+)$/.test(key),
    );
    assert.deepEqual(stray, []);
    const [, total, expiring] = /keys=(\d+),expires=(\d+)/.exec(
      await command(fleet.redis, "INFO", "keyspace"),
    );
    assert.equal(expiring, total);
  });
});

describe("a Redis of a bridge's own", { timeout: 120_000 }, () => {
  const ledger = createLedger();
  let fleet: Fleet;

  before(async () => {
    const mcpServers = {
      legacy: ledger.server("legacy"),
      // Its settings are the same on every machine, and so are its keys.
      fixed: { command: "node", args: ["test/servers/ledger.mjs", "legacy"] },
    };
    fleet = await startFleet(1, { config: { mcpServers }, redis: { password: "p@ss word" } });
  });
  after(() => fleet.stop().then(ledger.remove));

  test("an owner's plain calls do not touch Redis", async () => {
    const [client] = fleet.clients("legacy");
    const session = await legacySession("streamable", fleet.urls("legacy")[0]);
    // The first takes a lease, or notes that the session now holds state.
    for (const each of [client, session]) await each.callTool("write", { key: "first" });
    const commands = await monitor(fleet.redis);
    for (let at = 0; at < 100; at++) {
      for (const each of [client, session]) reportOf(await each.callTool("write", { key: "plain" }));
    }
    const heartbeat = /:pulse|:grace|:alive:|"(PING|AUTH|CLIENT|HELLO)"/i;
    assert.deepEqual(
      (await commands()).filter((line) => !heartbeat.test(line)),
      [],
    );
  });

  test("another bridge on the same Redis shares nothing, though its server has the same name", async (t) => {
    const mcpServers = { legacy: ledger.server("legacy", { args: ["other"] }) };
    const other = await startBridge({ config: { redis: fleet.redis.url, mcpServers } });
    t.after(() => stopNow(other));
    const [ours, theirs] = [fleet.bridges[0], other].map((bridge) => clientOf(bridge, "legacy"));
    const retry = await park(ours, "ours");
    const session = await legacySession("streamable", fleet.urls("legacy")[0]);
    assert.deepEqual(reportOf(await theirs.callTool("write", { key: "theirs" })).words, ["other"]);
    assert.equal((await theirs.request("tools/call", retry)).error.code, -32602);
    assert.equal((await session.request("ping", {}, { url: `${other.url}/legacy` })).status, 404);
    assert.deepEqual(reportOf(await ours.request("tools/call", retry)).words, []);
    assert.equal((await scrape(other))("relays_total"), 0);
  });

  test("records in format v1 open", async () => {
    const [client] = fleet.clients("fixed", { capabilities: WITH_TASKS });
    const handle = "0123456789abcdef0123456789abcdef";
    const params = { name: "look", arguments: { key: "v1", questions: 1 }, requestState: handle };
    const replies = () =>
      Promise.all([client.request("tools/call", params), client.request("tasks/get", { taskId: handle })]);
    assert.deepEqual(
      (await replies()).map(({ error }) => error.code),
      [-32602, -32602],
    );

    const records = {
      "mcp-bridge:v1:record:4yxzAyZ3UTcD5hDcrIN6woGm8pw-xaTZQoPVtwWr1Ps":
        '{"owner":"a-dead-owner","binding":"C_tJ00ej7GFKFFVbPB3vFDgz76DFEY84_z90gcHpRfM","repeatable":true}',
      "mcp-bridge:v1:record:dA5h-xV6pfIeQEuraPf4rvtW1k5EYkwnjgY9q4ViZ0s":
        '{"owner":"a-dead-owner","binding":"Jb-OGiOT8RCNNwKbPfVZMjbHVXQuyTRlu6-pspC93PY","repeatable":false}',
    };
    await command(fleet.redis, "MSET", ...Object.entries(records).flat());
    const [call, task] = await replies();
    assert.equal(call.result?.resultType, "input_required", call.text);
    assert.equal(task.error.data.reason, "session_lost");
  });
});

test("replicas work together over rediss://", { timeout: 120_000 }, async (t) => {
  const ledger = createLedger();
  const redis = await startRedis({ tls: true, password: "secret" });
  t.after(() => redis.stop().then(ledger.remove));
  const config = { redis: redis.url, mcpServers: { legacy: ledger.server("legacy") } };
  const bridges = await Promise.all(
    [0, 1].map(() => startBridge({ config, env: { NODE_EXTRA_CA_CERTS: redis.certificate } })),
  );
  t.after(() => Promise.all(bridges.map(stopNow)));
  const [first, second] = bridges.map((bridge) => clientOf(bridge, "legacy"));
  const retry = await eventually(() => park(first, "tls"));
  assert.deepEqual(reportOf(await second.request("tools/call", retry)).answers, ["tls 1!"]);
});
