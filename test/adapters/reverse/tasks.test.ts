import assert from "node:assert/strict";
import { test } from "node:test";
import { CreateTaskResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { PAGE_SIZE } from "../../../src/adapters/reverse/tasks.ts";
import { ACCEPT, FORM, KEY, ready, settingsOf, settle, TASKS, TIMEOUTS, text } from "./rig.ts";

const relatedTo = (taskId) => ({ [`${KEY}related-task`]: { taskId } });

async function started(t, options = {}) {
  const parts = await ready(t, options);
  const created = await parts.request("tools/call", { name: "slow", task: options.task ?? {} });
  await settle();
  const { taskId } = created.task;
  return { ...parts, created, taskId, ask: (method) => parts.request(`tasks/${method}`, { taskId }) };
}

test("tools may be called as tasks only if the server has the extension and the revision has tasks", async (t) => {
  const server = { "tools/list": () => ({ tools: [{ name: "a", execution: { taskSupport: "required" } }] }) };
  const extended = { tools: {}, extensions: { [TASKS]: {} } };
  const cases = [
    [{ offers: extended }, { taskSupport: "optional" }],
    [{ offers: extended, revision: "2025-06-18", sharesClock: true }, undefined],
    [{ sharesClock: true }, undefined],
  ];
  for (const [options, execution] of cases) {
    const { request } = await ready(t, { server, ...options });
    assert.deepEqual((await request("tools/list")).tools[0].execution, execution);
  }
});

test("a call with task is a task at once, though the server knows nothing of it", async (t) => {
  const { created, taskId, ask, sent, notes } = await started(t, { task: { ttl: 60_000 } });
  assert.deepEqual(CreateTaskResultSchema.parse(created), created);
  assert.deepEqual([created.task.status, created.task.ttl], ["working", 60_000]);
  const [upstream] = sent("tools/call");
  assert.ok(!("task" in upstream.params));
  upstream.emit("notifications/progress", { progressToken: 1, progress: 1 });
  const result = ask("result");
  await settle();
  assert.ok(!result.done);
  upstream.reply(text("done"));
  assert.deepEqual(await result, { ...text("done"), _meta: relatedTo(taskId) });
  assert.deepEqual(await ask("result"), await result);
  const final = await ask("get");
  assert.equal(final.status, "completed");
  assert.deepEqual(
    notes.map(({ method, params }) => [method, params]),
    [
      ["notifications/progress", { progressToken: 1, progress: 1, _meta: relatedTo(taskId) }],
      ["notifications/tasks/status", final],
    ],
  );
});

test("a question waits for tasks/result, and travels on its stream", async (t) => {
  const server = {
    "tools/call": () => ({ resultType: "task", taskId: "theirs", status: "input_required" }),
    "tasks/get": () => state,
    "tasks/update": () => {
      state = { status: "completed", result: text("done") };
      return {};
    },
  };
  let state = { status: "input_required", statusMessage: "Who?", inputRequests: { a: FORM } };
  const { taskId, ask, questions, notes, sent } = await started(t, { server });
  const { status, statusMessage } = await ask("get");
  assert.deepEqual([status, statusMessage, questions.length], ["input_required", "Who?", 0]);
  const result = ask("result");
  await settle();
  assert.deepEqual([questions[0].related, questions[0].params._meta], [result.id, relatedTo(taskId)]);
  questions[0].reply({ ...ACCEPT, _meta: relatedTo(taskId) });
  assert.deepEqual((await result).content, text("done").content);
  assert.deepEqual(sent("tasks/update")[0].params.inputResponses, { a: ACCEPT });
  const statuses = new Set(notes.map(({ params }) => params.status));
  assert.deepEqual([...statuses], ["input_required", "working", "completed"]);
  assert.ok(!JSON.stringify(notes).includes("theirs"));
});

test("giving up on tasks/result leaves the task and its question alone", async (t) => {
  const tool = ({ inputResponses }) =>
    inputResponses ? text("done") : { resultType: "input_required", inputRequests: { a: FORM } };
  const { ask, questions } = await started(t, { server: { "tools/call": tool } });
  const first = ask("result");
  await settle();
  first.cancel();
  await first;
  questions[0].reply(ACCEPT);
  assert.deepEqual((await ask("result")).content, text("done").content);
  assert.equal(questions.length, 1);
});

test("isError makes a task failed, and its result is still given", async (t) => {
  const { ask } = await started(t, { server: { "tools/call": () => ({ ...text("no"), isError: true }) } });
  assert.equal((await ask("get")).status, "failed");
  assert.equal((await ask("result")).isError, true);
});

test("a server's error is the task's message and its result", async (t) => {
  const error = { code: -32602, message: "Unknown tool" };
  const { ask } = await started(t, { server: { "tools/call": () => ({ error }) } });
  const { status, statusMessage } = await ask("get");
  assert.deepEqual([status, statusMessage], ["failed", "Unknown tool"]);
  assert.deepEqual(await ask("result"), { error });
});

test("tasks/cancel stops the call for good, and only once", async (t) => {
  const { ask, sent, notes } = await started(t);
  const result = ask("result");
  assert.equal((await ask("cancel")).status, "cancelled");
  assert.ok(sent("tools/call")[0].signal.aborted);
  assert.equal((await result).error.data.reason, "cancelled");
  await settle();
  assert.equal((await ask("get")).status, "cancelled");
  assert.equal((await ask("cancel")).error.code, -32602);
  assert.equal(notes.length, 1);
});

test("a task ends with its TTL, which is at most taskMs", async (t) => {
  const { created, ask, sent, pass, request } = await started(t, { task: { ttl: 1e15 } });
  assert.equal(created.task.ttl, TIMEOUTS.taskMs);
  const result = ask("result");
  await pass(TIMEOUTS.taskMs);
  assert.match((await result).error.message, /expired/);
  assert.ok(sent("tools/call")[0].signal.aborted);
  assert.equal((await ask("get")).error.code, -32602);
  assert.deepEqual(await request("tasks/list"), { tasks: [] });
});

test("a task fails once its call has run for callMs", async (t) => {
  const { ask, pass } = await started(t, { timeouts: { callMs: 2000 } });
  await pass(2000);
  assert.equal((await ask("get")).status, "failed");
  assert.equal((await ask("result")).error.data.reason, "timeout");
});

test("a bad task or cursor, and another session's task, are invalid parameters", async (t) => {
  const { taskId } = await started(t);
  const { request, sent } = await ready(t, { sharesClock: true });
  const bad = [
    ...[true, { ttl: "long" }, { ttl: -1 }].map((task) => request("tools/call", { task })),
    ...["x", "7", 0].map((cursor) => request("tasks/list", { cursor })),
    ...["get", "result", "cancel"].map((method) => request(`tasks/${method}`, { taskId })),
  ];
  for (const { error } of await Promise.all(bad)) assert.equal(error.code, -32602);
  assert.equal(sent("tools/call").length, 0);
});

test("tasks/list gives every task, a page at a time", async (t) => {
  const { request } = await ready(t);
  const ids = [];
  while (ids.length <= PAGE_SIZE) ids.push((await request("tools/call", { task: {} })).task.taskId);
  const first = await request("tasks/list");
  const second = await request("tasks/list", { cursor: first.nextCursor });
  assert.deepEqual([first.tasks.length, second.nextCursor], [PAGE_SIZE, undefined]);
  assert.deepEqual(
    [...first.tasks, ...second.tasks].map(({ taskId }) => taskId),
    ids,
  );
});

test("the limits on tasks hold across sessions, and closing one frees its share", async (t) => {
  const settings = settingsOf({ tasks: 2, tasksPerCaller: 1 });
  const { session, sent } = await started(t, { settings });
  const create = async (caller) => {
    const { request } = await ready(t, { settings, caller, sharesClock: true });
    return (await request("tools/call", { task: {} })).error?.message;
  };
  assert.match(await create("ada"), /tasksPerCaller/);
  assert.equal(await create("bob"), undefined);
  assert.match(await create("eve"), /limit tasks /);
  session.close();
  assert.ok(sent("tools/call")[0].signal.aborted);
  assert.equal(await create("ada"), undefined);
});

test("a result that there is no room to hold fails its task", async (t) => {
  const server = { "tools/call": () => text("x".repeat(200_000)) };
  const settings = settingsOf({ bytes: 100_000 });
  const { ask, session } = await started(t, { server, settings });
  assert.match((await ask("result")).error.message, /dropped.*heldBytes/);
  session.close();
  assert.equal(settings.heldBytes.used, 0);
});
