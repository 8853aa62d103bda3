import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { ALWAYS_SKIPPED, CLIENT_RUNS, SERVER_RUNS } from "./runs.ts";

test("the docs state the tallies that the conformance tests enforce", () => {
  const page = readFileSync(new URL("../../docs/compatibility.md", import.meta.url), "utf8");
  const stated = Array.from(page.matchAll(/^\| `(.+?)` \| ([\d-]+) \|.* (\d+\/\d+) \|$/gm), (row) =>
    row.slice(1),
  );
  const enforced = [...SERVER_RUNS, ...CLIENT_RUNS].map(({ name, revision, scenarios }) => {
    const passable = scenarios.filter((scenario) => !ALWAYS_SKIPPED.has(scenario));
    return [name, revision, `${passable.length}/${scenarios.length}`];
  });
  assert.deepEqual(stated, enforced);
});
