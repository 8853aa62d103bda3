import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pino } from "pino";
import { RememberedLists } from "../../../src/adapters/merge/remembered.ts";
import { stateFolder } from "../../../src/cluster/state-files.ts";

const FIXTURE = JSON.parse(readFileSync(new URL("fixtures/lists-v1.json", import.meta.url), "utf8"));

test("a file of version 1 opens whole, and only with its own key", async () => {
  mkdirSync(stateFolder("lists"), { recursive: true });
  for (const key of ["a key", "another key"]) {
    writeFileSync(
      join(stateFolder("lists"), `${hash("sha256", key)}.json`),
      JSON.stringify({ ...FIXTURE, savedAt: Date.now() }),
    );
  }
  const lists = new RememberedLists(pino({ level: "silent" }));
  assert.equal(
    (await lists.recall("a key")).results.json,
    '{"tools/list":{"tools":[{"name":"a","n":1.10}]}}',
  );
  assert.equal(await lists.recall("another key"), undefined);
});
