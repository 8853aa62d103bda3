import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { clientOf, gaugeReaches } from "../../support/fleet.ts";
import { park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { eventually } from "../../support/polling.ts";
import { as, capped, ledger, legacy, refused, SLOW } from "./rig.ts";

describe("the timeouts", { ...SLOW, concurrency: 3 }, () => {
  test("startMs and callMs fail a call by name", async (t) => {
    const mute = { command: process.execPath, args: ["-e", "process.stdin.resume()"] };
    const starting = await capped(t, { timeouts: { startMs: 200 }, mcpServers: { mute } });
    refused(await clientOf(starting, "mute").request("tools/list"), /200 ms \(timeouts.startMs\)/);
    const bridge = await capped(t, { timeouts: { callMs: 1000 } });
    for (const server of ["legacy", "modern"]) {
      const client = clientOf(bridge, server);
      await eventually(async () => reportOf(await client.callTool("write", { key: "quick" })));
      refused(await client.callTool("write", { key: `late-${server}`, held: true }), /timeouts.callMs/);
      await ledger.saw("cancelled", `late-${server}`);
    }
  });

  test("parkMs, taskMs and idleMs give back what nobody comes for", async (t) => {
    const timeouts = { parkMs: 300, taskMs: 300, idleMs: 300 };
    const bridge = await capped(t, { timeouts, mcpServers: { legacy: { ...legacy, taskAfterMs: 1 } } });
    await (await legacySession("streamable", `${bridge.url}/legacy`)).close(true);
    await gaugeReaches(bridge, "client_sessions", 0);
    const retry = await park(clientOf(bridge, "legacy", as("ann")), "forgotten");
    const bob = clientOf(bridge, "legacy", { ...as("bob"), capabilities: WITH_TASKS });
    const { taskId } = (await bob.callTool("write", { key: "forgotten", held: true })).result;
    for (const gauge of ["parked_calls", "tasks"]) await gaugeReaches(bridge, gauge, 0);
    await gaugeReaches(bridge, "sessions", 1);
    refused(await clientOf(bridge, "legacy", as("ann")).request("tools/call", retry), /has expired/);
    refused(await bob.request("tasks/get", { taskId }), /has expired/);
  });
});

test("keepAliveMs is how long an idle connection stays open", async (t) => {
  const { url } = await capped(t, { timeouts: { keepAliveMs: 620_000 } });
  assert.equal((await fetch(new URL("/healthz", url))).headers.get("keep-alive"), "timeout=620");
});
