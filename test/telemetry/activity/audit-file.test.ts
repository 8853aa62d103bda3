import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { closeSync, constants, openSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { AuditFile } from "../../../src/telemetry/activity/audit-file.ts";
import { logTo } from "../../../src/telemetry/log.ts";
import { scratch } from "../../cli/rig.ts";

/** With its line break, it is 64 KiB. */
const LINE = JSON.stringify("x".repeat(64 * 1024 - 3));

/** An audit log on a named pipe, which is open at `fd` and is not being read. */
async function onPipe(t) {
  const path = join(scratch(t), "pipe");
  execFileSync("mkfifo", [path]);
  const fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const seen = { lost: 0, causes: [] };
  const log = logTo({ write: (line) => seen.causes.push(JSON.parse(line).cause) }, "error");
  const file = await AuditFile.open(path, log, (lines) => {
    seen.lost += lines;
  });
  return { file, fd, seen };
}

test("16 MiB of lines wait for a slow reader, and further ones are counted as lost", async (t) => {
  const { file, fd, seen } = await onPipe(t);
  for (let line = 0; line < 256; line++) file.write(LINE);
  assert.equal(seen.lost, 0);
  for (let line = 256; line < 300; line++) file.write(LINE);
  assert.ok(seen.lost > 0);
  const read = text(new Socket({ fd, writable: false }));
  await file.close();
  assert.equal((await read).split("\n").length - 1 + seen.lost, 300);
});

test("a reader that has stopped does not hold up a stop, and the log says what it missed", async (t) => {
  const { file, fd, seen } = await onPipe(t);
  t.after(() => closeSync(fd));
  for (let line = 0; line < 40; line++) file.write(LINE);
  await file.close();
  assert.ok(seen.lost > 0);
  assert.deepEqual(seen.causes, ["its reader has stopped"]);
});
