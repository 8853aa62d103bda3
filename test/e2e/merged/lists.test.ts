// A merged list neither fails nor hangs, and is remembered between runs.

import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { MISSING } from "../../cli/rig.ts";
import { modernClient } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";
import { startRedis } from "../../support/redis.ts";
import { CALLERS } from "../../support/scenes.ts";
import { newStateHome } from "../../support/state-directory.ts";
import { cast, connect, ERAS, merged, SOON, said } from "./rig.ts";

const CHANGED = "notifications/tools/list_changed";
const only = (name) => ({ tools: [{ name }] });
const starts = (servers) => Object.values(servers).map(({ started }) => started.entries.length);

for (const era of ERAS) {
  describe(`a ${era} client's merged list`, { concurrency: 3 }, () => {
    test("leaves out a dead server and an invalid tool, and announces a late server", SOON, async (t) => {
      const { promise, resolve } = withResolvers();
      const scripts = {
        good: { tools: [{ name: "where" }, { name: "bad", inputSchema: { type: "string" } }, { name: 7 }] },
        late: { ...only("where"), started: () => promise },
      };
      const { bridge } = await merged(t, scripts, { config: { mcpServers: { dead: MISSING } } });
      const client = await connect(t, era, bridge.url);
      assert.match(said(await client.call("good__where")), /^legacy/);
      assert.deepEqual(await client.tools(), ["good__where"]);
      assert.match((await client.call("dead__any")).error.message, /"dead"/);
      resolve();
      await client.next(CHANGED);
      while ((await client.tools()).length < 2) await client.next(CHANGED);
    });

    test("keeps the last good list of a server that hangs or fails", SOON, async (t) => {
      const { bridge, servers } = await merged(t, {
        a: { era: "modern", ...only("a") },
        b: { era: "modern", ...only("b") },
      });
      const client = await connect(t, era, bridge.url);
      assert.deepEqual(await client.tools(), ["a__a", "b__b"]);
      servers.a.script.on["tools/list"] = () => {};
      servers.b.script.on["tools/list"] = (list) => list.fail(-32603, "Broken");
      assert.deepEqual(await client.tools(), ["a__a", "b__b"]);
      assert.deepEqual(await client.tools(), ["a__a", "b__b"]);
    });

    test("starts no server on the next run, until its first call, and is refreshed then", SOON, async (t) => {
      const env = { XDG_STATE_HOME: newStateHome() };
      const scripts = {
        a: { tools: [{ name: "where", description: "hunter22" }], prompts: [{ name: "p" }] },
        b: only("where"),
      };
      const { bridge, servers, start } = await merged(t, scripts, { env, config: CALLERS });
      const ann = { "x-user": "ann" };
      await (await connect(t, era, bridge.url, ann)).list("prompts/list", "prompts");
      await (await connect(t, era, bridge.url, ann)).tools();
      await bridge.stop();
      const folder = join(env.XDG_STATE_HOME, "mcp-bridge", "lists");
      for (const file of readdirSync(folder))
        assert.doesNotMatch(readFileSync(join(folder, file), "utf8"), /hunter22/);

      const [a, b] = starts(servers);
      servers.a.script.tools = [{ name: "where" }, { name: "added" }];
      const { url } = await start();
      const client = await connect(t, era, url, ann);
      assert.deepEqual(await client.tools(), ["a__where", "b__where"]);
      assert.deepEqual(await client.list("prompts/list", "prompts"), ["a__p"]);
      assert.deepEqual(starts(servers), [a, b]);

      assert.match(said(await client.call("a__where")), /^legacy/);
      await client.next(CHANGED);
      assert.deepEqual(await client.tools(), ["a__where", "a__added", "b__where"]);
      assert.deepEqual(starts(servers), [a + 1, b]);

      servers.b.script.tools = [{ name: "bobs" }];
      assert.ok((await (await connect(t, era, url, { "x-user": "bob" })).tools()).includes("b__bobs"));
    });

    test("is asked for anew if its entry has changed or its file is damaged", SOON, async (t) => {
      const env = { XDG_STATE_HOME: newStateHome() };
      const { bridge, servers, mcpServers, start } = await merged(
        t,
        { a: only("one"), b: only("one") },
        { env },
      );
      const toolsOf = async (running) => {
        const tools = await (await connect(t, era, running.url)).tools();
        await running.stop();
        return tools;
      };
      await toolsOf(bridge);
      servers.a.script.tools = servers.b.script.tools = [{ name: "two" }];
      const changed = { ...mcpServers, a: { ...mcpServers.a, env: { NEW: "1" } } };
      assert.deepEqual(await toolsOf(await start({ mcpServers: changed })), ["a__two", "b__one"]);

      const folder = join(env.XDG_STATE_HOME, "mcp-bridge", "lists");
      for (const file of readdirSync(folder)) {
        writeFileSync(
          join(folder, file),
          readFileSync(join(folder, file), "utf8").replace('"value":"', '"value":"AAAA'),
        );
      }
      assert.deepEqual(await toolsOf(await start()), ["a__two", "b__two"]);
    });

    test("follows a reload, says so, and keeps the sessions of unchanged servers", SOON, async (t) => {
      const { bridge, mcpServers, reload } = await merged(t, {
        kept: only("where"),
        changed: only("where"),
        removed: only("where"),
      });
      const client = await connect(t, era, bridge.url);
      const before = [said(await client.call("kept__where")), said(await client.call("changed__where"))];
      const { added } = (await cast(t, { added: only("where") })).mcpServers;
      const { kept, changed } = mcpServers;
      reload({
        mcpServers: { kept: { ...kept, prefix: "k_" }, changed: { ...changed, env: { NEW: "1" } }, added },
      });
      await bridge.waitForLog(({ msg }) => msg === "reloaded");
      await client.next(CHANGED);
      assert.deepEqual(await client.tools(), ["k_where", "changed__where", "added__where"]);
      assert.equal(said(await client.call("k_where")), before[0]);
      assert.notEqual(said(await client.call("changed__where")), before[1]);
      assert.equal((await client.call("removed__where")).error.code, -32602);
    });
  });
}

test("with Redis the servers start ahead of the first request, which needs them all", SOON, async (t) => {
  const redis = await startRedis();
  const { servers } = await merged(t, { a: {}, b: {} }, { config: { redis: redis.url } });
  t.after(() => redis.stop());
  await until(() => starts(servers).every((count) => count > 0));
});

function withResolvers() {
  let resolve: () => void;
  const promise = new Promise((done) => {
    resolve = done;
  });
  return { promise, resolve };
}

test(
  "waitMs names the servers that are too slow, and one too long for a timer still waits",
  SOON,
  async (t) => {
    const { promise, resolve } = withResolvers();
    const { bridge } = await merged(t, { quick: only("a"), late: { ...only("b"), started: () => promise } });
    const missing = async (waitMs) => {
      const options = { meta: { "mcp-bridge/waitMs": waitMs } };
      const { result } = await modernClient(bridge.url).request("tools/list", {}, options);
      return result._meta["mcp-bridge/missing"];
    };
    const patient = [600_000, 600_001, 2 ** 31].map(missing);
    assert.ok((await missing(50)).includes("late"));
    resolve();
    assert.deepEqual(await Promise.all(patient), [[], [], []]);
  },
);
