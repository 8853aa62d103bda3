// Rules, the rate limit and reloads, as clients meet them. access-paths.test.ts has the rules on every path.

import assert from "node:assert/strict";
import { test } from "node:test";
import { createBridge } from "../../../src/index.ts";
import { configFile, runBridge } from "../../cli/rig.ts";
import { serveOnHttp } from "../../servers/puppet/http.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { startAuthorizationServer } from "../../support/authorization-server.ts";
import { bearer, startFleet } from "../../support/fleet.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { ALL_CAPABILITIES, modernClient } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";
import { exchange, openSession } from "../../support/session-client.ts";
import { taskOf, WITH_TASKS } from "../../support/task-client.ts";
import "../../support/state-directory.ts";

const TOOLS = [{ name: "where", annotations: { readOnlyHint: true } }, { name: "ask" }];
const TOOLS_CHANGED = "notifications/tools/list_changed";
const auth = { tokens: { ann: "ann", bob: "bob" } };
const all = (caller) => ({ callers: [caller], servers: ["*"] });
const namesIn = ({ result }) => result.tools.map(({ name }) => name);

/** Servers `a` and `b`, which the endpoint `both` merges. */
async function bridgeWith(t, keys, serve = serveOnHttp, ofA = {}) {
  const [a, b] = [0, 1].map(() => new Puppet({ tools: structuredClone(TOOLS) }));
  const remotes = [await serve(a), await serve(b)];
  const base = {
    listen: "http://127.0.0.1:0/mcp",
    timeouts: { drainMs: 0 },
    auth,
    merged: { both: { servers: ["*"] } },
    mcpServers: { a: { ...remotes[0].settings, ...ofA }, b: remotes[1].settings, ...keys.mcpServers },
  };
  const logs = [];
  const settings = (own) => ({ ...base, ...own, mcpServers: base.mcpServers });
  const bridge = await createBridge(settings(keys), {
    log: { write: (line) => logs.push(JSON.parse(line)) },
  });
  t.after(async () => {
    await bridge.close();
    for (const remote of remotes) await remote.stop();
  });
  const url = (name) => `${bridge.url}/${name}`;
  const as = (caller, name = "a") =>
    modernClient(url(name), { capabilities: ALL_CAPABILITIES, ...bearer(caller) });
  return { a, b, logs, url, as, reload: (own) => bridge.reload(settings(own)) };
}

test("a server that a caller may not use is like an unknown one, and starts no process", async (t) => {
  const { b, url, as } = await bridgeWith(t, { access: [{ servers: ["a"] }] }, serveOnStdio);
  for (const headers of [{}, bearer("ann").headers]) {
    for (const transport of ["streamable", "sse"]) {
      const greet = async (name) => (await legacySession(transport, url(name), { headers })).greeting;
      const hidden = await greet("b");
      assert.deepEqual(hidden, await greet("c"));
      assert.equal(hidden.status, headers.authorization ? 404 : 401);
    }
  }
  const upgrade = { ...bearer("ann").headers, connection: "upgrade", upgrade: "websocket" };
  assert.equal((await exchange(url("b"), "GET", upgrade)).status, 404);
  assert.deepEqual(namesIn(await as("ann", "both").request("tools/list")), ["a__where", "a__ask"]);
  assert.equal((await as("ann", "both").callTool("b__where")).error.message, "Unknown tool: b__where");
  assert.equal(b.started.entries.length, 0);
});

test("metrics are for admins, and a server's health is for those to whom it exists", async (t) => {
  const keys = { auth: { ...auth, admins: ["bob"] }, access: [{ servers: ["a"] }] };
  const { b, url, reload } = await bridgeWith(t, keys, serveOnStdio);
  const statuses = (path, ...callers) =>
    Promise.all(
      callers.map(async (name) => (await fetch(new URL(path, url("")), name && bearer(name))).status),
    );
  assert.deepEqual(await statuses("/metrics", undefined, "ann", "bob"), [401, 403, 200]);
  for (const path of ["/healthz", "/readyz"]) assert.deepEqual(await statuses(path, undefined), [200]);
  for (const path of ["/readyz/b", "/readyz/c"])
    assert.deepEqual(await statuses(path, undefined, "ann"), [401, 404]);
  reload({ access: undefined });
  assert.deepEqual(await statuses("/readyz/b", undefined), [401]);
  assert.equal(b.started.entries.length, 0);
  reload(keys);
  await until(async () => (await statuses("/readyz/a", "ann"))[0] === 200);
  await until(async () => (await statuses("/readyz/b", "bob"))[0] === 200);
});

