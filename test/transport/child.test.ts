import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";
import { Fields } from "../../src/protocol/json/fields.ts";
import { notification } from "../../src/protocol/message.ts";
import { secretMask } from "../../src/transport/stdio/child-stderr.ts";
import { until } from "../support/polling.ts";
import { isRunning } from "../support/processes.ts";
import { command, connect, MIB } from "./rig.ts";

const REPLY = `const reply = (result) => console.log(JSON.stringify({ jsonrpc: "2.0", id: 1, result }));`;
const script = (code, ...args) => command("-e", REPLY + code, "--", ...args);
/** These end by themselves in a minute, should a test fail to end them. */
const IDLE = "setTimeout(() => {}, 60000);";
const STUBBORN = `process.on("SIGTERM", () => {}); ${IDLE}`;

/** Replies with both pids once a grandchild, which shares its pipes and ignores SIGTERM, is up. */
const WITH_GRANDCHILD = `
  const stdio = ["inherit", "inherit", "inherit", "ipc"];
  const code = ${JSON.stringify(`${STUBBORN} process.send(0);`)};
  const grandchild = require("child_process").spawn(process.execPath, ["-e", code], { stdio });
  grandchild.on("message", () => reply({ pids: [process.pid, grandchild.pid] }));`;

test("a child gets its arguments as they are, the safe variables and the configured ones", async (t) => {
  process.env.BRIDGE_SECRET = "ours";
  t.after(() => delete process.env.BRIDGE_SECRET);
  const args = ["two words", "$HOME; echo 'x'", "C:\\dir\\"];
  const target = script(
    "reply({ args: process.argv.slice(1), env: process.env, cwd: process.cwd() })",
    ...args,
  );
  const { result } = await (await connect(t, { ...target, cwd: "/", env: { GIVEN: "a b" } })).call("m");
  assert.deepEqual([result.args, result.cwd], [args, "/"]);
  assert.deepEqual([result.env.GIVEN, result.env.PATH], ["a b", process.env.PATH]);
  assert.equal(result.env.BRIDGE_SECRET, undefined);
});

test("a child that dies fails its call with the exit code, and its last words are logged", async (t) => {
  const { call, logs, closed } = await connect(t, script(`console.error("no such db"); process.exit(7)`));
  const { error } = await call("m");
  assert.equal(error.message, 'The server "crm" exited with code 7');
  assert.deepEqual(error.data, { reason: "upstream_closed", retryable: false, exitCode: 7 });
  assert.equal((await closed()).reason, "upstream_closed");
  assert.deepEqual(logs.at(-1).stderr, ["no such db"]);
});

test("a child that is killed is reported with the signal", async (t) => {
  const { closed } = await connect(t, script(`process.kill(process.pid, "SIGKILL")`));
  assert.match((await closed()).message, /SIGKILL/);
});

test("what a child wrote just before it exited still arrives", async (t) => {
  const { call } = await connect(t, script(`reply({ text: "x".repeat(${MIB}) })`));
  assert.equal((await call("m")).result.text.length, MIB);
});

test("a child that closes its stdout is ended", async (t) => {
  const { call } = await connect(t, script(`require("fs").closeSync(1); ${IDLE}`));
  assert.equal((await call("m")).error.data.reason, "upstream_closed");
});

test("a command that cannot be started is unavailable, and its arguments are not quoted", async (t) => {
  for (const [target, cause] of [
    [{ ...command(), command: "no-such-mcp-server" }, /"no-such-mcp-server" was not found \(ENOENT\)/],
    [{ ...command(), cwd: "/no/such/dir" }, /the directory "\/no\/such\/dir"/],
    [command("hunter2\0"), /ERR_INVALID_ARG_VALUE/],
  ]) {
    const { closed } = await connect(t, target);
    const { reason, retryable, message } = await closed();
    assert.deepEqual([reason, retryable], ["upstream_unavailable", true]);
    assert.match(message, cause);
    assert.doesNotMatch(message, /hunter2/);
  }
});

