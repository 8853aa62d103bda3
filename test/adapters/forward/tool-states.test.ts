import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { ToolStates } from "../../../src/adapters/forward/tool-states.ts";
import { stateFolder } from "../../../src/cluster/state-files.ts";
import { Stop } from "../../../src/runtime/stop.ts";
import { newStateHome } from "../../support/state-directory.ts";

const IDLE_MS = 60_000;
const ADDRESS = { host: "127.0.0.1", port: 8808 };

beforeEach(() => {
  process.env.XDG_STATE_HOME = newStateHome();
});

let runs = 0;
function bridge(listen: object | string = ADDRESS, store = {}) {
  const cluster = { id: `run-${++runs}`, shared: false, ...store };
  const log = { info() {} };
  return new ToolStates({
    identity: "s",
    listen,
    cluster,
    log,
    timeouts: { idleMs: IDLE_MS },
    closing: new Stop(),
  });
}

async function connect(states, resumed = false) {
  const session = states.open("ann", "ann's");
  await session.connected(resumed);
  return session;
}

async function runTool(states) {
  const session = await connect(states);
  session.state.toolRan = true;
  session.toolRuns();
  return session;
}

for (const [where, listen, loss] of [
  ["on a fixed port", ADDRESS, "restarted"],
  ["on stdio", "stdio", undefined],
  ["on a random port", { ...ADDRESS, port: 0 }, undefined],
]) {
  test(`the next run of a bridge ${where} finds ${loss ? "the" : "no"} loss`, async () => {
    const first = bridge(listen);
    await runTool(first);
    await first.close();
    assert.equal((await connect(bridge(listen))).state.loss, loss);
  });
}

test("a process does not take its own note for a restart, and a resumed session has lost nothing", async () => {
  const first = bridge();
  (await runTool(first)).ended();
  assert.equal((await connect(first)).state.loss, undefined);
  await first.close();
  const next = bridge();
  assert.equal((await connect(next, true)).state.loss, undefined);
  await next.close();
});

test("a note lasts as long as its session, and not for ever after it", async (t) => {
  t.mock.timers.enable({ apis: ["setInterval", "Date"], now: Date.now() });
  const first = bridge();
  await runTool(first);
  for (let spells = 0; spells < 4; spells++) t.mock.timers.tick(IDLE_MS);
  await first.close();
  t.mock.timers.tick(IDLE_MS - 1);
  assert.equal((await connect(bridge())).state.loss, "restarted");
  t.mock.timers.tick(IDLE_MS);
  assert.equal((await connect(bridge())).state.loss, undefined);
});

test("a session does not wait for a Redis that is slow, and learns of its loss later", async () => {
  let answer = (_writer: string) => {};
  const get = () =>
    new Promise((resolve) => {
      answer = resolve;
    });
  const { state } = await connect(bridge(ADDRESS, { shared: true, records: { get } }));
  assert.equal(state.loss, undefined);
  answer("another-replica");
  await setImmediate();
  assert.equal(state.loss, "restarted");
});

test("a note of version 1 opens", async (t) => {
  t.mock.timers.enable({ apis: ["Date"], now: 1_800_000_000_000 });
  mkdirSync(stateFolder("callers"), { recursive: true });
  writeFileSync(
    join(stateFolder("callers"), "63a0c4d3def43b1e279feb0a19c94306d567c9f19b406eee5584b458e808493c.json"),
    '{"version":1,"savedAt":1800000000000,"value":{"text":"earlier-run","expiresAt":1800000090000}}',
  );
  assert.equal((await connect(bridge())).state.loss, "restarted");
});
