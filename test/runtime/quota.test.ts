import assert from "node:assert/strict";
import { test } from "node:test";
import { Quota } from "../../src/runtime/quota.ts";

function retryAfter(quota: Quota, caller: string, amount: number) {
  try {
    quota.check(caller, amount);
  } catch (error) {
    return error.details.headers?.["retry-after"];
  }
  assert.fail("It was not refused");
}

for (const [what, total, share] of [
  ["the total", 10, Infinity],
  ["a caller's share", 100, 10],
]) {
  test(`Retry-After grows to a minute while ${what} stays used up, and starts anew once there was room`, (t) => {
    let now = 0;
    t.mock.method(performance, "now", () => now);
    const quota = new Quota("heldBytes", { total, perCaller: share });
    const held = quota.reserve("ann", 8);
    assert.equal(retryAfter(quota, "ann", 5), "1");
    now = 40_000;
    // Small requests come and go, and make no room for the large one.
    quota.reserve("ann", 1).release();
    assert.equal(retryAfter(quota, "ann", 5), "40");
    now = 3_600_000;
    assert.equal(retryAfter(quota, "ann", 5), "60");
    held.resize(5).resize(8);
    assert.equal(retryAfter(quota, "ann", 5), "1");
  });

  test(`what is larger than ${what} is promised no time`, () => {
    assert.equal(retryAfter(new Quota("heldBytes", { total, perCaller: share }), "ann", 11), undefined);
  });
}
