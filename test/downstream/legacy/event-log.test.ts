import assert from "node:assert/strict";
import { test } from "node:test";
import { EventLog } from "../../../src/downstream/legacy/event-log.ts";
import { Quota } from "../../../src/runtime/quota.ts";

const TWO_MINUTES = 120_000;

/** Each event takes ten bytes. One that is added with no time was never written. */
function logOf({ maxBytes = Infinity, total = Infinity, perCaller = total } = {}) {
  const heldBytes = new Quota("heldBytes", { total, perCaller });
  const log = new EventLog(maxBytes, heldBytes, "ann");
  let sequence = 0;
  return {
    log,
    heldBytes,
    add: (writtenAt?: number) => log.add({ stream: 1, sequence: ++sequence, text: "0123456789", writtenAt }),
    kept: () => log.missed(1, 0).map((event) => event.sequence),
  };
}

test("an event is kept for two minutes after it was written, and longer if it never was", () => {
  const { log, heldBytes, add, kept } = logOf();
  add(5);
  add();
  log.expire(5 + TWO_MINUTES - 1);
  assert.deepEqual(kept(), [1, 2]);
  log.expire(5 + TWO_MINUTES);
  assert.deepEqual([kept(), heldBytes.used], [[2], 10]);
});

for (const [bound, limits] of Object.entries({
  "half of heldBytes": { total: 60 },
  "half of its caller's share of heldBytes": { perCaller: 60 },
})) {
  test(`events that were delivered are dropped beyond ${bound}`, () => {
    const { heldBytes, add, kept } = logOf(limits);
    for (const writtenAt of [undefined, 0, 0]) add(writtenAt);
    assert.deepEqual(kept(), [1, 2, 3]);
    add();
    assert.deepEqual([kept(), heldBytes.used], [[1, 4], 20]);
  });
}

test("beyond its size, the oldest event that was delivered makes room", () => {
  const { add, kept } = logOf({ maxBytes: 30 });
  for (const writtenAt of [undefined, 0, 0]) add(writtenAt);
  assert.deepEqual(kept(), [1, 2, 3]);
  add();
  assert.deepEqual(kept(), [1, 3, 4]);
});
