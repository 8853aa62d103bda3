import assert from "node:assert/strict";
import { test } from "node:test";
import { acceptable, perform, type Run } from "./runs.ts";

/** One test for each run. */
export function testRuns(runs: Run[]) {
  for (const run of runs) {
    test(`the suite finds no fault in ${run.name} (${run.revision}, ${run.title})`, async () => {
      const failed = (await perform(run)).filter((outcome) => !acceptable(outcome));
      assert.deepEqual(failed, []);
    });
  }
}
