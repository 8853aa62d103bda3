import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Quota } from "../../src/runtime/quota.ts";
import { ClientOutbox } from "../../src/transport/client-outbox.ts";
import { MIB } from "./rig.ts";

/** An outbox with `bytes` in it, whose reader takes one slice each time the test says so. */
async function behind(t, bytes: number) {
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const heldBytes = new Quota("heldBytes", { total: 64 * MIB, perCaller: Infinity });
  const [logged, cuts, writes] = [[], [], []];
  const logRefusal = ({ message }, caller) => logged.push(`${caller}: ${message}`);
  const limits = { requestBytes: MIB, bufferedBytes: MIB, heldBytes, logRefusal };
  const outbox = new ClientOutbox(limits, "ann", (why) => cuts.push(why));
  outbox.connect((_pieces, _whole, done) => writes.push(done));
  outbox.push(["x".repeat(bytes)]);
  await nextTurn();
  const halfMinute = () => t.mock.timers.tick(30_000);
  return { outbox, heldBytes, logged, cuts, halfMinute, read: () => writes.shift()() };
}

test("a reader that is far behind stays while it reads, and is cut and logged when it stops", async (t) => {
  const { heldBytes, logged, cuts, halfMinute, read } = await behind(t, 20 * MIB);
  for (let times = 0; times < 4; times++) {
    read();
    halfMinute();
  }
  assert.deepEqual([cuts, heldBytes.used], [[], 20 * MIB]);
  halfMinute();
  assert.deepEqual([cuts.length, heldBytes.used], [1, 0]);
  assert.deepEqual(logged, [
    `ann: A client was cut off, since it has read nothing for 30 s, while ${19 * MIB} bytes waited`,
  ]);
});

test("a paused reader with less than bufferedBytes waiting stays until memory is short", async (t) => {
  const { heldBytes, cuts, halfMinute } = await behind(t, MIB / 2);
  halfMinute();
  halfMinute();
  assert.deepEqual(cuts, []);
  heldBytes.reserve("bob", 40 * MIB);
  halfMinute();
  assert.equal(cuts.length, 1);
});

test("a paused reader does not keep a finished response for ever", async (t) => {
  const { outbox, cuts, halfMinute } = await behind(t, MIB / 2);
  const finished = outbox.finish();
  halfMinute();
  await finished;
  assert.equal(cuts.length, 1);
});

test("a reader whose results fill the memory still gets small messages, but no flood", async (t) => {
  const { outbox, cuts } = await behind(t, 70 * MIB);
  const send = (count) => Array.from({ length: count }, () => outbox.push(["x".repeat(1024)]));
  send(1000);
  assert.deepEqual(cuts, []);
  send(100);
  assert.match(cuts[0], /reads too slowly .* Raise limits.heldBytes/);
});

test("the memory of a message is given back once it has been read", async (t) => {
  const { outbox, heldBytes, read } = await behind(t, MIB);
  while (outbox.backlog > 0) read();
  assert.equal(heldBytes.used, 0);
});
