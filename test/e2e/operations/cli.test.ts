import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import {
  bridgeFor,
  configFile,
  get,
  holdPort,
  launch,
  ledgerFor,
  MISSING,
  mirror,
  ROOT,
  runBridge,
  scratch,
} from "../../cli/rig.ts";
import { MAIN } from "../../support/bridge.ts";
import { reportOf } from "../../support/ledger.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually, until } from "../../support/polling.ts";
import { isRunning } from "../../support/processes.ts";
import { provision } from "../../support/provision.ts";

const FREE_PORT = ["--listen", "http://127.0.0.1:0/mcp"];

const gone = (pid) => until(() => !isRunning(pid));

/** Options that make the bridge run some code of the test's. */
function preload(t, code) {
  const file = join(scratch(t), "preload.mjs");
  writeFileSync(file, code);
  return { NODE_OPTIONS: `--import=${pathToFileURL(file)}` };
}

test("--help and --version answer on stdout", async () => {
  const [version, help, doctor] = await Promise.all(
    [["--version"], ["--help"], ["doctor", "--help"]].map((args) => runBridge(args)),
  );
  const expected = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8")).version;
  assert.deepEqual(version, { code: 0, stdout: `${expected}\n`, stderr: "" });
  assert.deepEqual([help.code, help.stderr, doctor.code], [0, "", 0]);
  for (const word of ["--upstream", "MCP_BRIDGE_LISTEN", "doctor", "login", "Examples"])
    assert.ok(help.stdout.includes(word), word);
  assert.match(doctor.stdout, /--json/);
});

test("login works where the bridge listens on the network, as in the image", async () => {
  const env = { MCP_BRIDGE_LISTEN: "http://0.0.0.0:8808/mcp" };
  const { code, stdout } = await runBridge(["login", "--", "some-server"], { env });
  assert.deepEqual([code, stdout], [0, "No server is remote, so there is nothing to log in to.\n"]);
});

test("a fault that stops the start names its cause, with no stack trace", async (t) => {
  const { port } = await holdPort();
  const file = (keys) => ["--config", configFile(t, { mcpServers: { a: MISSING }, ...keys })];
  const faults = [
    [[], /No server is given/],
    [["--upstrem", "x"], /unknown option '--upstrem'.*Did you mean --upstream/s],
    [["npx", "server"], /goes after --/],
    [["doctor", "--era"], /argument missing/],
    [
      ["--listen", `http://127.0.0.1:${port}`, "--upstream", `http://localhost:${port}/mcp`],
      /bridge's own address/,
    ],
    [["--config", "absent.json"], /absent\.json/],
    [file({ timeouts: { callMs: "soon" } }), /timeouts\.callMs must be a number/],
    [file({ auth: { tokens: { ci: "${NOT_SET_ANYWHERE}" } } }), /auth\.tokens\.ci needs .* NOT_SET_ANYWHERE/],
    [file({ auth: { tokens: { local: "secret" } } }), /auth\.tokens must not name a caller "local"/],
    [["--listen", "http://0.0.0.0:0/mcp", ...file({})], /beyond loopback, with no authentication/],
    [
      ["--log-level", "silent", "--listen", `http://127.0.0.1:${port}`, ...file({})],
      /port is in use.* --listen/,
    ],
    [
      ["--log-level", "silent", ...FREE_PORT, "--admin-listen", `http://127.0.0.1:${port}`, ...file({})],
      /port is in use.* --admin-listen/,
    ],
  ];
  for (const [args, message] of faults) {
    const { code, stdout, stderr } = await runBridge(args, { cwd: scratch(t) });
    assert.deepEqual([code, stdout], [2, ""], stderr);
    assert.match(stderr, /^mcp-bridge: /);
    assert.match(stderr, message);
    assert.doesNotMatch(stderr, /^\s+at /m);
  }
});

test("many servers are served under any names, and a broken one spares the others", async (t) => {
  const names = ["my files", "a/b?c#d", "100%s", "__proto__", "日本語", 'say "hi"\n'];
  const mcpServers = Object.fromEntries([...names.map((name) => [name, mirror()]), ["broken", MISSING]]);
  const bridge = await bridgeFor(t, { config: { mcpServers } });
  const urls = new Map(Object.entries((await bridge.waitForLog(({ msg }) => msg === "listening")).servers));

  const pids = new Set();
  for (const name of names) {
    assert.equal(urls.get(name), `${bridge.url}/${encodeURIComponent(name)}`);
    pids.add(reportOf(await modernClient(urls.get(name)).callTool("mirror")).pid);
    await eventually(async () =>
      assert.equal((await get(bridge.url, `/readyz/${encodeURIComponent(name)}`)).status, 200),
    );
  }
  assert.equal(pids.size, names.length);
  const { text } = await get(bridge.url, "/metrics");
  for (const name of names)
    assert.ok(text.includes(`mcp_bridge_sessions{server=${JSON.stringify(name)}} 1`), name);

  const { error } = await modernClient(urls.get("broken")).callTool("mirror");
  assert.deepEqual(error.data, { reason: "upstream_unavailable", retryable: true });
  assert.match(error.message, /"broken".*no-such-program-anywhere/);
  assert.equal((await modernClient(bridge.url).callTool("mirror")).status, 404);
  assert.deepEqual(await bridge.stop(), { code: 0, signal: null });
  assert.deepEqual(
    bridge.logs.filter(({ raw }) => raw !== undefined),
    [],
  );
});

