import assert from "node:assert/strict";
import { test } from "node:test";
import { BridgeError } from "../../../src/protocol/errors.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { KEY, ready, rig, TASKS, text } from "./rig.ts";

const echo = { "tools/call": () => text("hi") };

test("a call is stamped with what the client said in its handshake", async (t) => {
  const { request, sent, hello } = await ready(t, {
    server: echo,
    capabilities: { roots: { listChanged: true } },
  });
  assert.equal(hello.protocolVersion, "2025-11-25");
  assert.deepEqual(await request("tools/call", { name: "a", _meta: { traceparent: "x" } }), text("hi"));
  const [{ params, call }] = sent("tools/call");
  assert.deepEqual(params._meta, {
    traceparent: "x",
    [`${KEY}protocolVersion`]: "2026-07-28",
    [`${KEY}clientCapabilities`]: { extensions: { [TASKS]: {} }, roots: {} },
    [`${KEY}clientInfo`]: { name: "desk", version: "1" },
  });
  assert.deepEqual(
    [call.era, call.caller.name, call.profile.roots, call.profile.tasks],
    ["legacy", "ada", true, true],
  );
});

test("an unknown revision is answered with the latest", async (t) => {
  assert.equal((await ready(t, { revision: "2031-01-01" })).hello.protocolVersion, "2025-11-25");
});

test("only ping is served before initialize", async (t) => {
  const { request, calls } = rig(t);
  assert.deepEqual(await request("ping"), {});
  assert.equal((await request("tools/list")).error.code, -32600);
  assert.equal(calls.length, 0);
});

test("a failed handshake gives the cause", async (t) => {
  const discover = () => {
    throw new BridgeError("upstream_unavailable", "crm is down");
  };
  const { initialize } = rig(t, { server: { "server/discover": discover } });
  assert.equal((await initialize()).error.message, "crm is down");
});

test("a client gets every log message until it sets a level", async (t) => {
  const { request, sent } = await ready(t, { server: echo, offers: { logging: {} } });
  await request("tools/call");
  assert.equal((await request("logging/setLevel", { level: "loud" })).error.code, -32602);
  assert.deepEqual(await request("logging/setLevel", { level: "error" }), {});
  await request("tools/call");
  const levels = sent("tools/call").map(({ params }) => params._meta[`${KEY}logLevel`]);
  assert.deepEqual(levels, ["debug", "error"]);
  assert.equal(sent("logging/setLevel").length, 0);
});

test("progress and log messages go to the stream of their own call", async (t) => {
  const { request, sent, notes } = await ready(t);
  const [first, second] = [request("tools/call"), request("tools/call")];
  sent("tools/call")[1].emit("notifications/progress", { progressToken: "p", progress: 0 });
  sent("tools/call")[0].emit("notifications/message", { level: "info", data: 1 });
  assert.deepEqual(notes, [
    { method: "notifications/progress", params: { progressToken: "p", progress: 0 }, related: second.id },
    { method: "notifications/message", params: { level: "info", data: 1 }, related: first.id },
  ]);
});

test("unknown methods and fields pass through with their bytes", async (t) => {
  const result = Fields.parse('{"z":1.10,"resultType":"complete","a":9007199254740993}');
  const { request, sent } = await ready(t, { server: { "acme/frob": () => result } });
  const frob = request("acme/frob", Fields.parse('{"n":1.50}'));
  await frob;
  assert.equal(frob.bytes, '{"z":1.10,"a":9007199254740993}');
  assert.equal(sent("acme/frob")[0].call.params.get("n"), "1.50");
});

test("a client cannot reach the modern machinery", async (t) => {
  const { request, calls } = await ready(t, { server: echo, revision: "2025-06-18" });
  for (const method of ["server/discover", "subscriptions/listen", "tasks/get", "tasks/update"]) {
    assert.equal((await request(method, { taskId: "1" })).error.code, -32601, method);
  }
  const _meta = { [`${KEY}related-task`]: { taskId: "1" }, [`${KEY}logLevel`]: "debug" };
  const forged = { name: "a", inputResponses: {}, requestState: "s", task: {}, _meta };
  assert.deepEqual(await request("tools/call", forged), text("hi"));
  assert.equal(calls.length, 2);
  assert.deepEqual(Object.keys(calls[1].params), ["name", "_meta"]);
  for (const key of Object.keys(_meta)) assert.ok(!(key in calls[1].params._meta), key);
});

test("a call that outlasts callMs is aborted, with an error that says so", async (t) => {
  const { request, sent, pass } = await ready(t, { timeouts: { callMs: 5000 } });
  const call = request("tools/call");
  await pass(4999);
  assert.ok(!call.done);
  await pass(1);
  assert.equal((await call).error.data.reason, "timeout");
  assert.ok(sent("tools/call")[0].signal.aborted);
});

test("close aborts the calls in flight and refuses more", async (t) => {
  const { request, sent, session } = await ready(t);
  const call = request("tools/call");
  session.close();
  assert.ok(sent("tools/call")[0].signal.aborted);
  assert.equal((await call).error.data.reason, "session_lost");
  assert.equal((await request("tools/call")).error.data.reason, "session_lost");
  assert.equal(sent("tools/call").length, 1);
});

const inputSchema = { type: "object" };
const maybe = { name: "maybe", inputSchema, outputSchema: { type: ["object", "null"] } };
const plain = { name: "plain", inputSchema, outputSchema: { type: "object" } };
const structured = {
  "tools/call": () => ({ content: [], structuredContent: { a: 1 } }),
  "tools/list": ({ cursor }) => (cursor ? { tools: [maybe] } : { tools: [plain], nextCursor: "2" }),
};

test("an object is wrapped exactly if its tool's schema is, even before any tools/list", async (t) => {
  const { request, sent } = await ready(t, { server: structured });
  assert.deepEqual((await request("tools/call", { name: "maybe" })).structuredContent, { result: { a: 1 } });
  assert.deepEqual((await request("tools/call", { name: "plain" })).structuredContent, { a: 1 });
  assert.equal(sent("tools/list").length, 2);
});

test("results follow the list that the client read last", async (t) => {
  let tools = [maybe];
  const { request, sent } = await ready(t, { server: { ...structured, "tools/list": () => ({ tools }) } });
  await request("tools/list");
  tools = [{ ...plain, name: "maybe" }];
  assert.deepEqual((await request("tools/call", { name: "maybe" })).structuredContent, { result: { a: 1 } });
  await request("tools/list");
  assert.deepEqual((await request("tools/call", { name: "maybe" })).structuredContent, { a: 1 });
  assert.equal(sent("tools/list").length, 2);
});

test("a list whose cursor never ends does not hold up a result", async (t) => {
  const server = { ...structured, "tools/list": () => ({ tools: [], nextCursor: "more" }) };
  const { request, sent } = await ready(t, { server });
  await request("tools/call", { name: "plain" });
  assert.deepEqual((await request("tools/call", { name: "plain" })).structuredContent, { a: 1 });
  assert.equal(sent("tools/list").length, 2);
});
