import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { Client as LegacyClient } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";
import { bridgeFor, configFile, get, launch, ledgerFor, mirror } from "../../cli/rig.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { MAIN } from "../../support/bridge.ts";
import { park, reportOf } from "../../support/ledger.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { ASKABLE } from "../../support/questions.ts";
import { openSession } from "../../support/session-client.ts";

/** Saves the file and sends SIGHUP. Resolves to the lines that the reload logged. */
async function reload(bridge, content) {
  const before = bridge.logs.length;
  writeFileSync(bridge.configFile, typeof content === "string" ? content : JSON.stringify(content));
  bridge.kill("SIGHUP");
  const outcome = await bridge.waitForLog(
    (line) => /reload/.test(line.msg) && bridge.logs.indexOf(line) >= before,
  );
  return { outcome, lines: bridge.logs.slice(before) };
}

const clientOf = (bridge, name) => modernClient(`${bridge.url}/${name}`, { capabilities: ASKABLE });
const look = async (bridge, name) => reportOf(await clientOf(bridge, name).callTool("look"));

test("an unchanged server keeps its process and its parked call, while others change, come and go", async (t) => {
  const ledger = ledgerFor(t);
  const server = (word) => ledger.server("legacy", { args: [word] });
  const bridge = await bridgeFor(t, {
    config: { mcpServers: { kept: server("k"), changed: server("old"), removed: server("r") } },
  });
  const [kept, changed, removed] = await Promise.all(
    ["kept", "changed", "removed"].map((name) => look(bridge, name)),
  );
  const retry = await park(clientOf(bridge, "kept"), "parked");

  const { outcome, lines } = await reload(bridge, {
    mcpServers: { added: server("a"), changed: server("new"), kept: server("k") },
  });
  assert.deepEqual([outcome.added, outcome.changed, outcome.removed], [["added"], ["changed"], ["removed"]]);
  assert.equal(outcome.servers.added, `${bridge.url}/added`);
  assert.deepEqual(
    lines.filter(({ level }) => level !== "info"),
    [],
  );

  const resumed = reportOf(await clientOf(bridge, "kept").request("tools/call", retry));
  assert.deepEqual([resumed.pid, resumed.answers], [kept.pid, ["parked 1!"]]);
  assert.deepEqual(
    [(await look(bridge, "changed")).words, (await look(bridge, "added")).words],
    [["new"], ["a"]],
  );
  assert.equal((await clientOf(bridge, "removed").callTool("look")).status, 404);
  await eventually(async () => {
    assert.deepEqual(
      ledger.alive().filter(({ pid }) => pid === changed.pid || pid === removed.pid),
      [],
    );
    assert.doesNotMatch((await get(bridge.url, "/metrics")).text, /server="removed"/);
  });
});

test("a legacy client's session goes on with a changed server, and each client is told what it lost", async (t) => {
  const server = new Puppet({});
  const { settings, stop } = await serveOnStdio(server);
  t.after(stop);
  const config = (WORD) => ({ mcpServers: { a: { ...settings, env: { WORD } } } });
  const bridge = await bridgeFor(t, { config: config("old") });
  const old = await openSession(`${bridge.url}/a`);
  const stream = await old.get();
  await old.request("logging/setLevel", { level: "error" });
  await old.request("resources/subscribe", { uri: "file:///a" });
  const clients = [old, clientOf(bridge, "a")];
  for (const client of clients) await client.callTool("where");

  await reload(bridge, config("new"));
  await stream.next("notifications/tools/list_changed");
  const { session } = await server.next(
    ({ method, session }) => method === "resources/subscribe" && session.env.WORD === "new",
  );
  assert.deepEqual(
    server.received.entries
      .filter((message) => message.session === session && message.method !== "server/discover")
      .map(({ method }) => method),
    ["initialize", "notifications/initialized", "logging/setLevel", "resources/subscribe"],
  );
  session.notify("resources/updated", { uri: "file:///a" });
  await stream.next("notifications/resources/updated");
  for (const client of clients) {
    const lost = async () => (await client.callTool("where")).result._meta?.["mcp-bridge/stateLost"];
    assert.deepEqual([await lost(), await lost()], ["reconfigured", undefined]);
  }
});

test("a changed server finishes its call before its successor starts", async (t) => {
  const ledger = ledgerFor(t);
  const config = (word) => ({ mcpServers: { a: ledger.server("legacy", { args: [word] }) } });
  const bridge = await bridgeFor(t, { config: config("old") });
  const running = clientOf(bridge, "a").callTool("write", { key: "k", held: true });
  await ledger.saw("began", "k");
  await reload(bridge, config("new"));
  const next = look(bridge, "a");
  await get(bridge.url, "/healthz");
  assert.equal(ledger.entries("start").length, 1);
  ledger.release("k");
  assert.deepEqual([reportOf(await running).words, (await next).words], [["old"], ["new"]]);
  assert.equal(ledger.alive().length, 1);
});

