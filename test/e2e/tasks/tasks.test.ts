// A legacy server's tasks, and its slow calls, for modern clients.

import assert from "node:assert/strict";
import { describe } from "node:test";
import { CAPABILITIES, formOf } from "../../servers/puppet/puppet.ts";
import { ASKABLE, accept, questionsOf } from "../../support/questions.ts";
import { CALLERS, type Scene, scenes, textOf } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";
import { EXTENSION, RELATED, taskOf, WITH_TASKS } from "../../support/task-client.ts";

const RUNS_TASKS = {
  capabilities: { ...CAPABILITIES, tasks: { cancel: {}, requests: { tools: { call: {} } } } },
  tools: ["required", "optional"].map((name) => ({ name, execution: { taskSupport: name } })),
};

/** Has the server make a task of a call. `held` is the `tasks/result` that waits for it. */
async function startTask({ as, server }: Scene, { name = "required", ttl = 600_000, caller = "ann" } = {}) {
  const client = as(caller, WITH_TASKS);
  const creating = client.callTool(name);
  const call = await server.next(name);
  const own = { taskId: `own${call.id}`, status: "working", ttl, pollInterval: 700 };
  call.reply({ task: own });
  return { ...taskOf(client, await creating), client, own, held: await server.next("tasks/result") };
}

