import assert from "node:assert/strict";
import { test } from "node:test";
import { clientOf } from "../../support/fleet.ts";
import { as, capped, ledger, overloaded, SLOW } from "./rig.ts";

const refusalsIn = ({ logs }) => logs.filter(({ msg }) => msg === "a limit refused work");

test(
  "a limit that refuses 50 calls is logged once with its remedy, and the rest counted",
  SLOW,
  async (t) => {
    const bridge = await capped(t, { limits: { calls: 2 } });
    const ann = clientOf(bridge, "modern", as("ann"));
    const held = ann.callTool("write", { key: "only", held: true });
    await ledger.saw("began", "only");
    for (const outcome of await Promise.all(Array.from({ length: 50 }, () => ann.callTool("write"))))
      overloaded(outcome, "callsPerCaller");
    assert.equal((await bridge.waitForLog(({ msg }) => /refusals out of the log/.test(msg))).lines, 49);
    assert.deepEqual(
      refusalsIn(bridge).map(({ level, server, caller, cause }) => [level, server, caller, cause]),
      [["warn", "modern", "ann", "The limit callsPerCaller (1) is reached. Raise limits.callsPerCaller"]],
    );
    assert.ok(Number((await ann.callTool("write")).headers["retry-after"]) >= 9);
    ledger.release("only");
    await held;
  },
);
