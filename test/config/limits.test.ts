import assert from "node:assert/strict";
import { test } from "node:test";
import { sizedLimits } from "../../src/config/schema/limits.ts";
import { top } from "./rig.ts";

const MIB = 1024 * 1024;

test("with memory to spare, the defaults stay at their greatest", (t) => {
  t.mock.method(process, "constrainedMemory", () => undefined);
  assert.deepEqual(sizedLimits({}, 64 * 1024 * MIB), {
    heldBytes: 1024 * MIB,
    responseBytes: 64 * MIB,
    clientSessions: 40_000,
  });
});

test("the defaults follow a container's limit, and a limit that is set stays", (t) => {
  t.mock.method(process, "constrainedMemory", () => 192 * MIB);
  const { heldBytes, heldBytesPerCaller, responseBytes, clientSessions } = top({}).limits;
  assert.deepEqual(
    [heldBytes, heldBytesPerCaller, responseBytes, clientSessions],
    [48 * MIB, 24 * MIB, 48 * MIB, 2048],
  );
  assert.equal(top({ limits: { heldBytes: 500 * MIB } }).limits.heldBytes, 500 * MIB);
});
