import assert from "node:assert/strict";
import { test } from "node:test";
import { clientOf } from "../../support/fleet.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { as, capped, KIB, ledger, MIB, overloaded, refused, SLOW } from "./rig.ts";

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

test("what is refused before the pipeline is logged too", SLOW, async (t) => {
  const bridge = await capped(t, { limits: { requestBytes: MIB, heldBytes: MIB, clientSessions: 2 } });
  const logged = (caller, pattern) =>
    bridge.waitForLog((line) => line.caller === caller && pattern.test(line.cause));
  const send = (client, bytes) => client.callTool("write", { padding: "x".repeat(bytes) });

  overloaded(await send(clientOf(bridge, "modern", as("ann")), 600 * KIB), "heldBytesPerCaller");
  await logged("ann", /Raise limits.heldBytesPerCaller/);

  const open = () => legacySession("websocket", `${bridge.url}/modern`, as("bob"));
  const socket = await open();
  t.after(() => socket.close());
  refused(await send(socket, MIB), /limits.requestBytes/);
  await logged("bob", /limits.requestBytes/);
  overloaded((await open()).greeting, "clientSessionsPerCaller");
  await logged("bob", /Raise limits.clientSessionsPerCaller/);
});
