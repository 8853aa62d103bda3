import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { startBridge } from "../../support/bridge.ts";
import { clientOf, stopNow } from "../../support/fleet.ts";
import { reportOf } from "../../support/ledger.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { ASKABLE, retryOf } from "../../support/questions.ts";
import { textOf } from "../../support/scenes.ts";
import { unread } from "../../support/unread.ts";
import { heap, KIB, ledger, legacy, MIB, modern, overloaded, puppetOn, refused, SLOW } from "./rig.ts";

async function start(t, env, limits = {}) {
  const bridge = await startBridge({ config: { limits, mcpServers: { legacy, modern } }, env });
  t.after(() => stopNow(bridge));
  return bridge;
}

const peakResident = ({ pid }) =>
  KIB * Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]);

test(
  "64 slow readers keep the process within twice heldBytes, and get a result or a reason",
  SLOW,
  async (t) => {
    const [heldBytes, bytes] = [256 * MIB, 8 * MIB];
    const bridge = await start(t, {}, { heldBytes });
    const args = { key: "fetch", bytes, held: true };
    const waiting = Array.from({ length: 64 }, () =>
      unread(`${bridge.url}/modern`, args, { accept: "application/json" }),
    );
    await eventually(() => assert.equal(ledger.entries("began", "fetch").length, 64));
    ledger.release("fetch");
    let dropped = 0;
    for (const response of await Promise.all(waiting)) {
      const { result, error } = await json(response);
      if (result) assert.equal(Buffer.byteLength(result.content[0].text), bytes);
      else {
        refused({ error }, /result of \d+ bytes was dropped.* Raise limits.heldBytes/);
        assert.deepEqual(error.data, { reason: "no_room", retryable: false });
        dropped++;
      }
    }
    assert.ok(dropped > 0 && dropped <= 32, `${dropped} were dropped`);
    assert.ok(peakResident(bridge) <= 2 * heldBytes, `${peakResident(bridge)} bytes were resident`);
    await bridge.waitForLog(({ cause }) => /was dropped/.test(cause));
    reportOf(await clientOf(bridge, "modern").callTool("write", { key: "after", bytes }));
  },
);

test("by default, calls that would fill a small heap get 503, and the others finish", SLOW, async (t) => {
  const client = clientOf(await start(t, heap(64)), "modern");
  const args = { key: "large", held: true, padding: "x".repeat(900_000) };
  const refusals = [];
  const calls = Array.from({ length: 100 }, async () => {
    const outcome = await client.callTool("write", args);
    if (outcome.error) refusals.push(outcome);
    else reportOf(outcome);
  });
  await eventually(() => assert.equal(ledger.entries("began", "large").length + refusals.length, 100));
  ledger.release("large");
  await Promise.all(calls);
  assert.ok(refusals.length > 0 && refusals.length < 100);
  for (const outcome of refusals) overloaded(outcome, "heldBytes");
});

for (const padding of [20_000, 0]) {
  test(
    `by default, parked calls of ${padding} bytes get 503 before they fill a small heap`,
    SLOW,
    async (t) => {
      const client = clientOf(await start(t, heap(64)), "legacy");
      const params = { name: "ask", arguments: { key: "many", questions: 1, padding: "x".repeat(padding) } };
      const first = await client.request("tools/call", params);
      let last = first;
      while (last.result) last = await client.request("tools/call", params);
      overloaded(last, "heldBytes");
      assert.equal(last.status, 503);
      reportOf(await client.request("tools/call", retryOf(params, first)));
    },
  );
}

test("by default, the outcomes that are kept for repeated retries fit in a small heap", SLOW, async (t) => {
  const answer = async ({ elicit, say }) => {
    await elicit("Sure?").answer;
    say("x".repeat(500_000));
  };
  const { bridge } = await puppetOn(t, serveOnStdio, {}, { on: { "tools/call": answer } });
  const client = modernClient(bridge.url, { capabilities: ASKABLE });
  const call = async () => {
    const retry = retryOf({ name: "job" }, await client.request("tools/call", { name: "job" }), "yes");
    textOf(await client.request("tools/call", retry));
    return retry;
  };
  const first = await call();
  for (let calls = 0; calls < 20; calls++) await call();
  textOf(await client.request("tools/call", await call()));
  refused(await client.request("tools/call", first), /requestState/);
});
