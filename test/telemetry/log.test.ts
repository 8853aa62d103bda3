import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { ConfigError } from "../../src/config/error.ts";
import { BridgeError } from "../../src/protocol/errors.ts";
import { logTo } from "../../src/telemetry/log.ts";
import { readable } from "../../src/telemetry/readable.ts";

const MODULE = JSON.stringify(new URL("../../src/telemetry/log.ts", import.meta.url));
const flood = (lines) => `for (let i = 0; i < ${lines}; i++) log.info({ i }, "x".repeat(1000));`;

/** A process that runs the script with a logger, `log`. */
function run(t, script) {
  const source = `import { createLogger } from ${MODULE}; const log = createLogger("info"); ${script}`;
  const child = spawn(process.execPath, ["--import=tsx", "--input-type=module", "-e", source]);
  t.after(() => child.kill());
  return child;
}

const records = async (child) =>
  (await text(child.stderr))
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));

test("lines are JSON on stderr, with the level as a label", async (t) => {
  const child = run(t, 'log.debug("hidden"); log.info({ url: "u" }, "listening"); process.exit();');
  const [lines, stdout] = await Promise.all([records(child), text(child.stdout)]);
  assert.deepEqual(
    lines.map(({ level, url, msg }) => [level, url, msg]),
    [["info", "u", "listening"]],
  );
  assert.equal(stdout, "");
});

test("an error's other properties stay out of the log", async (t) => {
  const child = run(
    t,
    'log.warn({ err: Object.assign(new Error("no"), { code: "E", spawnargs: ["SECRET"] }) });',
  );
  const [line] = await records(child);
  assert.deepEqual([line.err.message, line.err.code], ["no", "E"]);
  assert.doesNotMatch(JSON.stringify(line), /SECRET/);
});

test("an error is logged under its name, and a bug with the stack of what was thrown", () => {
  const lines = [];
  const log = logTo({ write: (line) => lines.push(JSON.parse(line).err) }, "info");
  const bug = new TypeError("oops");
  for (const err of [new BridgeError("timeout", "late"), new ConfigError("wrong"), BridgeError.from(bug)])
    log.warn({ err });
  assert.deepEqual(
    lines.map(({ type }) => type),
    ["BridgeError", "ConfigError", "TypeError"],
  );
  assert.equal(lines[2].stack, bug.stack);
});

test("lines that the reader is behind on are written at exit", async (t) => {
  const child = run(t, `${flood(600)} console.log("written"); process.exit();`);
  await once(child.stdout, "data");
  assert.deepEqual(
    (await records(child)).map(({ i }) => i),
    [...Array(600).keys()],
  );
});

test("a reader that has gone does not crash the process", async (t) => {
  const child = run(t, `process.stdin.resume().on("end", () => { ${flood(3)} console.error("too"); });`);
  await once(child.stderr.destroy(), "close");
  child.stdin.end();
  assert.deepEqual(await once(child, "exit"), [0, null]);
});

test("a reader that has stopped holds nothing up, and is told what it missed", async (t) => {
  const child = run(t, `${flood(5000)} console.log("written"); process.stdin.resume();`);
  await once(child.stdout, "data");
  let received = 0;
  let dropped = 0;
  for await (const line of createInterface(child.stderr)) {
    dropped = JSON.parse(line).lines;
    if (dropped) break;
    received++;
  }
  assert.equal(received + dropped, 5000);
});

test("a terminal gets one readable line, with control characters made harmless", () => {
  const time = new Date(2026, 0, 1, 9, 5, 7);
  const line = JSON.stringify({
    level: "warn",
    time,
    pid: 1,
    hostname: "h",
    url: "u",
    a: "b c",
    msg: "x\n\x1b[2J",
  });
  assert.equal(readable(line, false), '09:05:07 WARN  x\\x0a\\x1b[2J url=u a="b c"\n');
});
