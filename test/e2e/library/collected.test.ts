// The bridge runs in this process, so its objects can be watched.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { createBridge } from "../../../src/index.ts";
import { MergedRoute } from "../../../src/routing/merged-route.ts";
import { Route } from "../../../src/routing/route.ts";
import { Server } from "../../../src/routing/server.ts";
import { ledgerFor, scratch } from "../../cli/rig.ts";
import { park, reportOf } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually, until } from "../../support/polling.ts";
import { startRedis } from "../../support/redis.ts";

const ERAS = ["legacy", "modern"];
setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

/** Each one that has been closed. The test runner's own spies would keep them in memory. */
const closed = [];
for (const { prototype } of [Route, Server, MergedRoute]) {
  const { close } = prototype;
  prototype.close = function (...args) {
    closed.push(new WeakRef(this));
    return close.apply(this, args);
  };
}

/** Does a reload, and waits until the objects that it closes have gone. */
async function leavesNothing(reload, count) {
  closed.length = 0;
  reload();
  await until(() => closed.length === count);
  await eventually(async () => {
    await sleep(200);
    collectGarbage();
    assert.deepEqual(
      closed.flatMap((object) => object.deref()?.constructor.name ?? []),
      [],
    );
  });
}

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
    // Two servers with their routes, and one merged endpoint or both.
    await leavesNothing(() => bridge.reload(options("second")), 5);
    await use("second");
    await leavesNothing(() => bridge.reload({ ...common, mcpServers: { last: ledger.server("modern") } }), 6);
  });
}
