import assert from "node:assert/strict";
import { test } from "node:test";
import { PerCallerCache } from "../../src/runtime/per-caller-cache.ts";

function ledgerOf(t, total, perCaller) {
  const dropped = [];
  const ledger = new PerCallerCache({ total, perCaller }, (key) => dropped.push(key));
  t.after(() => ledger.close());
  return { ledger, dropped };
}

test("a caller at its share loses its own oldest entry", (t) => {
  const { ledger, dropped } = ledgerOf(t, 100, 2);
  ledger.add("bob", "b", true, 1000);
  for (const key of ["1", "2", "3"]) ledger.add("ann", key, true, 1000);
  assert.deepEqual(dropped, ["1"]);
});

test("at the total, the caller who has most makes room", (t) => {
  const { ledger, dropped } = ledgerOf(t, 10, 10);
  ledger.add("bob", "small", true, 1000, 1);
  ledger.add("ann", "large", true, 1000, 9);
  ledger.add("bob", "next", true, 1000, 1);
  assert.deepEqual(dropped, ["large"]);
});

test("an entry is its caller's alone, until it expires", (t) => {
  const { ledger, dropped } = ledgerOf(t, 10, 10);
  ledger.add("ann", "key", "value", 60_000);
  assert.deepEqual([ledger.get("ann", "key"), ledger.get("bob", "key")], ["value", undefined]);
  ledger.expire(performance.now() + 60_000);
  assert.deepEqual([ledger.get("ann", "key"), dropped], [undefined, ["key"]]);
});
