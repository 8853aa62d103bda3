// One bridge with no Redis, which is stopped and started again.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { startBridge } from "../../support/bridge.ts";
import { bearer, stopNow } from "../../support/fleet.ts";
import { createLedger, reportOf } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { freePort } from "../../support/redis.ts";
import { newStateHome } from "../../support/state-directory.ts";

async function restartable(t, more = {}, firstArgs: string[] = []) {
  const ledger = createLedger();
  const home = newStateHome();
  const mcpServers = { legacy: ledger.server("legacy"), modern: ledger.server("modern") };
  const config = { mcpServers, merge: true, ...more };
  async function start(args: string[] = [], changes = {}) {
    const started = await startBridge({
      config: { ...config, ...changes },
      args,
      env: { XDG_STATE_HOME: home },
    });
    t.after(() => stopNow(started));
    return started;
  }
  let bridge = await start(firstArgs);
  const { url } = bridge;
  t.after(ledger.remove);
  async function restart(signal: NodeJS.Signals, changes = {}) {
    bridge.kill(signal);
    await bridge.exited;
    bridge = await start(["--listen", url], changes);
  }
  return { url, home, ledger, start, restart };
}

async function officialClient(t, url: string) {
  const client = new Client({ name: "v1", version: "1" });
  const heard: string[] = [];
  client.fallbackNotificationHandler = async ({ method, params }) => void heard.push(params?.uri ?? method);
  // Its default gives the stream up after 2.5 s, which a loaded machine may need for a start.
  const reconnectionOptions = {
    initialReconnectionDelay: 100,
    maxReconnectionDelay: 100,
    reconnectionDelayGrowFactor: 1,
    maxRetries: 600,
  };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { reconnectionOptions }));
  t.after(() => {
    // A reconnection that is under way goes on after `close`, and would keep this process alive for minutes.
    reconnectionOptions.maxRetries = 0;
    return client.close();
  });
  const call = async (name: string, args: object) =>
    (await client.callTool({ name, arguments: args })).structuredContent;
  return { client, heard, call };
}

const STATE_LOST = { data: { reason: "state_lost", retryable: false }, message: /by its own restart/ };