test("a stop waits for the call of a server that a reload has removed", async (t) => {
  const ledger = ledgerFor(t);
  const bridge = await bridgeFor(t, { config: { mcpServers: { a: ledger.server("legacy") } } });
  const running = clientOf(bridge, "a").callTool("write", { key: "k", held: true, ms: 1000 });
  await ledger.saw("began", "k");
  await reload(bridge, { mcpServers: { b: mirror() } });
  bridge.kill();
  await bridge.waitForLog(({ msg }) => msg === "draining");
  ledger.release("k");
  assert.equal(reportOf(await running).key, "k");
});

test("a bad file changes nothing, and the next good one is taken", async (t) => {
  const a = ledgerFor(t).server("legacy");
  const bridge = await bridgeFor(t, { config: { mcpServers: { a } } });
  const { pid } = await look(bridge, "a");
  for (const [content, cause] of [
    ['{ "mcpServers": ', /not valid JSON/],
    [{ mcpServers: { b: a, a: { ...a, sesions: "single" } } }, /mcpServers\.a\.sesions/],
    [{ mcpServers: {} }, /no enabled server/],
  ]) {
    const { outcome } = await reload(bridge, content);
    assert.deepEqual([outcome.level, outcome.msg], ["error", "the reload changed nothing"]);
    assert.match(outcome.cause, cause);
    assert.equal((await look(bridge, "a")).pid, pid);
    assert.equal((await clientOf(bridge, "b").callTool("look")).status, 404);
  }
  assert.deepEqual((await reload(bridge, { mcpServers: { a, b: a } })).outcome.added, ["b"]);
});

test("the log names the settings that need a restart, without their values", async (t) => {
  const a = ledgerFor(t).server("legacy");
  const bridge = await bridgeFor(t, { config: { mcpServers: { a } } });
  const more = { credentialsKey: "hunter22", timeouts: { callMs: 1 }, baggage: ["team"] };
  const { outcome, lines } = await reload(bridge, { ...more, mcpServers: { a, b: a } });
  const { level, settings } = lines.find(({ msg }) => msg === "these settings need a restart");
  assert.deepEqual([level, settings.sort()], ["warn", ["baggage", "credentialsKey", "timeouts.callMs"]]);
  assert.doesNotMatch(JSON.stringify(lines), /hunter22/);
  assert.deepEqual(outcome.added, ["b"]);
  reportOf(await clientOf(bridge, "b").callTool("look", { ms: 20 }));
});

test("a file that has turned to stdio does not bring stdio's roots to the network", async (t) => {
  const file = configFile(t, { listen: "http://127.0.0.1:0/mcp", mcpServers: { a: mirror() } });
  const bridge = launch(t, process.execPath, [MAIN, "--config", file]);
  await bridge.listening();
  writeFileSync(file, JSON.stringify({ listen: "stdio", mcpServers: { a: mirror() } }));
  bridge.child.kill("SIGHUP");
  assert.match((await bridge.said(/.*reload.*/))[0], /only by a restart.*the reload changed nothing/);
});

test("on stdio, SIGHUP stops the bridge", async (t) => {
  const { command, args } = mirror();
  const bridge = launch(t, process.execPath, [MAIN, "--listen", "stdio", "--", command, ...args]);
  bridge.child.stdin.write('{"jsonrpc":"2.0","id":1,"method":"ping"}\n');
  await bridge.said(/"id":1/);
  bridge.child.kill("SIGHUP");
  assert.equal(await bridge.exited, 0);
});

test("a change of only the tools keeps the server's process and parked call, and is announced to both eras", async (t) => {
  const server = new Puppet({ tools: [{ name: "look" }, { name: "write" }] });
  const { settings: a, stop } = await serveOnStdio(server);
  const bridge = await bridgeFor(t, { config: { mcpServers: { a } } });
  t.after(stop);
  const modern = clientOf(bridge, "a");
  const retry = await park(modern, "parked");
  const listen = await modern.listen({ toolsListChanged: true });
  const legacy = new LegacyClient({ name: "desk", version: "1" });
  const told = new Promise((resolve) =>
    legacy.setNotificationHandler(ToolListChangedNotificationSchema, resolve),
  );
  await legacy.connect(new SSEClientTransport(new URL("/sse/a", bridge.url)));
  t.after(() => legacy.close());

  const { outcome } = await reload(bridge, { mcpServers: { a: { ...a, tools: { deny: ["write"] } } } });
  assert.deepEqual([outcome.changed, outcome.restarted], [["a"], []]);
  await Promise.all([told, listen.next("notifications/tools/list_changed")]);
  for (const { tools } of [await legacy.listTools(), (await modern.request("tools/list")).result]) {
    assert.deepEqual(
      ["look", "write"].map((wanted) => tools.some(({ name }) => name === wanted)),
      [true, false],
    );
  }
  assert.match((await modern.callTool("write", { key: "k" })).error.message, /Unknown tool/);
  assert.ok((await modern.request("tools/call", retry)).result.content);
  assert.equal(server.live.length, server.started.entries.length);
  listen.close();
});