test("a terminal gets the banner, and the bridge stops when that terminal closes", async (t) => {
  const socat = await provision("socat", { debian: "socat", conda: "socat" });
  const file = configFile(t, { mcpServers: { files: mirror("stubborn") } });
  const shell = `exec "$NODE" "$MAIN" --listen http://127.0.0.1:0/mcp --config "$FILE"`;
  const script = join(scratch(t), "start.sh");
  writeFileSync(script, `#!/bin/sh\necho "pid $$"\n${shell}\n`, { mode: 0o755 });
  const env = { NODE: process.execPath, MAIN, FILE: file };
  const terminal = launch(t, socat, ["-", `EXEC:${script},pty,setsid,ctty,stderr`], { env });

  const [, pid] = await terminal.said(/^pid (\d+)/);
  const [, url] = await terminal.said(/^ {2}files {2}(http:\S+)/);
  await terminal.said(/"files": \{ "type": "http", "url": "http:/);
  const server = reportOf(await modernClient(url).callTool("mirror")).pid;
  assert.deepEqual(
    terminal.lines.filter((line) => line.includes('"level"')),
    [],
  );
  terminal.child.kill("SIGKILL");
  await gone(server);
  await gone(pid);
});

test("an unexpected rejection is logged, and the bridge goes on", async (t) => {
  const env = preload(t, `process.on("SIGWINCH", () => Promise.reject(new Error("forgotten")));`);
  const bridge = await bridgeFor(t, { config: { mcpServers: { a: mirror() } }, env });
  bridge.kill("SIGWINCH");
  const { level, err } = await bridge.waitForLog(({ msg }) => msg === "an unexpected rejection");
  assert.deepEqual([level, err.message], ["error", "forgotten"]);
  assert.ok(reportOf(await modernClient(bridge.url).callTool("mirror")).pid);
});

test("an unexpected exception is logged, and takes a stubborn child with it", async (t) => {
  const env = preload(t, `process.on("SIGWINCH", () => { throw new Error("a bug"); });`);
  const bridge = await bridgeFor(t, { config: { mcpServers: { a: mirror("stubborn") } }, env });
  const { pid } = reportOf(await modernClient(bridge.url).callTool("mirror"));
  bridge.kill("SIGWINCH");
  assert.equal((await bridge.exited).code, 1);
  const { level, err } = bridge.logs.at(-1);
  assert.deepEqual([level, err.message], ["fatal", "a bug"]);
  await gone(pid);
});

for (const [signal, code] of [
  ["SIGINT", 0],
  ["SIGQUIT", 131],
]) {
  test(`a stubborn child does not outlive ${signal}`, async (t) => {
    const bridge = await bridgeFor(t, { config: { mcpServers: { a: mirror("stubborn") } } });
    const { pid } = reportOf(await modernClient(bridge.url).callTool("mirror"));
    bridge.kill(signal);
    assert.equal((await bridge.exited).code, code);
    await gone(pid);
  });
}

test("a stubborn child does not outlive an interrupted doctor", async (t) => {
  const pidFile = join(scratch(t), "pid");
  const { command, args } = mirror("stubborn", "mute", `pidFile=${pidFile}`);
  const doctor = launch(t, process.execPath, [MAIN, "doctor", "--", command, ...args]);
  const pid = await eventually(() => Number(readFileSync(pidFile, "utf8")) || assert.fail("No pid yet"));
  doctor.child.kill("SIGINT");
  assert.equal(await doctor.exited, 130);
  await gone(pid);
});

test("SIGTERM under load fails no call in flight", async (t) => {
  const ledger = ledgerFor(t);
  const bridge = await bridgeFor(t, { config: { mcpServers: { a: ledger.server("legacy") } } });
  const client = modernClient(bridge.url);
  const succeeded = [];
  async function work(worker) {
    for (let count = 0; ; count++) {
      const key = `${worker}-${count}`;
      const reply = await client.callTool("write", { key, ms: worker * 5 }).catch(() => undefined);
      if (!reply?.result) return reply && assert.equal(reply.error.data.reason, "draining");
      if (succeeded.push(key) === 300) bridge.kill();
    }
  }
  await Promise.all(Array.from({ length: 32 }, (_, worker) => work(worker)));
  assert.equal((await bridge.exited).code, 0);
  assert.ok(succeeded.length > 300);
  assert.deepEqual(ledger.begun(), succeeded.sort());
});

test("a second signal ends the drain", async (t) => {
  const ledger = ledgerFor(t);
  const config = { timeouts: { drainMs: 600_000 }, mcpServers: { a: ledger.server("legacy") } };
  const bridge = await bridgeFor(t, { config });
  const call = modernClient(bridge.url).callTool("write", { key: "k", held: true });
  await ledger.saw("began", "k");
  bridge.kill();
  await bridge.waitForLog(({ msg }) => msg === "draining");
  bridge.kill();
  assert.equal((await call).error.data.retryable, false);
  assert.equal((await bridge.exited).code, 0);
});

test("serving a stdio server loads no library that it does not need", async (t) => {
  const hooks = `export const load = (url, context, next) => (process.getBuiltinModule("fs").appendFileSync(process.env.LOADED, url + "\\n"), next(url, context));`;
  const register = `import { register } from "node:module"; register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hooks)}`)});`;
  const LOADED = join(scratch(t), "loaded");
  const { command, args } = mirror();
  const bridge = await bridgeFor(t, {
    args: ["--", command, ...args],
    env: { ...preload(t, register), LOADED },
  });
  reportOf(await modernClient(bridge.url).callTool("mirror"));
  const loaded = readFileSync(LOADED, "utf8");
  assert.match(loaded, /node_modules\/pino\//);
  assert.doesNotMatch(
    loaded,
    /node_modules\/(undici|ws|jose|prom-client|@opentelemetry|@redis|@modelcontextprotocol)\/|cli\/doctor/,
  );
});
