// A task that a legacy client starts on a legacy server only passes through the bridge.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { startBridge } from "../../support/bridge.ts";
import { textOf } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";

test("a drain waits for a task until its result is fetched, and not for one that is over", async (t) => {
  const on = {
    "tools/call": ({ params, reply }) =>
      reply({ task: { taskId: params.name, status: "working", ttl: 600_000 } }),
    "tasks/get": ({ params, reply }) =>
      reply({ ...params, status: params.taskId === "failing" ? "failed" : "completed" }),
    "tasks/cancel": ({ params, reply }) => reply({ ...params, status: "cancelled" }),
    "tasks/result": ({ say }) => say("the result"),
  };
  const { settings, stop } = await serveOnStdio(new Puppet({ on }));
  t.after(stop);
  const bridge = await startBridge({ config: { mcpServers: { one: settings } } });
  t.after(bridge.stop);
  const client = await openSession(bridge.url);
  for (const name of ["slow", "failing", "unwanted"]) await client.request("tools/call", { name, task: {} });
  for (const taskId of ["slow", "failing"]) await client.request("tasks/get", { taskId });
  await client.request("tasks/cancel", { taskId: "unwanted" });

  bridge.kill("SIGTERM");
  await bridge.waitForLog(({ msg }) => msg === "draining");
  await sleep(500);
  assert.equal(textOf(await client.request("tasks/result", { taskId: "slow" })), "the result");
  assert.deepEqual(await bridge.exited, { code: 0, signal: null });
  assert.deepEqual(
    bridge.logs.filter(({ level }) => level === "warn"),
    [],
  );
});
