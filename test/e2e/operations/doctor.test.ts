import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import {
  bridgeFor,
  configFile,
  EVERYTHING,
  holdPort,
  launch,
  ledgerFor,
  MISSING,
  mirror,
  runBridge,
  scratch,
} from "../../cli/rig.ts";
import { AGREEING_BROWSER, startAuthorizationServer } from "../../support/authorization-server.ts";
import { MAIN } from "../../support/bridge.ts";
import { startProtectedServer } from "../../support/protected-server.ts";
import { startRedis } from "../../support/redis.ts";

async function doctor(t, config, { args = [], env = {} } = {}) {
  const options = { env: { XDG_STATE_HOME: scratch(t), ...env } };
  const { code, stdout, stderr } = await runBridge(
    ["doctor", "--json", "--config", configFile(t, config), ...args],
    options,
  );
  // On a busy machine any server may be slow enough to be remarked on.
  assert.equal(stderr.replace(/^Still waiting .*\n/gm, ""), "");
  const report = JSON.parse(stdout);
  assert.equal(code, report.ok ? 0 : 1);
  return { ...report, stdout, ...Object.fromEntries(report.servers.map((server) => [server.name, server])) };
}

const dependencies = ({ tools }) => Object.fromEntries(tools.map(({ name, dependsOn }) => [name, dependsOn]));

test("it reports a real server's era, and which tools depend on the client or need tasks", async (t) => {
  const everything = { ...EVERYTHING, roots: "client", tools: { deny: ["get-env", "*-url-*"] } };
  const {
    ok,
    servers: [server],
  } = await doctor(t, { mcpServers: { everything } });
  const { tools, startMs, ...facts } = server;
  assert.ok(ok && startMs > 0);
  assert.deepEqual(facts, {
    name: "everything",
    ok: true,
    era: "legacy",
    revision: "2025-11-25",
    transport: "stdio",
    noise: 0,
    deniedTools: ["get-env", "trigger-url-elicitation"],
  });
  assert.deepEqual(
    tools
      .filter(({ name, dependsOn, task }) => name === "echo" || dependsOn.length > 0 || task)
      .sort((a, b) => (a.name < b.name ? -1 : 1)),
    [
      { name: "echo", dependsOn: [], readOnly: true },
      { name: "get-roots-list", dependsOn: ["roots"], readOnly: true },
      { name: "simulate-research-query", dependsOn: [], task: "required", readOnly: false },
      { name: "trigger-elicitation-request", dependsOn: ["elicitation"], readOnly: false },
      { name: "trigger-sampling-request", dependsOn: ["sampling"], readOnly: false },
    ],
  );
});

test("it examines a server that holds a lock, names the setting for it, and sees its noise and its revision", async (t) => {
  const lock = join(scratch(t), "lock");
  const odd = mirror(`lock=${lock}`, "noisy", "revision=2024-11-05");
  const report = await doctor(t, { mcpServers: { odd, single: { ...odd, sessions: "single" } } });
  assert.ok(report.ok, report.stdout);
  assert.deepEqual([report.odd.revision, report.odd.noise, report.single.noise], ["2024-11-05", 1, 1]);
  assert.deepEqual(dependencies(report.odd), {
    mirror: [],
    fallback: ["sampling"],
    both: ["elicitation", "sampling"],
  });
  assert.deepEqual(dependencies(report.single), { mirror: [], both: [] });
  assert.match(report.odd.advice.fix, /"sessions": "single"/);
  assert.equal(report.single.advice, undefined);
  assert.ok(!existsSync(lock));
});

test("it names that setting for a server that holds a port, whether or not another copy runs", async (t) => {
  const [free, taken] = [await holdPort(), await holdPort()];
  t.after(() => taken.release());
  await free.release();
  const report = await doctor(t, {
    mcpServers: { a: mirror(`port=${free.port}`), b: mirror(`port=${taken.port}`) },
  });
  assert.deepEqual([report.a.ok, report.b.ok], [true, false]);
  for (const { fix } of [report.a.advice, report.b]) assert.match(fix, /"sessions": "single"/);
});

test("it reports a broken entry, and a key that nobody has", async (t) => {
  const config = {
    mcpServers: { boxed: { ...mirror(), sandboxEnabled: true }, a: { ...mirror(), tls: {} } },
  };
  const { ok, a, boxed, warnings } = await doctor(t, config);
  assert.deepEqual([ok, a.ok, boxed.ok], [false, true, false]);
  assert.match(boxed.message, /boxed\.sandboxEnabled asks for a sandbox/);
  assert.match(warnings.join(), /mcpServers\.a\.tls is not a setting/);
  assert.match(
    (await runBridge(["doctor", "--config", configFile(t, config)])).stdout,
    /^Configuration\n +warning .*tls/ms,
  );
});

test("it says what it waits for", async (t) => {
  const file = configFile(t, { mcpServers: { mute: mirror("mute") } });
  const { said } = launch(t, process.execPath, [MAIN, "doctor", "--config", file]);
  await said(/^Still waiting for the server "mute" after \d+ s.*120 s/);
});

test("it checks the JWT issuer", async (t) => {
  const keys = createServer((_, response) => response.end('{"keys":[]}')).listen(0, "127.0.0.1");
  await once(keys, "listening");
  const issuer = `http://127.0.0.1:${keys.address().port}`;
  const config = { auth: { jwt: { issuer, audience: "a", jwksUri: issuer } }, mcpServers: { a: mirror() } };
  assert.deepEqual((await doctor(t, config)).issuer, { ok: true });

  await once(keys.close(), "close");
  const report = await doctor(t, config);
  assert.deepEqual([report.ok, report.a.ok, report.issuer.reason], [false, true, "issuer_unavailable"]);
});

