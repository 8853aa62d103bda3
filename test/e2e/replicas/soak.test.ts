import assert from "node:assert/strict";
import { test } from "node:test";
import { soak } from "../../../scripts/soak/run.ts";

test("while servers, replicas and Redis fail, every request ends, none runs twice, and nothing leaks", {
  timeout: 400_000,
}, async () => {
  const { report, violations } = await soak(0.1, 1);
  assert.equal(violations.length, 0, [report, ...violations.slice(0, 20)].join("\n"));
});
