// What a modern client gets from a legacy server whose list of tools is slow, fails, or ends oddly.

import assert from "node:assert/strict";
import { CAPABILITIES } from "../../servers/puppet/puppet.ts";
import { scenes, textOf } from "../../support/scenes.ts";

const capabilities = { ...CAPABILITIES, tasks: { requests: { tools: { call: {} } } } };
const JOB = { name: "job", inputSchema: { type: "object" }, execution: { taskSupport: "required" } };
const BY_HAND = { on: { "tools/list": () => {} } };

scenes("a legacy server's list of tools", {}, (scene) => {
  scene(
    "holds up a first call only until the page with its tool",
    { ...BY_HAND, capabilities },
    async (it) => {
      const calling = it.client.callTool("job");
      (await it.server.next("tools/list")).reply({ tools: [], nextCursor: "2" });
      (await it.server.next("tools/list")).reply({ tools: [JOB], nextCursor: "3" });
      const last = await it.server.next("tools/list");
      await last.session.sync();
      await last.session.sync();
      const [call] = it.server.seen("job");
      assert.ok(call.params.task);
      call.say("done");
      await calling;
    },
  );

  scene("is not read to its end for a call that cannot depend on it", async ({ client, server }) => {
    let pages = 0;
    const page = ({ reply }) => setTimeout(() => reply({ tools: [], nextCursor: `${++pages}` }), 300);
    server.script.on = { "tools/list": page };
    assert.equal(textOf(await client.callTool("where")), "legacy 0");
    const { entries } = server.received;
    const before = entries.slice(0, entries.indexOf(server.seen("where")[0]));
    assert.ok(before.filter(({ method }) => method === "tools/list").length < 10);
    server.script.on = {};
  });

  scene(
    "is asked for again after an error, and not taken for empty",
    { ...BY_HAND, capabilities },
    async (it) => {
      const first = it.client.callTool("where");
      (await it.server.next("tools/list")).fail(-32603, "Not ready");
      assert.equal(textOf(await first), "legacy 0");
      const second = it.client.callTool("job");
      (await it.server.next("tools/list")).reply({ tools: [JOB] });
      const call = await it.server.next("job");
      assert.ok(call.params.task);
      call.say("done");
      await second;
    },
  );

  scene("has no cursor if the server's is empty or null", BY_HAND, async ({ client, server }) => {
    for (const nextCursor of ["", null]) {
      const listing = client.request("tools/list", { cursor: `before ${nextCursor}` });
      (await server.next("tools/list")).reply({ tools: [], nextCursor });
      assert.ok(!("nextCursor" in (await listing).result));
    }
  });

  scene(
    "lacks a tool: -32601 for that is -32602, and stays for a capability that the server lacks",
    { capabilities: { tools: {} } },
    async ({ client, server }) => {
      for (const [method, expected] of [
        ["tools/call", [200, -32602]],
        ["prompts/get", [404, -32601]],
      ] as const) {
        const calling = client.request(method, { name: "nope" });
        (await server.next(method)).fail(-32601, "Unknown: nope");
        const { status, error } = await calling;
        assert.deepEqual([status, error.code, error.message], [...expected, "Unknown: nope"]);
      }
    },
  );
});
