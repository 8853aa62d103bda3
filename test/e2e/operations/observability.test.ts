import assert from "node:assert/strict";
import { once } from "node:events";
import { rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { bridgeFor, get, holdPort, launch, ledgerFor, MISSING, mirror, scratch } from "../../cli/rig.ts";
import { MAIN } from "../../support/bridge.ts";
import { samplesOf } from "../../support/fleet.ts";
import { park, reportOf } from "../../support/ledger.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { ASKABLE } from "../../support/questions.ts";

const ADMIN = "http://127.0.0.1:0";
const TRACE = "0af7651916cd43dd8448eb211c80319c";
const PARENT = "00f067aa0ba902b7";
const CONTEXT = { traceparent: `00-${TRACE}-${PARENT}-01`, tracestate: "a=1" };

const adminOf = async (bridge) => (await bridge.waitForLog(({ msg }) => msg === "listening")).admin;
const statusOf = async (url, path) => (await get(url, path)).status;

async function legacyClient(t, url) {
  const client = new Client({ name: "legacy", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  t.after(() => client.close());
  return client;
}

test("adminListen takes health and metrics off the main port, and serves no MCP", async (t) => {
  const config = { adminListen: ADMIN, auth: { tokens: { ci: "secret" } }, mcpServers: { a: mirror() } };
  const bridge = await bridgeFor(t, { config });
  const admin = await adminOf(bridge);
  for (const path of ["/healthz", "/readyz", "/readyz/a", "/metrics"]) {
    await eventually(async () => assert.equal(await statusOf(admin, path), 200));
    assert.equal(await statusOf(bridge.url, path), 404);
  }
  const headers = { authorization: "Bearer secret" };
  assert.equal((await modernClient(`${admin}/mcp`, { headers }).callTool("mirror")).status, 404);
  assert.equal(await statusOf(admin, "/readyz/b"), 404);
});

test("a bridge on stdio has health checks on adminListen", async (t) => {
  const { command, args } = mirror();
  const bridge = launch(t, process.execPath, [
    MAIN,
    "--listen",
    "stdio",
    "--admin-listen",
    ADMIN,
    "--",
    command,
    ...args,
  ]);
  const { admin } = await bridge.listening();
  await eventually(async () => assert.equal(await statusOf(admin, "/readyz/default"), 200));
  bridge.child.stdin.end();
  assert.equal(await bridge.exited, 0);
});

test("the bridge is ready whatever Redis or one server does, and a server once it has come up", async (t) => {
  const lock = join(scratch(t), "lock");
  writeFileSync(lock, "");
  const closed = await holdPort();
  await closed.release();
  const mcpServers = { missing: MISSING, late: mirror(`lock=${lock}`) };
  const { url } = await bridgeFor(t, { config: { redis: `redis://127.0.0.1:${closed.port}`, mcpServers } });
  assert.deepEqual([await statusOf(url, "/healthz"), await statusOf(url, "/readyz")], [200, 200]);
  const missing = await get(url, "/readyz/missing");
  assert.equal(missing.status, 503);
  assert.match(missing.text, /was not found/);
  assert.equal(await statusOf(url, "/readyz/late"), 503);
  rmSync(lock);
  await eventually(async () => assert.equal(await statusOf(url, "/readyz/late"), 200));
});

test("during the drain the bridge is alive but not ready", async (t) => {
  const ledger = ledgerFor(t);
  const bridge = await bridgeFor(t, {
    config: { adminListen: ADMIN, mcpServers: { a: ledger.server("legacy") } },
  });
  const admin = await adminOf(bridge);
  const running = modernClient(bridge.url).callTool("write", { key: "k", held: true });
  await ledger.saw("began", "k");
  bridge.kill();
  await bridge.waitForLog(({ msg }) => msg === "draining");
  const statuses = await Promise.all(
    ["/healthz", "/readyz", "/readyz/a"].map((path) => statusOf(admin, path)),
  );
  assert.deepEqual(statuses, [200, 503, 503]);
  const { status, headers, error } = await modernClient(bridge.url).callTool("look");
  assert.deepEqual(
    [status, headers["retry-after"], error.data],
    [503, "1", { reason: "draining", retryable: true }],
  );
  ledger.release("k");
  reportOf(await running);
});

test("metrics count requests by era and outcome, and what is held", async (t) => {
  const bridge = await bridgeFor(t, { config: { mcpServers: { a: ledgerFor(t).server("legacy") } } });
  const client = modernClient(bridge.url, { capabilities: ASKABLE });
  await client.callTool("write", { crash: true });
  await client.callTool("look");
  await client.request("made/up-1");
  await client.request("made/up-2");
  await park(client, "k");
  await (await legacyClient(t, bridge.url)).callTool({ name: "look", arguments: {} });

  const metrics = await samplesOf(bridge);
  const requests = (method, era, outcome) =>
    `requests_total{server="a",method="${method}",era="${era}",outcome="${outcome}"}`;
  const expected = {
    [requests("tools/call", "modern", "failed")]: 1,
    [requests("tools/call", "modern", "ok")]: 1,
    [requests("tools/call", "modern", "input_required")]: 1,
    [requests("other", "modern", "error")]: 2,
    [requests("tools/call", "legacy", "ok")]: 1,
    'request_duration_seconds_count{server="a",method="tools/call"}': 4,
    'questions_total{server="a",attribution="known"}': 1,
    'restarts_total{server="a"}': 1,
    'parked_calls{server="a"}': 1,
    'sessions{server="a"}': 2,
    'calls{server="a"}': 0,
    client_sessions: 1,
  };
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((key) => [key, metrics[key]])), expected);
  assert.doesNotMatch(Object.keys(metrics).join(), /made/);
});

test("the trace context crosses from clients of both eras, and only the allowed baggage", async (t) => {
  const _meta = { ...CONTEXT, baggage: "user=ada,team=blue" };
  for (const [baggage, crossed] of [
    [[], CONTEXT],
    [["team"], { ...CONTEXT, baggage: "team=blue" }],
  ]) {
    const { url } = await bridgeFor(t, { config: { baggage, mcpServers: { a: mirror() } } });
    const params = { name: "mirror", arguments: {}, _meta };
    assert.deepEqual(reportOf(await modernClient(url).request("tools/call", params))._meta, crossed);
    assert.deepEqual((await (await legacyClient(t, url)).callTool(params)).structuredContent._meta, crossed);
  }
});

test("a span reaches the collector by the stop, between the client's and the server's, and no payload does", async (t) => {
  const posts = [];
  const collector = createServer(async (request, response) => {
    posts.push({ path: request.url, body: await json(request) });
    response.end("{}");
  });
  await once(collector.listen(0, "127.0.0.1"), "listening");
  t.after(() => collector.close());
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${collector.address().port}`,
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
  };
  const bridge = await bridgeFor(t, { config: { logLevel: "trace", mcpServers: { a: mirror() } }, env });
  const { _meta } = reportOf(
    await modernClient(bridge.url).callTool("mirror", { text: "PAYLOAD" }, { meta: CONTEXT }),
  );
  await bridge.stop();

  const [span] = posts[0].body.resourceSpans[0].scopeSpans[0].spans;
  assert.deepEqual(
    [posts[0].path, span.name, span.traceId, span.parentSpanId],
    ["/v1/traces", "tools/call mirror", TRACE, PARENT],
  );
  assert.deepEqual(_meta, { ...CONTEXT, traceparent: `00-${TRACE}-${span.spanId}-01` });
  assert.ok(bridge.logs.some(({ msg }) => msg === "request"));
  assert.doesNotMatch(JSON.stringify([posts, bridge.logs]), /PAYLOAD/);
});
