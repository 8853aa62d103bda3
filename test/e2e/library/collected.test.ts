// The bridge runs in this process, so its objects can be counted. Each count follows a full collection.

import assert from "node:assert/strict";
import { test } from "node:test";
import { queryObjects } from "node:v8";
import { createBridge } from "../../../src/index.ts";
import { MergedRoute } from "../../../src/routing/merged-route.ts";
import { Route } from "../../../src/routing/route.ts";
import { Server } from "../../../src/routing/server.ts";
import { ledgerFor, scratch } from "../../cli/rig.ts";
import { park, reportOf } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { startRedis } from "../../support/redis.ts";

const ERAS = ["legacy", "modern"];
const counts = () => [Route, Server, MergedRoute].map((kind) => queryObjects(kind));

for (const store of ["without Redis", "with Redis"]) {
  test(`${store}, what a reload replaces or removes is collected, though its clients stay`, async (t) => {
    process.env.XDG_STATE_HOME = scratch(t);
    const ledger = ledgerFor(t);
    const redis = store === "with Redis" ? await startRedis() : undefined;
    const common = {
      listen: "http://127.0.0.1:0/mcp",
      logLevel: "silent",
      redis: redis?.url,
      timeouts: { drainMs: 200 },
    };
    const options = (word) => ({
      ...common,
      merge: true,
      merged: { [word]: { servers: ERAS } },
      mcpServers: Object.fromEntries(ERAS.map((era) => [era, ledger.server(era, { args: [word] })])),
    });
    const bridge = await createBridge(options("first"));
    const sessions = [];
    t.after(async () => {
      await Promise.all(sessions.map((session) => session.close()));
      await bridge.close();
      await redis?.stop();
    });

    /** Leaves a parked call, a listen and legacy sessions on each endpoint. */
    async function use(word) {
      const paths = ERAS.flatMap((era) => [
        [`/${era}`, ""],
        ["", `${era}__`],
        [`/${word}`, `${era}__`],
      ]);
      for (const [path, prefix] of paths) {
        const client = modernClient(bridge.url + path);
        const call = { name: `${prefix}write`, arguments: { key: "k" } };
        assert.deepEqual(reportOf(await client.request("tools/call", call)).words, [word]);
        await client.listen({ toolsListChanged: true });
        const session = await legacySession("streamable", bridge.url + path);
        sessions.push(session);
        await session.request("tools/list");
        reportOf(await session.request("tools/call", call));
      }
      await park(modernClient(`${bridge.url}/legacy`), word);
    }

    await use("first");
    await eventually(() => assert.deepEqual(counts(), [2, 2, 2]));
    bridge.reload(options("second"));
    await use("second");
    await eventually(() => assert.deepEqual(counts(), [2, 2, 2]));
    bridge.reload({ ...common, mcpServers: { last: ledger.server("modern") } });
    await eventually(() => assert.deepEqual(counts(), [1, 1, 0]));
  });
}
