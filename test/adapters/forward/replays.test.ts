import assert from "node:assert/strict";
import { test } from "node:test";
import { Replays } from "../../../src/adapters/forward/replays.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { bytesIn } from "../../../src/protocol/message.ts";
import { Quota } from "../../../src/runtime/quota.ts";
import { Stop } from "../../../src/runtime/stop.ts";

const HELD_BYTES = 1_000_000;
const REPLY = { result: Fields.of({ text: "x".repeat(60_000) }) };

/** The replays of several servers of one bridge, which has each kept one for "ann". */
function servers(t, count: number) {
  t.mock.timers.enable({ apis: ["setInterval"] });
  const context = {
    limits: { heldBytes: HELD_BYTES },
    heldBytes: new Quota("heldBytes", { total: HELD_BYTES, perCaller: Infinity }),
    timeouts: { parkMs: 60_000 },
    cluster: { shared: false },
    closing: new Stop(),
  };
  const all = Array.from({ length: count }, () => new Replays(context, { delete() {} }));
  for (const replays of all) replays.keep("ann", "handle", "binding", REPLY);
  return { ...context, all, kept: () => all.filter((replays) => replays.find("ann", "handle")).length };
}

test("the replays of all servers count toward heldBytes, and take half of it at most", (t) => {
  const { heldBytes, kept } = servers(t, 100);
  assert.equal(kept(), Math.floor(HELD_BYTES / 2 / bytesIn(REPLY)));
  assert.equal(heldBytes.used, kept() * bytesIn(REPLY));
});

test("replays give way to other work, also on a server that gets no request", (t) => {
  const { heldBytes, kept } = servers(t, 3);
  heldBytes.reserve("bob", HELD_BYTES / 2 - bytesIn(REPLY));
  t.mock.timers.tick(1000);
  assert.equal(kept(), 1);
});

test("a server that closes gives their bytes back, and keeps none that comes late", (t) => {
  const { heldBytes, closing, all } = servers(t, 1);
  closing.abort();
  all[0].close();
  all[0].keep("ann", "late", "binding", REPLY);
  assert.equal(heldBytes.used, 0);
});
