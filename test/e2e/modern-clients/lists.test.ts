// What a modern client learns about a legacy server: discovery, lists and their cache, completion.

import assert from "node:assert/strict";
import type { Wire } from "../../servers/conformance/fixture.ts";
import { CAPABILITIES, INFO, type Received } from "../../servers/puppet/puppet.ts";
import { MODERN } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";
import { scenes, textOf } from "../../support/scenes.ts";

const SERVER_INFO = { "io.modelcontextprotocol/serverInfo": INFO };
const LISTS = [
  ["tools/list", "tools", "name", "tools"],
  ["prompts/list", "prompts", "name", "prompts"],
  ["resources/list", "resources", "uri", "resources"],
  ["resources/templates/list", "resourceTemplates", "uriTemplate", "resources"],
];

const toolsOf = ({ result }: Wire) => result.tools.map(({ name }: Wire) => name);

scenes("a legacy server's offer", {}, (scene) => {
  const capabilities = { ...CAPABILITIES, extensions: { "acme/x": { on: true } }, experimental: { y: {} } };
  const initialize = ({ reply }: Received) =>
    reply({
      protocolVersion: "2024-11-05",
      capabilities,
      serverInfo: INFO,
      instructions: "Be kind",
      novel: 1,
    });
  scene(
    "server/discover comes from the handshake, extensions and unknown fields included",
    { on: { initialize } },
    async ({ client, server }) => {
      const declared = { extensions: { "acme/x": { level: 2 } }, novel: {} };
      const { ttlMs, ...result } = (await client.request("server/discover", {}, { capabilities: declared }))
        .result;
      assert.ok(ttlMs >= 0);
      assert.deepEqual(result, {
        resultType: "complete",
        supportedVersions: [MODERN],
        capabilities,
        instructions: "Be kind",
        novel: 1,
        cacheScope: "private",
        _meta: SERVER_INFO,
      });
      const { params } = await server.next("initialize");
      assert.deepEqual([params.capabilities, params.clientInfo.name], [declared, "test-client"]);
    },
  );

  for (const [method, items, key, capability] of LISTS) {
    scene(`${method} is cached until list_changed, and keeps its order`, async ({ client, server }) => {
      let names = ["b", "a", "c"];
      server.script.on = {
        [method]: ({ reply }) => reply({ [items]: names.map((name) => ({ [key]: name })) }),
      };
      const list = async () => (await client.request(method)).result;
      const started = Date.now();
      const first = await list();
      assert.deepEqual(
        [first.resultType, first.cacheScope, first._meta],
        ["complete", "private", SERVER_INFO],
      );
      names = ["d", "c", "b"];
      const second = await list();
      if (Date.now() - started < first.ttlMs) assert.deepEqual(second, first);

      server.live[0].notify(`${capability}/list_changed`);
      await server.live[0].sync();
      assert.deepEqual(
        (await list())[items].map((item: Wire) => item[key]),
        ["b", "c", "d"],
      );
    });
  }

  scene(
    "a list that changes while it is fetched is not cached",
    { on: { "tools/list": () => {} } },
    async ({ client, server }) => {
      const listing = client.request("tools/list");
      const request = await server.next("tools/list");
      request.notify("tools/list_changed");
      request.reply({ tools: [{ name: "stale" }] });
      await listing;
      server.script.on = {};
      server.script.tools = [{ name: "fresh" }];
      assert.deepEqual(toolsOf(await client.request("tools/list")), ["fresh"]);
    },
  );

  scene(
    "a list that changes unannounced is fresh after a tool has run, or after its TTL",
    { capabilities: { tools: {} } },
    async ({ client, server }) => {
      await client.request("tools/list");
      server.script.tools = [{ name: "unlocked" }];
      await client.callTool("where");
      assert.deepEqual(toolsOf(await client.request("tools/list")), ["unlocked"]);
      server.script.tools = [];
      await until(async () => toolsOf(await client.request("tools/list")).length === 0);
    },
  );

  scene("neither an error nor a dead session's list is kept", async ({ client, server, bridge, name }) => {
    server.script.on = { "tools/list": ({ fail }) => fail(-32603, "Not yet") };
    assert.equal((await client.request("tools/list")).error.message, "Not yet");
    server.script.on = {};
    assert.deepEqual(toolsOf(await client.request("tools/list")), []);
    server.script.tools = [{ name: "upgraded" }];
    await server.live[0].crash();
    await bridge.waitForLog(({ server, exitCode }) => server === name && exitCode === 3);
    assert.deepEqual(toolsOf(await client.request("tools/list")), ["upgraded"]);
  });

  scene(
    "cursors pass through, and the bridge's own walk of an endless list is bounded",
    async ({ client, server }) => {
      server.script.on = {
        "tools/list": ({ params, reply }) => {
          const page = Number(params?.cursor?.slice(1) ?? 0);
          reply({ tools: [{ name: `tool${page}` }], nextCursor: `é${page + 1}` });
        },
      };
      let cursor: string | undefined;
      for (const page of [0, 1, 2]) {
        const exchange = await client.request("tools/list", { cursor });
        assert.deepEqual([toolsOf(exchange), exchange.result.nextCursor], [[`tool${page}`], `é${page + 1}`]);
        cursor = exchange.result.nextCursor;
      }
      assert.equal(textOf(await client.callTool("where")), "legacy 0");
      await until(async () => {
        const walked = server.seen("tools/list").length;
        await server.live[0].sync();
        await server.live[0].sync();
        return walked === server.seen("tools/list").length;
      });
      assert.ok(server.seen("tools/list").length < 1000);
    },
  );

  scene("a read is never cached, and a missing resource is -32602", async ({ client, server }) => {
    const reading = client.request("resources/read", { uri: "note:1" });
    (await server.next("resources/read")).reply({ contents: [] });
    assert.deepEqual((await reading).result, {
      contents: [],
      resultType: "complete",
      ttlMs: 0,
      cacheScope: "private",
      _meta: SERVER_INFO,
    });
    const again = client.request("resources/read", { uri: "note:1" });
    (await server.next("resources/read")).fail(-32002, "Gone", { uri: "note:1" });
    assert.deepEqual((await again).error, { code: -32602, message: "Gone", data: { uri: "note:1" } });
  });

  for (const method of ["completion/complete", "acme/frobnicate"]) {
    scene(
      `${method} passes through with its unknown fields, less the modern _meta`,
      async ({ client, server }) => {
        const params = { ref: { type: "ref/prompt", name: "p" }, novel: [1], _meta: { "acme/trace": "t" } };
        const asking = client.request(method, params, {
          meta: { "io.modelcontextprotocol/logLevel": "info" },
        });
        const request = await server.next(method);
        assert.deepEqual(request.params, params);
        request.reply({ completion: { values: ["a"] }, _meta: { "acme/cost": 2 } });
        assert.deepEqual((await asking).result, {
          completion: { values: ["a"] },
          resultType: "complete",
          _meta: { "acme/cost": 2, ...SERVER_INFO },
        });
      },
    );
  }
});