describe("tasks", { concurrency: true, timeout: 180_000 }, () => {
  scenes("of a legacy server", CALLERS, (scene) => {
    scene(
      "have ids of the bridge's, which only their caller can use, with the extension",
      RUNS_TASKS,
      async (it) => {
        const { taskId, created, own, send, client } = await startTask(it);
        assert.deepEqual([created.status, created.ttlMs, created.pollIntervalMs], ["working", 600_000, 700]);
        const bob = it.as("bob", WITH_TASKS);
        for (const method of ["get", "update", "cancel"]) {
          const params = { taskId, inputResponses: {} };
          const refusals = [
            await bob.request(`tasks/${method}`, params),
            await send(method, { ...params, taskId: own.taskId }),
            await send(method, params, { capabilities: ASKABLE }),
            await send(method, params, { headers: { "mcp-name": "other" } }),
          ];
          assert.deepEqual(
            refusals.map(({ error }) => error?.code),
            [-32602, -32602, -32021, -32020],
          );
        }
        assert.deepEqual((await bob.listen({ taskIds: [taskId] })).acknowledged.params.notifications, {});
        assert.equal((await send("get")).result.status, "working");
        assert.equal(textOf(await client.callTool("where", {}, { capabilities: ASKABLE })), "legacy 0");
      },
    );

    scene(
      "are asked for of an optional tool only for a client with the extension",
      RUNS_TASKS,
      async (it) => {
        await startTask(it, { name: "optional" });
        const plain = it.client.request("tools/call", { name: "optional", task: { ttl: 1 } });
        (await it.server.next("optional")).say("plain");
        assert.equal(textOf(await plain), "plain");
        assert.deepEqual(
          it.server.seen("optional").map(({ params }) => "task" in params),
          [true, false],
        );
      },
    );

    for (const sessions of ["shared", "single"]) {
      scene(
        `are not asked for of an optional tool for a legacy client on a ${sessions} session`,
        { ...RUNS_TASKS, settings: { sessions } },
        async ({ url, server }) => {
          const client = await openSession(url, { headers: { "x-user": "ann" } });
          const calling = client.callTool("optional");
          const call = await server.next("optional");
          assert.equal(call.params.task, undefined);
          call.say("plain");
          assert.equal(textOf(await calling), "plain");
        },
      );
    }

    scene("that have ended before a listen comes are announced to it", RUNS_TASKS, async (it) => {
      const task = await startTask(it);
      task.held.say("early");
      await task.reach("completed");
      const listen = await task.client.listen({ taskIds: [task.taskId] });
      assert.equal((await listen.next("notifications/tasks")).params.result.content[0].text, "early");
      listen.close();
    });

    scene("each get their own questions, and an answer goes once", RUNS_TASKS, async (it) => {
      const tasks = [await startTask(it), await startTask(it)];
      const questions = tasks.map(({ held, own }) =>
        held.request("elicitation/create", {
          ...formOf(own.taskId),
          _meta: { [RELATED]: { taskId: own.taskId } },
        }),
      );
      for (const [at, { reach, send, own }] of tasks.entries()) {
        const { key, answer, answers } = questions[at];
        assert.deepEqual((await reach("input_required")).inputRequests, {
          [key]: { method: "elicitation/create", params: formOf(own.taskId) },
        });
        for (const word of ["first", "second"])
          assert.ok((await send("update", { inputResponses: { [key]: accept(word), unknown: 1 } })).result);
        assert.deepEqual((await answer).result, {
          ...accept("first"),
          _meta: { [RELATED]: { taskId: own.taskId } },
        });
        assert.equal((await send("get")).result.status, "working");
        assert.equal(answers().length, 1);
      }
    });

    scene(
      "show the server's status, and end completed with isError or failed with an error",
      RUNS_TASKS,
      async (it) => {
        const [soft, hard] = [await startTask(it), await startTask(it)];
        const listen = await soft.client.listen({ taskIds: [soft.taskId, "unknown"] });
        assert.deepEqual(listen.acknowledged.params.notifications, { taskIds: [soft.taskId] });
        soft.held.notify("tasks/status", { ...soft.own, statusMessage: "Halfway" });
        const { params } = await listen.next("notifications/tasks");
        assert.deepEqual([params.taskId, params.statusMessage], [soft.taskId, "Halfway"]);

        soft.held.notify("tasks/status", { ...soft.own, status: "failed" });
        soft.held.reply({ content: [], isError: true, _meta: { [RELATED]: { taskId: soft.own.taskId } } });
        hard.held.fail(-32050, "Broke");
        const completed = await soft.reach("completed");
        assert.equal(completed.result.isError, true);
        assert.ok(!JSON.stringify(completed).includes(soft.own.taskId));
        assert.deepEqual((await hard.reach("failed")).error, { code: -32050, message: "Broke" });
        await soft.send("cancel");
        assert.deepEqual(await soft.reach("completed"), completed);
      },
    );

    scene(
      "are cancelled on the server when a client without the extension leaves",
      RUNS_TASKS,
      async ({ client, server }) => {
        const leave = new AbortController();
        const calling = client.callTool("required", {}, { signal: leave.signal });
        (await server.next("required")).reply({ task: { taskId: "own", status: "working" } });
        await server.next("tasks/result");
        leave.abort();
        await assert.rejects(calling);
        assert.deepEqual((await server.next("tasks/cancel")).params, { taskId: "own" });
      },
    );

    scene("end with their TTL, on the server too", RUNS_TASKS, async (it) => {
      const { send, own } = await startTask(it, { ttl: 300 });
      assert.equal((await it.server.next("tasks/cancel")).params.taskId, own.taskId);
      assert.equal((await send("get")).error.code, -32602);
    });

    scene("fail with the cause when their server dies, and do not start over", RUNS_TASKS, async (it) => {
      const { held, reach, own } = await startTask(it);
      held.request("elicitation/create", { ...formOf("?"), _meta: { [RELATED]: { taskId: own.taskId } } });
      await reach("input_required");
      await held.session.crash();
      const { error, statusMessage, inputRequests } = await reach("failed");
      assert.deepEqual([error.data.exitCode, inputRequests], [3, undefined]);
      assert.match(statusMessage, /exited with code 3/);
      assert.equal(it.server.seen("required").length, 1);
    });

    scene(
      "outlive a cut of the stream that holds tasks/result",
      { ...RUNS_TASKS, over: "http" },
      async (it) => {
        const { held, reach } = await startTask(it);
        it.server.script.on = { "tasks/result": ({ say }) => say("done") };
        held.cut();
        assert.equal(textOf(await reach("completed")), "done");
      },
    );

    scene(
      "are made of slow calls after taskAfterMs, for clients with the extension",
      { settings: { taskAfterMs: 100 } },
      async ({ as, server }) => {
        const client = as("ann", WITH_TASKS);
        assert.deepEqual((await client.request("server/discover")).result.capabilities.extensions, {
          [EXTENSION]: {},
        });
        const plain = as("ann").callTool("plain");
        const plainCall = await server.next("plain");
        const cancelled = taskOf(client, await client.callTool("cancelled"));
        plainCall.say("waited");
        assert.equal(textOf(await plain), "waited");

        const task = taskOf(client, await client.callTool("slow"));
        const [cancelledCall, call] = [await server.next("cancelled"), await server.next("slow")];
        await cancelled.send("cancel");
        assert.equal((await server.next("notifications/cancelled")).params.requestId, cancelledCall.id);
        await cancelled.reach("cancelled");
        cancelledCall.say("too late");
        assert.equal(call.params.task, undefined);
        const question = call.elicit("Go on?");
        await task.reach("input_required");
        await task.send("update", { inputResponses: { [question.key]: accept("go") } });
        call.say((await question.answer).result.content.word);
        assert.equal(textOf(await task.reach("completed")), "go");
      },
    );

    scene(
      "are not made of calls that end or ask before taskAfterMs",
      { settings: { taskAfterMs: 600_000 } },
      async ({ as }) => {
        textOf(await as("ann", WITH_TASKS).callTool("where"));
        questionsOf(await as("ann", WITH_TASKS).callTool("ask"));
      },
    );
  });

  scenes(
    "under tight settings",
    { ...CALLERS, limits: { tasksPerCaller: 1 }, timeouts: { idleMs: 300 } },
    (scene) => {
      scene("keep their session from ending as idle", RUNS_TASKS, async (it) => {
        const { held, reach } = await startTask(it);
        await it.as("bob").callTool("where");
        await it.server.started.entries[1].ended;
        held.say("done");
        assert.equal(textOf(await reach("completed")), "done");
      });

      scene(
        "count toward the caller's limit, and one over it is not called safe to repeat once it has run",
        RUNS_TASKS,
        async (it) => {
          const { client } = await startTask(it);
          await startTask(it, { caller: "bob" });
          it.server.script.on = {
            "tools/call": ({ reply }) => reply({ task: { taskId: "extra", status: "working" } }),
          };
          const { error } = await client.callTool("required");
          assert.match(error.message, /tasksPerCaller \(1\)/);
          const ran = it.server.seen("required").length === 3;
          assert.equal(error.data.retryable, !ran);
          if (ran) assert.equal((await it.server.next("tasks/cancel")).params.taskId, "extra");
        },
      );
    },
  );
});
