// A merged endpoint while its servers crash, start slowly or list what a client cannot take, and while it stops.

import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, test } from "node:test";
import { configFile, MISSING } from "../../cli/rig.ts";
import { until } from "../../support/polling.ts";
import { connect, ERAS, merged, SOON, said } from "./rig.ts";

const names = (...all) => all.map((name) => ({ name }));

for (const era of ERAS) {
  describe(`a ${era} client's merged endpoint`, { concurrency: 2 }, () => {
    test(
      "fails a call by the name of a server that crashes, and goes on with its next process",
      SOON,
      async (t) => {
        const { bridge, servers } = await merged(t, { a: {}, b: {} });
        const client = await connect(t, era, bridge.url);
        const other = said(await client.call("b__where"));
        const lost = client.call("a__slow");
        const { session } = await servers.a.next("slow");
        servers.a.script.tools = names("where", "fresh");
        await session.crash();
        assert.match((await lost).error.message, /"a"/);
        assert.match(said(await client.call("a__where")), /^legacy/);
        await client.next("notifications/tools/list_changed");
        await until(async () => (await client.tools()).includes("a__fresh"));
        assert.equal(said(await client.call("b__where")), other);
      },
    );

    test("gives a call that no list has to the server that is down, and to no other", SOON, async (t) => {
      const config = { search: true, mcpServers: { dead: { ...MISSING, prefix: "" } } };
      const { bridge, servers } = await merged(t, { up: { settings: { prefix: "" } } }, { config });
      const client = await connect(t, era, bridge.url);
      await client.call("where");
      assert.match((await client.call("deploy")).error.message, /"dead"/);
      assert.match(said(await client.call("call_read_only_tool", { name: "deploy" })), /"dead"/);
      assert.deepEqual(servers.up.seen("deploy"), []);
    });

    test("works without its state directory", SOON, async (t) => {
      const env = { XDG_STATE_HOME: join(configFile(t, {}), "below a file") };
      const { bridge } = await merged(t, { a: {}, b: {} }, { env });
      const client = await connect(t, era, bridge.url);
      await until(async () => (await client.tools()).length === 4);
      assert.match(said(await client.call("a__where")), /^legacy/);
      await bridge.stop();
      assert.equal((await bridge.exited).code, 0);
    });

    /** A call that waits for its server's first list, which comes when `release` is called. */
    async function waitingCall(t) {
      const held = [];
      const config = { timeouts: { drainMs: 30_000 } };
      const scripts = { a: { on: { "tools/list": (list) => held.push(list) } }, b: {} };
      const scene = await merged(t, scripts, { config });
      const { a } = scene.servers;
      const client = await connect(t, era, scene.bridge.url);
      const reply = client.call("a__where");
      // Requests are taken in order, so the call is in when this has come back.
      await client.call("b__where");
      const release = () => {
        delete a.script.on["tools/list"];
        for (const list of held) a.routine(list);
      };
      return { ...scene, reply, release };
    }

    test("finishes a call whose server was still starting when a drain began", SOON, async (t) => {
      const { bridge, reply, release } = await waitingCall(t);
      bridge.kill("SIGTERM");
      await bridge.waitForLog(({ msg }) => /stopping|draining/.test(msg));
      release();
      assert.match(said(await reply), /^legacy/);
    });

    test("gives such a call to the server that a reload has put in its place", SOON, async (t) => {
      const { bridge, reply, release, reload, mcpServers } = await waitingCall(t);
      reload({ mcpServers: { ...mcpServers, a: { ...mcpServers.a, env: { NEW: "1" } } } });
      await bridge.waitForLog(({ msg }) => msg === "reloaded");
      release();
      assert.match(said(await reply), /^legacy/);
    });
  });
}
