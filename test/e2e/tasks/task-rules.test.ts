// The specification's rules for tasks that the conformance suite does not test.

import assert from "node:assert/strict";
import { say, type Wire } from "../../servers/conformance/fixture.ts";
import { CAPABILITIES, formOf } from "../../servers/puppet/puppet.ts";
import { until } from "../../support/polling.ts";
import { accept, retryOf } from "../../support/questions.ts";
import { CALLERS, type Scene, scenes } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";
import { RELATED, taskOf, WITH_TASKS } from "../../support/task-client.ts";

const ANN = { headers: { "x-user": "ann" } };
const TASKS = { cancel: {}, requests: { tools: { call: {} } } };
const TASK_ONLY = { name: "job", execution: { taskSupport: "required" } };
const RUNS_TASKS = { capabilities: { ...CAPABILITIES, tasks: TASKS }, tools: [TASK_ONLY] };
const DONE = { resultType: "complete", ...say("done") };
const ANSWERS_CALLS = { "tools/call": (call: Wire) => call.reply(DONE) };

/** Has a legacy server's task ask a question. */
async function askInTask({ as, server }: Scene) {
  const client = as("ann", WITH_TASKS);
  const creating = client.callTool("job");
  (await server.next("job")).reply({ task: { taskId: "own", status: "working", ttl: 600_000 } });
  const task = taskOf(client, await creating);
  const params = { ...formOf("Which word?"), _meta: { [RELATED]: { taskId: "own" } } };
  const question = (await server.next("tasks/result")).request("elicitation/create", params);
  await task.reach("input_required");
  return { task, question };
}

scenes("tasks toward a modern client", CALLERS, (scene) => {
  scene(
    "a task is not replayed to a retry that lacks the extension",
    { settings: { taskAfterMs: 1500 } },
    async ({ client, server }) => {
      const calling = client.request("tools/call", { name: "job" });
      (await server.next("job")).elicit("Which word?");
      const retry = retryOf({ name: "job" }, await calling, "yes");
      taskOf(client, await client.request("tools/call", retry, WITH_TASKS));
      const again = await client.request("tools/call", retry);
      assert.deepEqual([again.status, again.error?.code], [400, -32021], again.text);
    },
  );

  scene("a removed task method is not found, on a modern server too", { era: "modern" }, async (it) => {
    it.server.script.on = { "tasks/list": (list) => list.fail(-32601, "Method not found") };
    const list = await it.client.request("tasks/list", {}, WITH_TASKS);
    assert.deepEqual([list.status, list.error?.code], [404, -32601], list.text);
  });

  scene("a poll without the extension is told so, on a modern server too", { era: "modern" }, async (it) => {
    const poll = await it.client.request("tasks/get", { taskId: "any" });
    assert.deepEqual([poll.status, poll.error?.code], [400, -32021], poll.text);
  });
});

scenes("tasks of a modern server", CALLERS, (scene) => {
  const task = { taskId: "own", createdAt: "2026-01-01T00:00:00Z", ttlMs: null, pollIntervalMs: 50 };

  scene(
    "a task is no valid answer to anything but a tool call",
    {
      era: "modern",
      on: {
        "prompts/get": (get) => get.reply({ ...task, resultType: "task", status: "working" }),
        "tasks/get": (poll) =>
          poll.reply({ ...task, resultType: "complete", status: "completed", result: { messages: [] } }),
      },
    },
    async ({ url }) => {
      const { error, text } = await (await openSession(url, ANN)).request("prompts/get", { name: "p" });
      assert.equal(error?.data?.reason, "upstream_invalid", text);
    },
  );
});

scenes("tasks of a legacy server", CALLERS, (scene) => {
  scene("the answer to a task's question names the task", RUNS_TASKS, async (it) => {
    const { task, question } = await askInTask(it);
    await task.send("update", { inputResponses: { [question.key]: accept("yes") } });
    const { result, line } = await question.answer;
    assert.deepEqual(result._meta?.[RELATED], { taskId: "own" }, line);
  });

  scene(
    "a tool that has been listed as task-only is called as a task",
    { capabilities: { tools: {}, tasks: TASKS }, on: ANSWERS_CALLS },
    async ({ client, server }) => {
      await client.callTool("other");
      server.script.tools = [TASK_ONLY];
      await until(async () => (await client.request("tools/list")).result.tools.length);
      await client.callTool("job");
      const { params, line } = await server.next("job");
      assert.ok(params.task, line);
    },
  );
});