describe("a restart with no Redis", { concurrency: 2, timeout: 180_000 }, () => {
  for (const signal of ["SIGTERM", "SIGKILL"] as const) {
    test(`the official v1 client goes on after ${signal}, and is told once of what it lost`, async (t) => {
      const { url, ledger, restart } = await restartable(t);
      const [legacy, modern, merged, unused] = await Promise.all(
        ["/legacy", "/modern", "", "/legacy"].map((path) => officialClient(t, url + path)),
      );
      for (const { client } of [legacy, modern]) await client.subscribeResource({ uri: "test://a" });
      await merged.call("legacy__write", { key: "before" });
      await modern.call("write", { key: "before" });
      await legacy.call("write", { key: "before" });

      await restart(signal);
      await assert.rejects(legacy.call("write", { key: "refused" }), STATE_LOST);
      assert.equal((await merged.call("modern__write", { key: "after" })).key, "after");
      await assert.rejects(merged.call("legacy__write", { key: "refused" }), STATE_LOST);
      assert.equal((await merged.call("legacy__write", { key: "after" })).count, 1);
      assert.equal((await unused.call("write", { key: "after" })).count, 1);
      for (const { call, heard } of [legacy, modern]) {
        await call("write", { key: "after", update: "test://a" });
        await eventually(() => assert.ok(heard.includes("test://a")));
      }
      await eventually(() => assert.ok(merged.heard.includes("notifications/tools/list_changed")));
      assert.deepEqual(ledger.entries("began", "refused"), []);
    });
  }

  test("a modern caller is told once that its state is lost, and one who had none is not", async (t) => {
    const listen = `http://127.0.0.1:${await freePort()}/mcp`;
    const auth = { callerHeader: "x-person", anonymous: true };
    const { url, home, start, restart } = await restartable(t, { auth }, ["--listen", listen]);
    const clientOf = (person, path, base = url) =>
      modernClient(base + path, { headers: { "x-person": person } });
    const lossOf = async (person, path = "/legacy", base = url) => {
      const { result } = await clientOf(person, path, base).callTool("write", { key: person });
      return result._meta?.["mcp-bridge/stateLost"];
    };
    assert.deepEqual([await lossOf("ann"), await lossOf("ann", "/modern")], [undefined, undefined]);
    await clientOf("bob", "/legacy").request("tools/list");
    await eventually(() =>
      assert.match(readdirSync(join(home, "mcp-bridge", "callers")).join(), /^\w+\.json$/),
    );

    const neighbour = await start(["--listen", `http://127.0.0.1:${await freePort()}/mcp`]);
    assert.equal(await lossOf("ann", "/legacy", neighbour.url), undefined);
    await restart("SIGKILL");
    assert.deepEqual([await lossOf("ann"), await lossOf("ann")], ["restarted", undefined]);
    assert.deepEqual([await lossOf("bob"), await lossOf("ann", "/modern")], [undefined, undefined]);
  });

  test("a call that was in flight on a killed bridge fails as soon as its client resumes the stream", async (t) => {
    const { url, ledger, restart } = await restartable(t);
    const { client } = await officialClient(t, `${url}/legacy`);
    const steps: unknown[] = [];
    const params = { name: "write", arguments: { key: "cut", held: true, progress: 1 } };
    const call = client.callTool(params, undefined, { onprogress: (step) => steps.push(step) });
    const failure = assert.rejects(call, { data: { reason: "outcome_unknown", retryable: false } });
    await eventually(() => assert.equal(steps.length, 1));
    await restart("SIGKILL");
    await failure;
    assert.equal(ledger.entries("began", "cut").length, 1);
  });

  test("a session stays its caller's, a deleted one stays ended, and the files give nothing away", async (t) => {
    const tokens = { alice: "alice-0123456789abcdef", bob: "bob-0123456789abcdef" };
    const { url, home, ledger, restart } = await restartable(t, { auth: { tokens } });
    const open = () => legacySession("streamable", `${url}/legacy`, bearer(tokens.alice));
    const [kept, deleted] = [await open(), await open()];
    await kept.request("resources/subscribe", { uri: "test://private" });
    await deleted.http("DELETE");

    await restart("SIGTERM", { mcpServers: { legacy: ledger.server("legacy", { args: ["changed"] }) } });
    assert.equal((await kept.request("ping", {}, bearer(tokens.bob))).status, 404);
    assert.equal((await deleted.request("ping")).status, 404);
    assert.deepEqual(reportOf(await kept.callTool("write", { key: "after" })).words, ["changed"]);

    const folder = join(home, "mcp-bridge", "sessions");
    const files = readdirSync(folder).filter((name) => name.endsWith(".json"));
    assert.equal(files.length, 1);
    const stored = files[0] + readFileSync(join(folder, files[0]), "utf8");
    for (const secret of [kept.id, "alice", "test://private"]) assert.ok(!stored.includes(secret), secret);
  });

  test("the client of a remote server that opens no session has lost nothing, and is not refused", async (t) => {
    const remote = createServer(async (request, response) => {
      const server = new McpServer({ name: "stateless", version: "1" });
      server.registerTool("hello", {}, () => ({ content: [], structuredContent: { said: "hello" } }));
      const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
      await server.connect(transport);
      await transport.handleRequest(request, response);
    });
    await once(remote.listen(0, "127.0.0.1").unref(), "listening");
    t.after(() => remote.close().closeAllConnections());
    const mcpServers = { remote: { url: `http://127.0.0.1:${remote.address().port}/mcp` } };
    const { url, restart } = await restartable(t, { mcpServers });
    const { call } = await officialClient(t, `${url}/remote`);
    await call("hello", {});
    await restart("SIGKILL");
    assert.deepEqual(await call("hello", {}), { said: "hello" });
  });

  test("a session that has expired stays ended", async (t) => {
    const { url, restart } = await restartable(t, { timeouts: { idleMs: 500 } });
    const session = await legacySession("streamable", `${url}/legacy`);
    await restart("SIGKILL");
    await sleep(500);
    assert.equal((await session.request("ping")).status, 404);
  });

  test("a second bridge on the machine leaves a live bridge's sessions alone", async (t) => {
    const { url, start } = await restartable(t);
    const session = await legacySession("streamable", `${url}/legacy`);
    await session.callTool("write", { key: "first" });
    const second = await start();
    assert.equal((await session.request("ping", {}, { url: `${second.url}/legacy` })).status, 404);
    assert.equal(reportOf(await session.callTool("write", { key: "second" })).count, 2);
  });
});
