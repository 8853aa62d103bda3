// What version 1 of each stored format holds must open for good. The fixtures are copies of what a bridge wrote.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { after, before, describe, test } from "node:test";
import { recordKey } from "../../../src/cluster/redis/keys.ts";
import { callerNamed } from "../../../src/protocol/call.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { callerBinding } from "../../../src/upstream/handles.ts";
import { WebhookOwnership } from "../../../src/upstream/modern/webhook-ownership.ts";
import { Outcomes } from "../../../src/upstream/outcomes.ts";
import { command } from "../../cluster/rig.ts";
import { startBridge } from "../../support/bridge.ts";
import { type Fleet, startFleet, stopNow } from "../../support/fleet.ts";
import { createLedger, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { sendHttp } from "../../support/session-client.ts";
import { newStateHome } from "../../support/state-directory.ts";

const V1 = JSON.parse(readFileSync(new URL("fixtures/v1.json", import.meta.url), "utf8"));

/** A server's context, with the fixture's records as its store. */
const context = {
  identity: V1.identity,
  cluster: { records: { get: async (key: string) => V1.redis[recordKey(key)] } },
};

async function callIn(session: string, url: string, name: string) {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name } });
  const headers = { "mcp-session-id": session, accept: "application/json" };
  return json(await sendHttp(url, { method: "POST", headers }, body));
}

describe("stored formats of version 1", { timeout: 120_000 }, () => {
  const ledger = createLedger();
  const heard = [];
  const remote = createServer(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, method, params } = await json(request);
    const { "mcp-session-id": session, cookie } = request.headers;
    if (session) heard.push([method, params?.level ?? params?.uri, session, cookie]);
    const result = method === "initialize" ? { protocolVersion: "2025-11-25", capabilities: {} } : {};
    response
      .writeHead(200, { "content-type": "application/json" })
      .end(JSON.stringify({ jsonrpc: "2.0", id, result }));
  });
  let fleet: Fleet;

  before(async () => {
    await once(remote.listen(0, "127.0.0.1").unref(), "listening");
    const url = `http://127.0.0.1:${remote.address().port}/mcp`;
    const mcpServers = {
      local: ledger.server("legacy", { replicaGroup: "fixture" }),
      remote: { url, era: "legacy", replicaGroup: "fixture" },
    };
    fleet = await startFleet(1, { config: { mcpServers, credentialsKey: "fixture" } });
    await command(fleet.redis, "MSET", ...Object.entries(V1.redis).flat());
  });
  after(() =>
    fleet
      .stop()
      .then(ledger.remove)
      .then(() => remote.close()),
  );

  test("a client's session in Redis opens, and so does its session on a remote server", async () => {
    assert.deepEqual((await callIn(V1.sessionInRedis, fleet.urls("remote")[0], "count")).result, {});
    assert.deepEqual(heard, [
      ["logging/setLevel", "error", ...V1.remoteSession],
      ["resources/subscribe", "test://a", ...V1.remoteSession],
      ["tools/call", undefined, ...V1.remoteSession],
    ]);
  });

  test("a client's session on a merged endpoint opens from the state directory", async (t) => {
    const home = newStateHome();
    const folder = join(home, "mcp-bridge", "sessions");
    const { name, content } = V1.file;
    const fresh = {
      ...content,
      savedAt: Date.now(),
      value: { ...content.value, expiresAt: Date.now() + 600_000 },
    };
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, name), JSON.stringify(fresh));
    const config = { merge: true, mcpServers: { a: ledger.server("legacy"), b: ledger.server("legacy") } };
    const bridge = await startBridge({ config, env: { XDG_STATE_HOME: home } });
    t.after(() => stopNow(bridge));
    assert.equal((await callIn(V1.sessionInFile, bridge.url, "a__write")).error.data.reason, "state_lost");
  });

  test("a finished task's result and a retry's outcome open", async () => {
    const [client] = fleet.clients("local", { capabilities: WITH_TASKS });
    assert.equal(
      reportOf((await client.request("tasks/get", { taskId: V1.finishedTask })).result).key,
      "done",
    );
    assert.deepEqual(reportOf(await client.request("tools/call", V1.retry)).answers, ["asked 1!"]);
  });

  test("a running task's record opens, for its caller alone", async () => {
    const find = (caller: string) =>
      new Outcomes(context, "taskId").find(V1.runningTask, callerBinding(caller));
    const { kind, taskId, session, createdAt, ttlMs } = await find("local");
    assert.deepEqual([kind, taskId, session.length, ttlMs], ["running", "task-0", 32, 600_000]);
    assert.ok(Date.parse(createdAt) > 0);
    assert.equal(await find("another"), undefined);
  });

  test("a webhook owner's record opens", async () => {
    const params = Fields.of({ name: "changed", delivery: { url: "https://example.com/hook" } });
    const refusal = { error: Fields.of({ code: -32602, message: "From the server" }) };
    const unsubscribe = (caller: string) =>
      new WebhookOwnership(context).guard(
        { method: "events/unsubscribe", params, caller: callerNamed(caller) },
        async () => refusal,
      );
    assert.equal(await unsubscribe("alice"), refusal);
    await assert.rejects(unsubscribe("bob"), /Another caller has subscribed/);
  });
});
