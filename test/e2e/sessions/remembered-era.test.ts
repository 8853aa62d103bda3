// What one run of the bridge has found out about a server's era, as the next run meets it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { bridgeFor } from "../../cli/rig.ts";
import { Puppet, type Script } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { modernClient } from "../../support/modern-client.ts";
import { textOf } from "../../support/scenes.ts";
import { newStateHome } from "../../support/state-directory.ts";

/** Gives the server, and a function that runs a bridge for one call of a modern client. */
async function runsOf(t, script: Script) {
  const server = new Puppet(script);
  const { settings, stop } = await serveOnStdio(server);
  t.after(stop);
  const options = { config: { mcpServers: { settings } }, env: { XDG_STATE_HOME: newStateHome() } };
  async function run() {
    const bridge = await bridgeFor(t, options);
    const [era] = textOf(await modernClient(bridge.url).callTool("where")).split(" ");
    await bridge.stop();
    return { era, saidHarmless: bridge.logs.some(({ msg }) => /harmless/.test(msg)) };
  }
  return { server, run };
}

test("a server that refuses the probe, as the Python SDK does loudly, gets it once, and the log calls that harmless", async (t) => {
  const { server, run } = await runsOf(t, {
    on: { "server/discover": ({ fail }) => fail(-32602, "Invalid request parameters") },
  });
  assert.deepEqual(await run(), { era: "legacy", saidHarmless: true });
  assert.deepEqual(await run(), { era: "legacy", saidHarmless: false });
  assert.equal(server.seen("server/discover").length, 1);
});

test("a server that was replaced between runs serves the first call, in its new era", async (t) => {
  const { server, run } = await runsOf(t, {});
  for (const era of ["legacy", "modern", "legacy"] as const) {
    server.script.era = era;
    assert.equal((await run()).era, era);
  }
});

test("a server whose probe failed is probed again by the next run", async (t) => {
  const { server, run } = await runsOf(t, {
    era: "both",
    on: { "server/discover": ({ fail }) => fail(-32603, "Not ready") },
  });
  assert.equal((await run()).era, "legacy");
  server.script.on = {};
  assert.equal((await run()).era, "modern");
});
