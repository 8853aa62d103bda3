// A server changes, by a reload or unheard, and no client is left with what it knew before.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { Client as ModernClient } from "@modelcontextprotocol/client";
import { StdioClientTransport as ModernStdio } from "@modelcontextprotocol/client/stdio";
import { Client as LegacyClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as LegacyStdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { bridgeFor, ledgerFor, mirror } from "../../cli/rig.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { stdioBridge } from "../../support/bridge.ts";
import { MODERN, modernClient } from "../../support/modern-client.ts";
import { scenes } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";

const INFO = { name: "desk", version: "1.0.0" };
const CHANGED = "notifications/tools/list_changed";
const namesOf = ({ tools }) => tools.map(({ name }) => name);

/** An official client behind a bridge of its own. Gives the tools that it lists when it is told of a change. */
async function watchTools(t, era, url) {
  const command = { ...stdioBridge({ config: { mcpServers: { back: { url } } } }), stderr: "ignore" };
  const client =
    era === "modern"
      ? new ModernClient(INFO, { versionNegotiation: { mode: { pin: MODERN } } })
      : new LegacyClient(INFO);
  const relisted = new Promise((resolve) => {
    client.fallbackNotificationHandler = async ({ method }) =>
      method === CHANGED && resolve(client.listTools());
  });
  t.after(() => client.close());
  await client.connect(era === "modern" ? new ModernStdio(command) : new LegacyStdio(command));
  if (era === "modern") await client.listen({ toolsListChanged: true });
  assert.ok(namesOf(await client.listTools()).includes("write"));
  return () => relisted.then(namesOf);
}

test("after a reload, clients of both eras behind a second bridge hear of it and get the new list", {
  timeout: 120_000,
}, async (t) => {
  async function announcing(...names) {
    const { settings, stop } = await serveOnStdio(new Puppet({ tools: names.map((name) => ({ name })) }));
    t.after(stop);
    return settings;
  }
  const filtered = await announcing("look", "write");
  // Each server before and after, and a tool that it has then. The ledger announces no changes itself.
  const changes = {
    filtered: [filtered, { ...filtered, tools: { deny: ["write"] } }, "look"],
    replaced: [await announcing("write"), await announcing("new"), "new"],
    quiet: [ledgerFor(t).server("legacy"), mirror(), "mirror"],
  };
  const configAt = (time) => ({
    mcpServers: Object.fromEntries(Object.entries(changes).map(([name, change]) => [name, change[time]])),
  });
  const back = await bridgeFor(t, { config: configAt(0) });
  const pairs = Object.keys(changes).flatMap((name) => ["legacy", "modern"].map((era) => [name, era]));
  const watchers = await Promise.all(pairs.map(([name, era]) => watchTools(t, era, `${back.url}/${name}`)));

  writeFileSync(back.configFile, JSON.stringify(configAt(1)));
  back.kill("SIGHUP");
  for (const [at, [name, era]] of pairs.entries()) {
    await t.test(`${name}, ${era}`, { timeout: 30_000 }, async () => {
      const names = await watchers[at]();
      assert.ok(!names.includes("write") && names.includes(changes[name][2]), names.join());
    });
  }
});

scenes("a modern server's cached list", {}, (scene) => {
  scene(
    "is dropped when a listen is opened again, since a change may have been missed",
    { era: "modern" },
    async ({ url, server }) => {
      let name = "old";
      const hints = { resultType: "complete", ttlMs: 3_600_000, cacheScope: "public" };
      server.script.on = {
        "subscriptions/listen": ({ id, params: { notifications }, notify }) =>
          notify("subscriptions/acknowledged", {
            notifications,
            _meta: { "io.modelcontextprotocol/subscriptionId": id },
          }),
        "tools/list": ({ reply }) => reply({ tools: [{ name, inputSchema: { type: "object" } }], ...hints }),
      };
      const session = await openSession(url);
      const stream = await session.get();
      const list = async () => namesOf((await session.request("tools/list")).result);
      assert.deepEqual(await list(), ["old"]);

      name = "new";
      (await server.next("subscriptions/listen")).reply({ resultType: "complete" });
      await stream.next(CHANGED);
      assert.deepEqual(await list(), ["new"]);
      stream.close();
    },
  );
});

test("a merged listen to a resource ends when a reload replaces its server, so that the client asks again", {
  timeout: 120_000,
}, async (t) => {
  const ledger = ledgerFor(t);
  const configOf = (word) => ({ merge: true, mcpServers: { a: ledger.server("legacy", { args: [word] }) } });
  const bridge = await bridgeFor(t, { config: configOf("old") });
  const client = modernClient(bridge.url);
  const filter = { resourceSubscriptions: ["test://a"] };
  const first = await client.listen(filter);
  assert.deepEqual(first.acknowledged.params.notifications, filter);

  writeFileSync(bridge.configFile, JSON.stringify(configOf("new")));
  bridge.kill("SIGHUP");
  assert.ok((await first.done).reply.result);
  const second = await client.listen(filter);
  await client.callTool("a__write", { key: "k", update: "test://a" });
  await second.next("notifications/resources/updated");
  second.close();
});
