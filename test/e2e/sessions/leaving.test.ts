// Legacy clients that go away without DELETE, and what a client learns when its state is lost.

import assert from "node:assert/strict";
import { describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { CALLERS, scenes, textOf } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";

const LOST = "mcp-bridge/stateLost";
const ANN = { headers: { "x-user": "ann" } };

/** A client that opens its stream and calls a tool. `exit` closes the stream and says nothing. */
async function visit(url, options = ANN) {
  const client = await openSession(url, options);
  const stream = await client.get();
  textOf(await client.callTool("where"));
  return { ...client, exit: stream.close };
}

describe("legacy clients that leave", { concurrency: true }, () => {
  scenes("with default settings", CALLERS, (scene) => {
    scene(
      "one that exits loses its process, and if it is back after all it is told once",
      async ({ url, server, bridge, name }) => {
        const client = await visit(url);
        await client.request("logging/setLevel", { level: "error" });
        const exited = performance.now();
        client.exit();
        await server.live[0].ended;
        assert.ok(performance.now() - exited >= 10_000);
        await bridge.waitForLog((line) => line.server === name && /client that has left/.test(line.msg));

        const { status, error } = await client.callTool("where");
        assert.deepEqual([status, error.data], [200, { reason: "state_lost", retryable: false }]);
        assert.equal(server.seen("where").length, 1);
        const again = await client.callTool("where");
        assert.deepEqual([textOf(again), again.result._meta], ["legacy 1", undefined]);
        assert.equal(server.seen("logging/setLevel").length, 2);
      },
    );

    scene(
      "one that reconnects finds the old process gone by its first tool call",
      { args: ["stubborn"] },
      async ({ url, server }) => {
        (await visit(url)).exit();
        const second = await openSession(url, ANN);
        const calling = second.callTool("job");
        const call = await server.next("job");
        assert.deepEqual(server.live, [call.session]);
        call.say("has the lock");
        textOf(await calling);
      },
    );

    scene("a modern client does not wait behind the lock either", async ({ url, server, client }) => {
      (await visit(url)).exit();
      assert.equal(textOf(await client.callTool("where")), "legacy 1");
      assert.ok(server.started.entries[0].over);
    });

    scene("those that may still be there keep their processes", async ({ url, server }) => {
      const as = (user, headers = {}) => ({ headers: { "x-user": user, ...headers } });
      const proxied = await visit(url, as("ann", { "x-forwarded-for": "192.0.2.1" }));
      const working = await visit(url, as("bob"));
      const calling = await visit(url, as("cy"));
      const asked = await visit(url, as("dee"));
      const tasked = await visit(url, as("eve"));
      const gone = await visit(url, as("fay"));
      await calling.open("tools/call", { name: "job" });
      await server.next("job");
      server.live[3].elicit("Still there?");
      const creating = tasked.request("tools/call", { name: "long", task: {} });
      (await server.next("long")).reply({ task: { taskId: "t", status: "working", ttl: 600_000 } });
      await creating;
      for (const client of [proxied, working, calling, asked, tasked]) client.exit();
      await sleep(1000);
      // The v1 client gives up its stream after a short outage, and works on.
      await working.request("tools/list");
      await sleep(1000);
      gone.exit();
      await server.started.entries[5].ended;
      assert.deepEqual(
        server.live.map(({ number }) => number),
        [0, 1, 2, 3, 4],
      );
    });

    scene("one that comes back with a stream gets its subscriptions again", async ({ url, server }) => {
      const client = await visit(url);
      await client.request("resources/subscribe", { uri: "file:///a" });
      await server.next("resources/subscribe");
      client.exit();
      await server.live[0].ended;
      await sleep(1500);
      assert.equal(server.live.length, 0);
      await client.get();
      assert.equal((await server.next("resources/subscribe")).session.number, 1);
    });

    scene(
      "after a crash the next call runs, and its result says that state was lost",
      async ({ url, server, client }) => {
        const old = await visit(url);
        await client.callTool("where");
        for (const [at, each] of [old, client].entries()) {
          const failing = each.callTool("job");
          await server.next("job");
          await server.started.entries[at].crash();
          assert.equal((await failing).error.data.reason, "upstream_closed");
          assert.equal((await each.callTool("where")).result._meta[LOST], "crashed");
          assert.equal((await each.callTool("where")).result._meta?.[LOST], undefined);
        }
      },
    );

    scene(
      "a remote server that forgot the session is noted in the result",
      { over: "http" },
      async ({ url, remote }) => {
        const old = await visit(url);
        remote.forget();
        assert.equal((await old.callTool("where")).result._meta[LOST], "forgotten");
      },
    );

    scene("a crash before any tool has run loses nothing", async ({ url, server }) => {
      const old = await openSession(url, ANN);
      const listing = old.request("prompts/list");
      await (await server.next("prompts/list")).session.crash();
      await listing;
      assert.equal((await old.callTool("where")).result._meta, undefined);
    });
  });

  scenes(
    "with room for one process",
    { ...CALLERS, limits: { sessions: 1 }, timeouts: { queueMs: 60_000 } },
    (scene) => {
      scene(
        "one whose process is just restarting makes room once that has started",
        async ({ url, server }) => {
          const client = await openSession(url, ANN);
          await client.request("resources/subscribe", { uri: "file:///a" });
          server.script.on = { initialize: () => {} };
          await server.next("initialize");
          await server.live[0].crash();
          const restarting = await server.next("initialize");
          server.script.on = {};
          const newcomer = openSession(url, { headers: { "x-user": "bob" } });
          await sleep(2500);
          server.routine(restarting);
          textOf(await (await newcomer).callTool("where"));
        },
      );
    },
  );

  scenes("without authentication", {}, (scene) => {
    scene("33 that come and go cost a modern client nothing", async ({ url, client, server }) => {
      assert.equal(textOf(await client.callTool("where")), "legacy 0");
      for (let visits = 0; visits < 33; visits++) textOf(await (await openSession(url)).callTool("where"));
      assert.equal(textOf(await client.callTool("where")), "legacy 0");
      assert.equal(server.live.length, 32);
    });
  });
});
