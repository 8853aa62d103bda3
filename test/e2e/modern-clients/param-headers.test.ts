import assert from "node:assert/strict";
import { say, type Wire } from "../../servers/conformance/fixture.ts";
import { MODERN_META } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";
import { CALLERS, scenes } from "../../support/scenes.ts";

const DONE = { resultType: "complete", ...say("done") };
const ANSWERS_CALLS = { "tools/call": (call: Wire) => call.reply(DONE) };

function mirroring(type: string) {
  return { name: "job", inputSchema: { type: "object", properties: { at: { type, "x-mcp-header": "At" } } } };
}

scenes("mirrored arguments", CALLERS, (scene) => {
  for (const era of ["legacy", "modern"] as const) {
    const unannounced = { era, capabilities: { tools: {} }, on: ANSWERS_CALLS };

    scene(
      `Mcp-Param headers are checked against the schema that a ${era} server last listed`,
      { ...unannounced, tools: [{ name: "job" }] },
      async ({ client, server }) => {
        await client.callTool("job");
        server.script.tools = [mirroring("string")];
        await until(async () => (await client.request("tools/list")).text.includes("x-mcp-header"));
        const call = await client.callTool("job", { at: "east" }, { headers: { "mcp-param-at": "west" } });
        assert.deepEqual([call.status, call.error?.code], [400, -32020], call.text);
      },
    );

    scene(
      `no Mcp-Param header is demanded that a ${era} server no longer lists`,
      { ...unannounced, tools: [mirroring("string")] },
      async ({ client, server }) => {
        await client.callTool("job");
        server.script.tools = [{ name: "job" }];
        await until(async () => !(await client.request("tools/list")).text.includes("x-mcp-header"));
        const call = await client.callTool("job", { at: "east" });
        assert.equal(call.status, 200, call.text);
      },
    );
  }

  scene(
    "an Mcp-Param header that differs from its integer beyond the safe range is refused",
    { tools: [mirroring("integer")], on: ANSWERS_CALLS },
    async ({ client }) => {
      const _meta = MODERN_META;
      const params = `{"name":"job","arguments":{"at":9007199254740993},"_meta":${JSON.stringify(_meta)}}`;
      const body = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":${params}}`;
      const call = await client.callTool(
        "job",
        {},
        { body, headers: { "mcp-param-at": "9007199254740992" } },
      );
      assert.deepEqual([call.status, call.error?.code], [400, -32020], call.text);
    },
  );
});