test("closing lets a child finish what it was sent, and exit by itself", async (t) => {
  const code = `let n = 0; reply({});
    process.stdin.on("data", (d) => { n += String(d).split("\\n").length - 1; }).on("end", () => console.error(n));`;
  const { call, peer, channel, logs } = await connect(t, script(code));
  await call("m");
  peer.notify(notification("last"));
  await channel.close();
  assert.deepEqual(
    logs.map(({ msg }) => msg),
    ["2"],
  );
});

test("closing ends a group that ignores EOF and SIGTERM", async (t) => {
  const { call, channel } = await connect(t, script(STUBBORN + WITH_GRANDCHILD));
  const { pids } = (await call("m")).result;
  assert.deepEqual(pids.map(isRunning), [true, true]);
  await channel.close();
  assert.deepEqual(pids.map(isRunning), [false, false]);
});

test("a leader's exit is reported though a grandchild holds the pipes, and ends the group", async (t) => {
  const code = `${WITH_GRANDCHILD} process.stdin.on("data", (d) => String(d).includes("quit") && process.exit(4));`;
  const { call } = await connect(t, script(code));
  const { pids } = (await call("m")).result;
  assert.equal((await call("quit")).error.data.exitCode, 4);
  await until(() => !pids.some(isRunning));
});

test("the group is killed when this process exits without closing", async () => {
  const host = `
    const { connect } = await import(${JSON.stringify(new URL("rig.ts", import.meta.url))});
    const { call } = await connect({ after() {} }, ${JSON.stringify(script(STUBBORN + WITH_GRANDCHILD))});
    console.log(JSON.stringify((await call("m")).result.pids));
    process.exit();`;
  const { stdout } = await promisify(execFile)(process.execPath, [
    "--import=tsx",
    "--input-type=module",
    "-e",
    host,
  ]);
  const pids = JSON.parse(stdout);
  assert.equal(pids.length, 2);
  await until(() => !pids.some(isRunning));
});

test("a flood on stderr neither blocks the child nor fills the log", async (t) => {
  const code = `process.stderr.write("flood\\n".repeat(200000) + "x".repeat(${MIB}), () => reply({}));`;
  const { call, logs } = await connect(t, script(code + IDLE));
  assert.deepEqual(await call("m"), { result: {} });
  assert.equal(logs.length, 200);
});

test("secrets that a child echoes do not reach the log", async (t) => {
  const code = `console.error(process.argv.slice(1).join(" "), process.env.CRM);
    console.error("x".repeat(8190) + process.env.CRM); process.exitCode = 1;`;
  const target = { ...script(code, "--api-key", "hunter2", "/data"), env: { CRM: "swordfish-é" } };
  const { closed, logs } = await connect(t, target);
  await closed();
  assert.deepEqual(logs.at(-1).stderr, ["--api-key *** /data ***", "(a line of more than 8192 bytes)"]);
  assert.doesNotMatch(JSON.stringify(logs), /hunter2|sw/);
});

test("the mask knows the usual shapes of a secret, and leaves the rest", () => {
  const args = [
    "--token=abc123",
    "--header",
    "Authorization: Bearer opensesame",
    "postgres://me:pa55word@db/app",
    "https://host/mcp?k=querysecret",
    "ghp_0123456789abcdefghijkl",
    "@scope/some-server-2",
  ];
  const mask = secretMask(args, { DEBUG: "1", PIN_KEY: "4711", PEM: "first-line\nsecond-line" });
  assert.equal(
    mask("abc123 opensesame pa55word querysecret ghp_0123456789abcdefghijkl 4711 second-line"),
    "*** *** *** *** *** *** ***",
  );
  assert.equal(mask("@scope/some-server-2 has 1 tool"), "@scope/some-server-2 has 1 tool");
});

test("a child that stops reading gets no more requests, and in the end is given up", async (t) => {
  const { call, peer, seen, closed } = await connect(t, script(IDLE), { limits: { bufferedBytes: MIB } });
  const text = "x".repeat(MIB);
  for (let n = 0; n < 5; n++) void call("m", { text });
  assert.deepEqual((await call("m")).error.data, { reason: "overloaded", retryable: true });
  assert.deepEqual(seen.closed, []);
  for (let n = 0; n < 20; n++) peer.notify(notification("n", Fields.of({ text })));
  assert.match((await closed()).message, /stopped reading/);
});
