import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, test } from "node:test";
import { pino } from "pino";
import { Copies } from "../../../src/adapters/merge/copies.ts";
import { MAX_BACKLOG, RememberedLists } from "../../../src/adapters/merge/remembered.ts";
import { stateFolder } from "../../../src/cluster/state-files.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { newStateHome } from "../../support/state-directory.ts";

const fixture = (name) => JSON.parse(readFileSync(new URL(`fixtures/${name}.json`, import.meta.url), "utf8"));
const newRun = () => new RememberedLists(pino({ level: "silent" }), new Copies());
const LARGE = Fields.of({ tools: [{ name: "a", description: "long ".repeat(500) }] });

function store(name, file) {
  mkdirSync(stateFolder("lists"), { recursive: true });
  writeFileSync(join(stateFolder("lists"), name), JSON.stringify({ ...file, savedAt: Date.now() }));
}

beforeEach(() => {
  process.env.XDG_STATE_HOME = newStateHome();
});

test("a file of version 1 opens whole, and only with its own key", async () => {
  for (const key of ["a key", "another key"]) store(`${hash("sha256", key)}.json`, fixture("lists-v1"));
  const { results } = await newRun().recall("a key");
  assert.equal(Fields.of(results).json, '{"tools/list":{"tools":[{"name":"a","n":1.10}]}}');
  assert.equal(await newRun().recall("another key"), undefined);
});

test("so does one that has its large list in a second file", async () => {
  for (const [name, file] of Object.entries(fixture("lists-v1-large"))) store(name, file);
  const { results } = await newRun().recall("a key");
  assert.equal(Fields.of(results).json, Fields.of({ handshake: {}, "tools/list": LARGE }).json);
});

test("callers who have the same large list share one file, and one copy in memory", async () => {
  const first = newRun();
  for (const caller of ["ann", "bob", "cy"]) first.remember(caller, { tools: Fields.parse(LARGE.json) });
  await first.settled();
  const files = readdirSync(stateFolder("lists")).map((name) => join(stateFolder("lists"), name));
  const large = files.filter((file) => statSync(file).size > LARGE.byteLength);
  assert.deepEqual([files.length, large.length], [4, 1]);

  const second = newRun();
  const [ann, bob] = await Promise.all([second.recall("ann"), second.recall("bob")]);
  assert.equal(ann.results.tools.json, LARGE.json);
  assert.equal(ann.results.tools, bob.results.tools);

  rmSync(large[0]);
  assert.equal(await first.recall("ann"), undefined);
  first.remember("ann", { tools: LARGE });
  assert.equal((await first.recall("bob")).results.tools.json, LARGE.json);
});

test("lists that come while the disk is far behind are not remembered", async () => {
  const lists = newRun();
  for (let at = 0; at <= MAX_BACKLOG; at++) lists.remember(`caller ${at}`, { tools: Fields.EMPTY });
  await lists.settled();
  assert.equal(readdirSync(stateFolder("lists")).length, MAX_BACKLOG);
});