test("it calls no tool, and leaves no process, in either era", async (t) => {
  const ledger = ledgerFor(t);
  const report = await doctor(t, {
    mcpServers: { old: ledger.server("legacy"), fresh: ledger.server("modern") },
  });
  assert.deepEqual(
    [report.old.era, report.fresh.era, report.fresh.revision],
    ["legacy", "modern", "2026-07-28"],
  );
  assert.deepEqual(
    report.fresh.tools.map(({ name }) => name),
    ["write", "ask", "look", "erase"],
  );
  assert.deepEqual([ledger.entries("began"), ledger.alive()], [[], []]);
});

test("each kind of fault gets its own fix, and no secret is shown", async (t) => {
  const remote = await bridgeFor(t, { config: { mcpServers: { a: mirror() } } });
  const closed = await holdPort();
  await closed.release();
  const dies = "console.error('Bad key', process.env.API_KEY); process.exit(3)";
  const cases = {
    missing: [MISSING, "upstream_unavailable", /Install the program/],
    dies: [
      { command: process.execPath, args: ["-e", dies], env: { API_KEY: "hunter22" } },
      "upstream_closed",
      /by hand/,
    ],
    unlisted: [mirror("unlisted"), "upstream_invalid", /by hand/],
    wrongEra: [{ ...mirror(), era: "modern" }, "upstream_invalid", /remove the setting era/],
    down: [
      { url: `http://127.0.0.1:${closed.port}/mcp?key=hunter22` },
      "upstream_unavailable",
      /that the server runs/,
    ],
    wrongPath: [{ url: `${remote.url}/nothing` }, "upstream_unavailable", /is an MCP endpoint/],
  };
  const broken = Object.entries(cases).map(([name, [server]]) => [name, server]);
  const report = await doctor(t, {
    mcpServers: { ...Object.fromEntries(broken), good: { url: remote.url } },
  });
  assert.deepEqual(
    [report.ok, report.good.ok, report.good.transport, report.good.login],
    [false, true, "http", "none"],
  );
  for (const [name, [, reason, fix]] of Object.entries(cases)) {
    assert.deepEqual([name, report[name].ok, report[name].reason], [name, false, reason]);
    assert.match(report[name].fix, fix);
  }
  assert.deepEqual(report.dies.stderr, ["Bad key ***"]);
  assert.doesNotMatch(report.stdout, /hunter22/);
});

test("a server that never answers is given up after startMs", async (t) => {
  const { mute } = await doctor(t, { timeouts: { startMs: 300 }, mcpServers: { mute: mirror("mute") } });
  assert.equal(mute.reason, "timeout");
  assert.match(mute.fix, /timeouts\.startMs/);
});

test("it reports the login, and opens no browser even with --listen stdio", async (t) => {
  const issuer = await startAuthorizationServer();
  const server = await startProtectedServer(issuer);
  t.after(() => [server.close(), issuer.close()]);
  const env = { XDG_STATE_HOME: scratch(t), BROWSER: AGREEING_BROWSER };
  const config = { mcpServers: { crm: { url: server.url } } };

  const before = await doctor(t, config, { env, args: ["--listen", "stdio"] });
  assert.deepEqual([before.crm.reason, before.crm.login], ["login_required", "required"]);
  assert.match(before.crm.fix, /mcp-bridge login/);

  assert.equal((await runBridge(["login", "--config", configFile(t, config)], { env })).code, 0);
  const after = await doctor(t, config, { env });
  assert.deepEqual([after.ok, after.crm.login, after.crm.tools.length], [true, "logged-in", 3]);

  const own = await doctor(t, config, { env, args: ["--header", "Authorization: Bearer wrong"] });
  assert.deepEqual([own.ok, own.crm.login], [false, "own-header"]);
  assert.match(own.crm.fix, /headers/);
});

test("it checks Redis", async (t) => {
  const redis = await startRedis({ password: "hunter22" });
  t.after(() => redis.stop());
  const mcpServers = { a: mirror() };
  assert.deepEqual((await doctor(t, { redis: redis.url, mcpServers })).redis, { ok: true });

  const refused = await doctor(t, { redis: redis.url.replace("hunter22", "hunter23"), mcpServers });
  await redis.kill();
  for (const report of [refused, await doctor(t, { redis: redis.url, mcpServers })]) {
    assert.deepEqual([report.ok, report.a.ok, report.redis.reason], [false, true, "store_unavailable"]);
    assert.doesNotMatch(report.stdout, /hunter2/);
  }
});

test("the table has a row for each server, and no name steers the terminal", async (t) => {
  const file = configFile(t, { mcpServers: { good: mirror("noisy"), "\x1b[2Jbad": MISSING } });
  const { code, stdout } = await runBridge(["--config", file, "doctor"]);
  assert.equal(code, 1);
  assert.match(stdout, /^SERVER +STATE +ERA +REVISION +TRANSPORT +START +TOOLS +NOISE +LOGIN\n/);
  assert.match(stdout, /^good +ok +legacy +2025-11-25 +stdio +\d+ ms +3 +1 +-$/m);
  assert.match(stdout, /^\\x1b\[2Jbad +BROKEN/m);
  assert.match(stdout, /^ {2}depend on sampling +fallback$/m);
  assert.match(stdout, /^ {2}fix +Install the program/m);
  assert.ok(!stdout.includes("\x1b"));
});

test("no name steers the terminal through the JSON either", async (t) => {
  const file = configFile(t, { mcpServers: { "\x9b2Jbad": MISSING } });
  const { stdout } = await runBridge(["doctor", "--json", "--config", file]);
  assert.equal(JSON.parse(stdout).servers[0].name, "\x9b2Jbad");
  assert.ok(!stdout.includes("\x9b"));
});