test("a sidecar's probe needs no token, and is not told why the server is down", async (t) => {
  const mcpServers = { app: { command: "no-such-program" } };
  const bridge = await createBridge({
    listen: "http://127.0.0.1:0/mcp",
    logLevel: "silent",
    auth,
    mcpServers,
  });
  t.after(bridge.close);
  const ask = (init?) => fetch(new URL("/readyz/app", bridge.url), init);
  const probe = await ask();
  assert.deepEqual([probe.status, await probe.text()], [503, "not ready\n"]);
  await until(async () => /no-such-program/.test(await (await ask(bearer("ann"))).text()));
});

test("a second name in another case cannot get a call past a rule", async (t) => {
  const { as } = await bridgeWith(t, { access: [{ servers: ["a"], tools: ["where"] }] });
  assert.match(
    (await as("ann").request("tools/call", { name: "where", Name: "ask" })).error.message,
    /repeated/,
  );
});

test("readOnly follows the server's list as it is now, whatever a merged endpoint has listed", async (t) => {
  const { a, url } = await bridgeWith(t, { access: [{ servers: ["*"], readOnly: true }] });
  const session = await openSession(url("both"), bearer("ann"));
  assert.deepEqual(namesIn(await session.request("tools/list")), ["a__where", "b__where"]);
  assert.ok((await session.callTool("a__where")).result);
  a.script.tools[0].annotations.readOnlyHint = false;
  assert.match((await session.callTool("a__where")).error.message, /Unknown tool/);
  assert.equal(a.seen("where").length, 1);
});

