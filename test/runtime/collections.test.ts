import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { BoundedMap, ChurnMap } from "../../src/runtime/collections.ts";

test("a ChurnMap holds what a Map holds, in the same order, across its renewals", () => {
  const agrees = (steps) => {
    const [churn, map] = [new ChurnMap(), new Map()];
    steps.forEach(([adds, key], value) => {
      if (adds) for (const each of [churn, map]) each.set(key, value);
      else assert.equal(churn.delete(key), map.delete(key));
    });
    assert.deepEqual([...churn], [...map]);
  };
  const steps = fc.array(fc.tuple(fc.boolean(), fc.nat(5)), { minLength: 1500, maxLength: 2000 });
  fc.assert(fc.property(steps, agrees), { seed: 1, numRuns: 10 });
});

test("a full BoundedMap forgets its older half", () => {
  const map = new BoundedMap(4);
  for (const key of "abcdde") map.set(key, true);
  assert.deepEqual([...map.keys()], ["c", "d", "e"]);
});
