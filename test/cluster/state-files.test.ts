import assert from "node:assert/strict";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, test } from "node:test";
import { pino } from "pino";
import { StateFiles, stateFolder } from "../../src/cluster/state-files.ts";
import { newStateHome } from "../support/state-directory.ts";

const HOUR_MS = 3_600_000;
const only = (type: string) => (stored: unknown) => (typeof stored === type ? stored : assert.fail());
const FORMAT = { folder: "notes", version: 1, maxAgeMs: HOUR_MS, parse: only("string") };
const SILENT = pino({ level: "silent" });

const open = (format = {}, now = Date.now) => new StateFiles({ ...FORMAT, ...format }, SILENT, now);
const paths = () => readdirSync(stateFolder("notes")).map((name) => join(stateFolder("notes"), name));

beforeEach(() => {
  process.env.XDG_STATE_HOME = newStateHome();
});

test("a value outlasts its writer, until it is removed", async () => {
  await open().write("key", "kept");
  assert.equal((await open().read("key"))?.value, "kept");
  assert.equal(await open().read("other"), undefined);
  await open().remove("key");
  assert.equal(await open().read("key"), undefined);
});

test("only the user can read a file, and neither its name nor its text holds the key", async () => {
  await open().write("../hunter2", "kept");
  const [path] = paths();
  assert.equal(statSync(path).mode & 0o777, 0o600);
  assert.equal(statSync(stateFolder("notes")).mode & 0o777, 0o700);
  assert.doesNotMatch(path + readFileSync(path, "utf8"), /hunter2/);
});

test("changes that nobody waits for are made in order", async () => {
  const files = open();
  void files.write("key", "first");
  void files.remove("key");
  void files.write("key", "last");
  await files.settled();
  assert.equal((await open().read("key"))?.value, "last");
});

test("a read waits for the changes to its own key, and for no others", async () => {
  const files = open();
  void files.write("first", "kept");
  for (let at = 0; at < 100; at++) void files.write(`other ${at}`, "kept");
  assert.equal((await files.read("first"))?.value, "kept");
  assert.ok(files.backlog > 0);
  await files.settled();
  assert.equal(files.backlog, 0);
});

test("a reader sees whole values while several bridges write one key", async () => {
  const values = ["a", "b", "c", "d"].map((letter) => letter.repeat(1_000_000));
  await open().write("key", values[0]);
  const writing = Promise.all(values.map((value) => open().write("key", value)));
  for (let turn = 0; turn < 10; turn++) assert.ok(values.includes((await open().read("key"))?.value));
  await writing;
  assert.equal(paths().length, 1);
});

test("a file that is damaged, of another version or of another shape counts as absent", async () => {
  await open().write("key", "kept");
  assert.equal(await open({ version: 2 }).read("key"), undefined);
  assert.equal(await open({ parse: only("number") }).read("key"), undefined);
  for (const damaged of ["", "null", '{"version":1,"sav', '{"version":1,"value":"undated"}']) {
    writeFileSync(paths()[0], damaged);
    assert.equal(await open().read("key"), undefined);
  }
});

test("an expired file counts as absent, and the next writer deletes it", async () => {
  await open().write("old", "kept");
  const [old] = paths();
  const later = open({}, () => Date.now() + 2 * HOUR_MS);
  assert.equal(await later.read("old"), undefined);
  await later.write("new", "kept");
  await later.settled();
  assert.ok(!paths().includes(old));
});

test("a directory that cannot be written costs one line in the log", async () => {
  writeFileSync(join(process.env.XDG_STATE_HOME, "mcp-bridge"), "a file where the directory should be");
  const lines = [];
  const files = new StateFiles(FORMAT, pino({}, { write: (line) => lines.push(line) }));
  await files.write("key", "kept");
  await files.write("key", "kept");
  assert.equal(await files.read("key"), undefined);
  assert.equal(lines.length, 1);
});
