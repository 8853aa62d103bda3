// Each client request is observed exactly once, on every path, and nothing else is.

import assert from "node:assert/strict";
import { samplesOf } from "../../support/fleet.ts";
import { legacySession, TRANSPORTS } from "../../support/legacy-session.ts";
import { scenes } from "../../support/scenes.ts";

/** A server's request counts, by `method era outcome`. */
async function counts({ bridge, name }) {
  const series = /^requests_total\{server="(.*)",method="(.*)",era="(.*)",outcome="(.*)"\}$/;
  const rows = Object.entries(await samplesOf(bridge)).flatMap(([labels, count]) => {
    const [, server, ...rest] = series.exec(labels) ?? [];
    return server === name ? [[rest.join(" "), count]] : [];
  });
  return Object.fromEntries(rows);
}

const TASK = { taskId: "t", createdAt: "2026-01-01T00:00:00Z", ttlMs: 60_000, pollIntervalMs: 1 };
const SLOW_MODERN_SERVER = {
  era: "modern",
  on: {
    "tools/call": (call) =>
      call.reply(
        call.params.requestState
          ? { resultType: "task", status: "working", ...TASK }
          : { resultType: "input_required", requestState: "again" },
      ),
    "tasks/get": (poll) =>
      poll.reply({ resultType: "complete", status: "completed", result: { content: [] }, ...TASK }),
  },
};

scenes("the pipeline", {}, (scene) => {
  for (const transport of TRANSPORTS) {
    scene(
      `counts a translated client's requests on ${transport}, and not the bridge's rounds and polls`,
      SLOW_MODERN_SERVER,
      async (stage) => {
        const session = await legacySession(transport, stage.url);
        assert.deepEqual((await session.callTool("slow", {})).result, { content: [] });
        await session.request("ping");
        await session.close();
        assert.equal(stage.server.seen("tasks/get").length, 1);
        assert.deepEqual(await counts(stage), {
          "initialize legacy ok": 1,
          "tools/call legacy ok": 1,
          "ping legacy ok": 1,
        });
      },
    );
  }

  const failing = { on: { "tools/call": (call) => call.reply({ content: [], isError: true }) } };
  scene(
    "counts a result with isError as tool_error, on the pipe and for a modern client",
    failing,
    async (stage) => {
      const session = await legacySession("streamable", stage.url);
      await Promise.all([session.callTool("bad", {}), stage.client.callTool("bad")]);
      await session.close();
      assert.deepEqual(await counts(stage), {
        "initialize legacy ok": 1,
        "tools/call legacy tool_error": 1,
        "tools/call modern tool_error": 1,
      });
    },
  );

  scene("counts an initialize that fails", { over: "down" }, async (stage) => {
    assert.ok((await legacySession("streamable", stage.url)).greeting.error);
    assert.deepEqual(await counts(stage), { "initialize legacy failed": 1 });
  });

  scene(
    "counts a request that fails the protocol's checks, or the tool policy",
    { settings: { tools: { deny: ["drop"] } } },
    async (stage) => {
      assert.equal(
        (await stage.client.request("tools/list", {}, { headers: { "mcp-method": "other" } })).status,
        400,
      );
      assert.ok((await stage.client.callTool("drop")).error);
      assert.deepEqual(await counts(stage), { "tools/list modern failed": 1, "tools/call modern failed": 1 });
    },
  );
});
