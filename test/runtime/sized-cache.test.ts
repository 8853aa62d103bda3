import assert from "node:assert/strict";
import { test } from "node:test";
import { getHeapStatistics } from "node:v8";
import { sizedCache } from "../../src/runtime/sized-cache.ts";

test("values, long keys and the entries themselves count", () => {
  for (const [keyLength, size, fitting] of [
    [2, 9486, 10],
    [9488, 0, 10],
    [3, 0, 194],
  ]) {
    const cache = sizedCache(100_000, () => size);
    for (let at = 10; at < (size ? 100 : 1000); at++) cache.set(String(at).padEnd(keyLength), {});
    assert.equal(cache.size, fitting);
  }
});

test("no cache takes more than a sixteenth of the heap", () => {
  const cache = sizedCache(Infinity, () => getHeapStatistics().heap_size_limit / 64);
  for (const key of "abcdef") cache.set(key, {});
  assert.deepEqual([...cache.keys()], ["f", "e", "d"]);
});
