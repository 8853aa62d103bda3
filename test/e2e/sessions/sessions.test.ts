// Who shares a legacy session, and when one ends.

import assert from "node:assert/strict";
import { describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import type { ModernClient } from "../../support/modern-client.ts";
import { ASKABLE, accept, questionsOf, retryOf } from "../../support/questions.ts";
import { CALLERS, scenes, textOf } from "../../support/scenes.ts";
import { initialize, openSession } from "../../support/session-client.ts";

const PLAIN = { capabilities: {} };
const where = async (client: ModernClient, options = {}) =>
  textOf(await client.callTool("where", {}, options));

describe("sessions", { concurrency: true }, () => {
  scenes("per-caller", CALLERS, (scene) => {
    scene("a caller keeps one session, which is the start-up check's process", async ({ client, server }) => {
      const places = await Promise.all(Array.from({ length: 20 }, () => where(client)));
      await client.request("tools/list");
      assert.deepEqual(new Set([...places, await where(client)]), new Set(["legacy 0"]));
      assert.equal(server.started.entries.length, 1);
      assert.equal(server.seen("initialize").length, 1);
    });

    scene("each caller and profile has its own, opened with those capabilities", async ({ as, server }) => {
      const reordered = {
        capabilities: { sampling: {}, elicitation: { url: {}, form: {} }, extensions: {} },
      };
      const places = [
        await where(as("ann")),
        await where(as("bob")),
        await where(as("ann"), PLAIN),
        await where(as("ann"), reordered),
      ];
      assert.deepEqual(places, ["legacy 0", "legacy 1", "legacy 2", "legacy 0"]);
      assert.deepEqual(
        server.live.map(({ greeting }) => greeting.capabilities),
        [ASKABLE, ASKABLE, {}],
      );
    });

    scene("one caller's cached list is not another's", async ({ as, server }) => {
      server.script.on = {
        "tools/list": (list) => list.reply({ tools: [{ name: `of${list.session.number}` }] }),
      };
      for (const [caller, name] of [
        ["ann", "of0"],
        ["bob", "of1"],
        ["ann", "of0"],
      ]) {
        assert.deepEqual((await as(caller).request("tools/list")).result.tools, [{ name }]);
      }
    });
  });

  scenes("single", CALLERS, (scene) => {
    scene(
      "one process serves all callers, profiles and eras, questions included",
      { settings: { sessions: "single" } },
      async ({ as, url, server }) => {
        const old = await openSession(url, { headers: { "x-user": "cy" } });
        const places = [
          await where(as("ann"), PLAIN),
          await where(as("bob")),
          textOf(await old.callTool("where")),
        ];
        assert.deepEqual(places, ["legacy 0", "legacy 0", "legacy 0"]);
        const extensions = { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } };
        assert.deepEqual(server.live[0].greeting.capabilities, { ...ASKABLE, extensions });

        const parked = await as("bob").request("tools/call", { name: "ask" });
        const asking = await old.open("tools/call", { name: "ask" });
        await old.send({ id: (await asking.next("elicitation/create")).id, result: accept("old") });
        assert.equal(textOf(await asking.done), "old");
        const retry = retryOf({ name: "ask" }, parked, "new");
        assert.equal((await as("ann").request("tools/call", retry)).error.code, -32602);
        assert.equal(textOf(await as("bob").request("tools/call", retry)), "new");
        await old.delete();
        assert.equal(await where(as("ann")), "legacy 0");
        assert.equal(server.started.entries.length, 1);
      },
    );
  });

  scenes("when idle", { ...CALLERS, timeouts: { idleMs: 400 } }, (scene) => {
    scene("a session ends, unless it is the last", async ({ as, server }) => {
      await where(as("ann"));
      await where(as("bob"));
      await server.started.entries[0].ended;
      await sleep(1000);
      assert.equal(await where(as("bob")), "legacy 1");
      assert.equal((await as("ann").callTool("where")).result._meta["mcp-bridge/stateLost"], "idle");
    });

    scene(
      "a modern server's task keeps its process until it is over",
      { era: "modern" },
      async ({ as, server }) => {
        const task = { taskId: "one", status: "working", ttlMs: 600_000 };
        const ann = as("ann", { capabilities: { extensions: { "io.modelcontextprotocol/tasks": {} } } });
        const starting = ann.callTool("job");
        (await server.next("job")).reply({ resultType: "task", ...task });
        await starting;
        await where(as("bob"));
        await server.started.entries[1].ended;
        void as("cy").callTool("hold");
        const hold = await server.next("hold");
        assert.equal(server.live[0].number, 0);

        server.script.on = {
          "tasks/get": ({ reply }) => reply({ resultType: "complete", ...task, status: "completed" }),
        };
        await ann.request("tasks/get", { taskId: "one" });
        await server.started.entries[0].ended;
        hold.reply({ resultType: "complete", content: [] });
      },
    );

    scene("a running call, a parked call and a listener each keep theirs", async ({ as, server }) => {
      const running = as("ann").callTool("job");
      const job = await server.next("job");
      const parked = await as("bob").request("tools/call", { name: "ask" });
      const listen = await as("cy").listen({ toolsListChanged: true });
      await where(as("dee"));
      await server.started.entries[3].ended;
      assert.deepEqual(
        server.live.map(({ number }) => number),
        [0, 1, 2],
      );
      job.say("done");
      assert.equal(textOf(await running), "done");
      assert.equal(
        textOf(await as("bob").request("tools/call", retryOf({ name: "ask" }, parked, "hi"))),
        "hi",
      );
      listen.close();
    });

    scene(
      "a modern server's process is kept for the task that it holds",
      { era: "modern" },
      async ({ as, server }) => {
        const capabilities = { extensions: { "io.modelcontextprotocol/tasks": {} } };
        const creating = as("ann").callTool("job", {}, { capabilities });
        const job = await server.next("job");
        job.reply({ resultType: "task", taskId: "t", status: "working", ttlMs: 600_000 });
        await creating;
        await where(as("bob"));
        const bobs = (await server.next("where")).session;
        await Promise.race([job.session.ended, bobs.ended]);
        assert.ok(!job.session.over);
      },
    );
  });

  const limits = { sessions: 2, sessionsPerCaller: 2 };
  scenes("when room is needed", { ...CALLERS, limits }, (scene) => {
    scene("one on which no tool ran goes first, before its successor starts", async ({ as, server }) => {
      await where(as("ann"));
      await as("bob").request("tools/list");
      assert.equal(await where(as("ann"), PLAIN), "legacy 2");
      assert.deepEqual(
        server.live.map(({ number }) => number),
        [0, 2],
      );
      assert.equal(server.live[1].beside.length, 1);
    });

    scene(
      "then that of a legacy client which has left, whose session with the bridge goes on",
      async ({ as, url }) => {
        await where(as("ann"));
        const old = await openSession(url, { headers: { "x-user": "bob" } });
        const stream = await old.get();
        await old.callTool("where");
        stream.close();
        await as("cy").request("tools/list");
        assert.equal(await where(as("ann")), "legacy 0");
        assert.equal((await old.callTool("where")).error.data.reason, "state_lost");
        assert.equal(textOf(await old.callTool("where")), "legacy 3");
      },
    );

    scene(
      "then that of the caller's own legacy client without a stream, and the log says so",
      async ({ as, url, bridge, name }) => {
        await where(as("bob"));
        const old = await openSession(url, { headers: { "x-user": "ann" } });
        await old.callTool("where");
        assert.deepEqual([await where(as("ann")), await where(as("bob"))], ["legacy 2", "legacy 0"]);
        assert.match((await old.callTool("where")).error.message, /to make room/);
        await bridge.waitForLog((line) => line.server === name && /Raise limits.sessions/.test(line.cause));
      },
    );
  });

  scenes("when room is needed for long", { ...CALLERS, limits, timeouts: { queueMs: 100_000 } }, (scene) => {
    scene(
      "another caller's session ends after 30 idle seconds, and that caller is told once",
      async ({ as, server }) => {
        const began = performance.now();
        await where(as("ann"));
        await where(as("bob"));
        await as("cy").request("tools/list");
        assert.ok(performance.now() - began >= 30_000);
        const { status, error } = await as("ann").callTool("where");
        assert.deepEqual([status, error.data], [200, { reason: "state_lost", retryable: false }]);
        assert.equal(server.seen("where").length, 2);
        assert.deepEqual([await where(as("ann")), await where(as("bob"))], ["legacy 3", "legacy 1"]);
      },
    );
  });

  scenes("with no room", { ...CALLERS, limits, timeouts: { queueMs: 300 } }, (scene) => {
    scene("a newcomer gets 503 with Retry-After, and nobody loses state", async ({ as, url }) => {
      await where(as("ann"));
      await where(as("bob"));
      const { status, headers, error } = await as("cy").callTool("where");
      assert.deepEqual(
        [status, error.code, error.data],
        [503, -32603, { reason: "overloaded", retryable: true }],
      );
      assert.match(error.message, /sessions \(2\)/);
      assert.ok(Number(headers["retry-after"]) > 0);
      assert.deepEqual([await where(as("ann")), await where(as("bob"))], ["legacy 0", "legacy 1"]);

      const old = await initialize(url, { headers: { "x-user": "cy" } });
      assert.equal(old.error.data.reason, "overloaded");
      assert.equal(old.status, 503);
      assert.ok(Number(old.headers["retry-after"]) <= Number(headers["retry-after"]));
    });

    scene(
      "a shared pool turns an asker away unrun, and keeps its last session for quiet calls",
      { settings: { sessions: "shared", poolSize: 1 } },
      async ({ as, server }) => {
        await where(as("cy"));
        const parked = await as("ann").request("tools/call", { name: "ask" });
        const { status, error } = await as("bob").callTool("ask");
        assert.deepEqual([status, error.data.retryable, server.seen("ask").length], [503, true, 1]);
        await where(as("cy"));
        await as("ann").request("tools/call", retryOf({ name: "ask" }, parked, "done"));
        questionsOf(await as("bob").callTool("ask"));
      },
    );
  });
});