test("connect is listed for every caller who may use the server, and nobody else gets a link", async (t) => {
  const crm = { url: "http://127.0.0.1:1/mcp", oauth: { identity: "caller" }, tools: { allow: ["x"] } };
  const access = [{ callers: ["ann"], servers: ["crm"], tools: ["x"], readOnly: true }, { servers: ["a"] }];
  const { as } = await bridgeWith(t, { access, publicUrl: "http://127.0.0.1:1", mcpServers: { crm } });
  assert.deepEqual(namesIn(await as("ann", "crm").request("tools/list")), ["connect"]);
  assert.ok(namesIn(await as("ann", "both").request("tools/list")).includes("crm__connect"));
  assert.match((await as("ann", "both").callTool("crm__connect")).text, /\/oauth\//);
  assert.equal((await as("bob", "crm").callTool("connect")).status, 404);
  assert.match((await as("bob", "both").callTool("crm__connect")).error.message, /Unknown tool/);
});

test("a retry is checked against the rules as they are then", async (t) => {
  const { as, reload } = await bridgeWith(t, {});
  const { requestState, inputRequests } = (await as("ann").callTool("ask")).result;
  const inputResponses = { [Object.keys(inputRequests)[0]]: { action: "accept", content: { word: "yes" } } };
  const retry = () =>
    as("ann").request("tools/call", { name: "ask", arguments: {}, requestState, inputResponses });
  reload({ access: [{ servers: ["a"], tools: ["where"] }] });
  assert.equal((await retry()).error.message, "Unknown tool: ask");
  reload({});
  assert.equal((await retry()).result.content[0].text, "yes");
});

for (const [endpoint, prefix] of [
  ["a", ""],
  ["both", "a__"],
]) {
  test(`a reload cancels the tasks on /${endpoint} whose tool or server it withdraws, and no others`, async (t) => {
    const { a, url, reload } = await bridgeWith(t, {}, serveOnHttp, { taskAfterMs: 0 });
    a.script.tools.push({ name: "write" }, { name: "read", annotations: { readOnlyHint: true } });
    async function begin(caller, tool) {
      const client = modernClient(url(endpoint), { ...WITH_TASKS, ...bearer(caller) });
      return { ...taskOf(client, await client.callTool(prefix + tool)), held: await a.next(tool) };
    }
    const cancelled = ({ held }) =>
      a
        .seen("notifications/cancelled")
        .some(({ session, params }) => session === held.session && params.requestId === held.id);
    const [read, write, bobs] = [
      await begin("ann", "read"),
      await begin("ann", "write"),
      await begin("bob", "read"),
    ];
    reload({ access: [{ ...all("ann"), readOnly: true }] });
    await until(() => cancelled(write) && cancelled(bobs));
    await write.reach("cancelled");
    read.held.say("done");
    await read.reach("completed");
  });
}

test("a reload cancels a legacy client's task whose tool it withdraws", async (t) => {
  const { a, url, reload } = await bridgeWith(t, {});
  const session = await openSession(url("a"), bearer("ann"));
  const begun = session.request("tools/call", { name: "write", task: {} });
  const held = await a.next("write");
  reload({ access: [{ ...all("ann"), tools: ["where"] }] });
  held.reply({ task: { taskId: "t1", status: "working" } });
  assert.equal((await begun).result.task.taskId, "t1");
  assert.equal((await a.next("tasks/cancel")).params.taskId, "t1");
});

test("a call of a hidden tool on a merged endpoint does not start its server", async (t) => {
  const { a, b, url } = await bridgeWith(t, { access: [{ servers: ["*"], tools: ["where"] }] }, serveOnStdio);
  for (const { script } of [a, b]) script.capabilities = { tools: {} };
  // Once a list is remembered, a new session leaves its server asleep.
  const session = await until(async () => {
    const before = b.started.entries.length;
    const session = await openSession(url("both"), bearer("ann"));
    await session.request("tools/list");
    return b.started.entries.length === before && session;
  });
  const starts = b.started.entries.length;
  assert.match((await session.callTool("b__ask")).error.message, /Unknown tool/);
  assert.equal(b.started.entries.length, starts);
});

test("new rules are announced, end the subscriptions that they forbid, and end no session", async (t) => {
  const { a, url, as, reload } = await bridgeWith(t, { access: [all("ann"), all("bob")] });
  const session = await openSession(url("a"), bearer("ann"));
  const stream = await session.get();
  await session.request("resources/subscribe", { uri: "x:1" });
  const before = (await session.callTool("where")).result;
  const lists = await Promise.all(
    ["a", "both"].map((name) => as("ann", name).listen({ toolsListChanged: true })),
  );
  const watching = await as("ann").listen({ resourceSubscriptions: ["x:2"] });

  reload({ access: [{ ...all("ann"), tools: ["where"] }, all("bob")] });
  for (const listener of [stream, ...lists]) await listener.next(TOOLS_CHANGED);
  assert.ok((await watching.done).result);
  await a.next(({ method, params }) => method === "resources/unsubscribe" && params.uri === "x:1");
  assert.deepEqual(namesIn(await session.request("tools/list")), ["where"]);
  assert.deepEqual((await session.callTool("where")).result, before);
  const again = await as("ann").listen({ toolsListChanged: true, resourceSubscriptions: ["x:2"] });
  assert.deepEqual(again.acknowledged.params.notifications, { toolsListChanged: true });

  reload({ access: [all("bob")] });
  await Promise.all([stream.done, again.done]);
  assert.equal((await session.callTool("where")).status, 404);
});

test("a removed token ends its open streams at once, and the session goes on with the new one", async (t) => {
  const { url, as, reload } = await bridgeWith(t, { auth: { tokens: { ann: ["old", "new"] } } });
  const session = await openSession(url("a"), bearer("old"));
  const before = (await session.callTool("where")).result;
  const streams = [await session.get(), await as("old").listen({ toolsListChanged: true })];
  const lasting = await Promise.all(
    ["sse", "websocket"].map((wire) => legacySession(wire, url("a"), bearer("old"))),
  );
  const kept = await legacySession("websocket", url("a"), bearer("new"));

  reload({ auth: { tokens: { ann: "new" } } });
  await Promise.all(streams.map(({ done }) => done));
  for (const each of lasting) await until(async () => !(await each.request("ping")).result);
  assert.equal((await session.callTool("where")).status, 401);
  Object.assign(session.headers, bearer("new").headers);
  assert.deepEqual((await session.callTool("where")).result, before);
  assert.ok((await kept.request("ping")).result);
});

test("a reload may turn authentication on, but not leave the network without it", async (t) => {
  const { as, reload } = await bridgeWith(t, { auth: {} });
  assert.ok((await as("eve").callTool("where")).result);
  reload({});
  assert.equal((await as("eve").callTool("where")).status, 401);
  assert.ok((await as("ann").callTool("where")).result);

  const embedded = { listen: false, mcpServers: { a: { connect() {} } }, logLevel: "silent" };
  const bridge = await createBridge({ ...embedded, auth });
  t.after(bridge.close);
  assert.throws(() => bridge.reload(embedded), /no authentication/);
});

test("a reload applies limits and logLevel, under calls that are in flight", async (t) => {
  const { a, logs, as, reload } = await bridgeWith(t, { limits: { calls: 5, callsPerCaller: 5 } });
  const slow = as("ann").callTool("slow");
  const held = await a.next("slow");
  reload({ limits: { calls: 1, requestBytes: 2000 }, logLevel: "debug" });
  assert.equal((await as("bob").callTool("where")).status, 503);
  assert.equal((await as("bob").callTool("where", { text: "x".repeat(2000) })).status, 413);
  held.say("done");
  assert.ok((await slow).result);
  assert.ok((await as("ann").callTool("where")).result);
  assert.ok(logs.some(({ level, server }) => level === "debug" && server === "a"));
  assert.ok(!logs.some(({ msg }) => /restart/.test(msg)));
});

test("the rate limit counts a call once, on a merged endpoint too, and gives 429 in both eras", async (t) => {
  const { url, as } = await bridgeWith(t, { limits: { callsPerMinutePerCaller: 3 } });
  const session = await openSession(url("b"), bearer("ann"));
  assert.ok((await as("ann", "both").callTool("a__where")).result);
  const asked = await as("ann").converse("tools/call", { name: "ask" }, () => ({ action: "decline" }));
  assert.deepEqual([asked.rounds, asked.result.content[0].text], [2, "decline"]);
  for (const { status, headers, error } of [
    await as("ann").callTool("where"),
    await session.callTool("where"),
  ]) {
    assert.deepEqual([status, error.data.reason], [429, "rate_limited"]);
    assert.ok(headers["retry-after"] > 0 && headers["retry-after"] <= 20);
  }
  assert.ok((await as("bob").callTool("where")).result);
});

test("a legacy session follows its caller's latest claims, through whichever replica", async (t) => {
  const idp = await startAuthorizationServer();
  const remote = await serveOnHttp(new Puppet({ tools: TOOLS }));
  const access = [
    { claims: { groups: "équipe" }, servers: ["a"] },
    { servers: ["a"], readOnly: true },
  ];
  const jwt = { issuer: idp.issuer, audience: "bridge" };
  const fleet = await startFleet(2, {
    config: { auth: { jwt }, access, mcpServers: { a: remote.settings } },
  });
  t.after(() => Promise.all([fleet.stop(), idp.close(), remote.stop()]));
  const signed = async (groups) => bearer(await idp.sign({ aud: "bridge", sub: "ann", groups }));
  const [owner, other] = fleet.urls("a");
  const session = await legacySession("streamable", owner, await signed(["équipe"]));
  const list = async (groups) =>
    namesIn(await session.request("tools/list", {}, { url: other, ...(await signed(groups)) }));
  assert.deepEqual(await list([]), ["where"]);
  assert.deepEqual(await list(["équipe"]), ["where", "ask"]);

  const [first, second] = fleet.clients("a", await signed([]));
  assert.deepEqual((await first.callTool("where")).result, (await second.callTool("where")).result);
  assert.match((await second.callTool("ask")).error.message, /Unknown tool/);
  await session.close();
});

test("doctor --as shows what a caller gets, and by which rule", async (t) => {
  const idp = await startAuthorizationServer();
  const remote = await serveOnHttp(new Puppet({ tools: TOOLS }));
  t.after(() => Promise.all([idp.close(), remote.stop()]));
  const file = configFile(t, {
    auth: { jwt: { issuer: idp.issuer, audience: "bridge" } },
    access: [
      { claims: { "realm.groups": "eng" }, servers: ["*"] },
      { claims: { "realm.groups": "interns", verified: true }, servers: ["a"], readOnly: true },
    ],
    mcpServers: { a: remote.settings, b: remote.settings },
  });
  const flags = ["--as", "ann", "--claim", "realm.groups=interns", "--claim", "verified=true"];
  const { stdout } = await runBridge(["doctor", "--config", file, ...flags]);
  assert.match(
    stdout,
    /As http.*#ann\n +a +by access\[1\]: where, prompts and resources\n +hidden: ask\n +b +does not exist/,
  );
});
