import assert from "node:assert/strict";
import { test } from "node:test";
import { isAbandoned, victimFor } from "../../../src/upstream/sessions/eviction.ts";

const NOW = 1_000_000;
const ANN = { caller: "ann", since: NOW };
const CLIENT = { loopback: true };
const idleFor = (ms, caller, more = {}) => ({ caller, idleSince: NOW - ms, ...more });

test("room is made from what holds nothing, what was left, the caller's own clients, and then the longest idle", () => {
  const idle = [
    idleFor(50_000, "bob"),
    idleFor(40_000, "ann"),
    idleFor(20_000, "bob", { client: CLIENT }),
    idleFor(9000, "ann", { client: CLIENT }),
    idleFor(5000, "bob", { client: CLIENT, leftAt: NOW - 5000 }),
    idleFor(0, "bob", { holdsNothing: true }),
  ];
  const left = new Set(idle);
  const order = idle.map(() => {
    const victim = victimFor(ANN, [...left], NOW);
    left.delete(victim);
    return idle.indexOf(victim);
  });
  assert.deepEqual(order, [5, 4, 3, 0, 1, -1]);
});

test("a client that has only just been active is waited for, but not for long", () => {
  const idle = [idleFor(50_000, "bob"), idleFor(10, "ann", { client: CLIENT })];
  assert.equal(victimFor(ANN, idle, NOW), undefined);
  assert.equal(victimFor(ANN, idle, NOW + 1000), idle[1]);
  assert.equal(victimFor({ ...ANN, since: NOW - 2000 }, idle, NOW), idle[0]);
});

test("a client that has left gets ten seconds on loopback, and ten minutes elsewhere", () => {
  const after = (ms, loopback) => isAbandoned({ leftAt: NOW - ms, client: { loopback } }, NOW);
  assert.deepEqual(
    [after(9999, true), after(10_000, true), after(599_999, false), after(600_000, false)],
    [false, true, false, true],
  );
});
