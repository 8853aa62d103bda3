import assert from "node:assert/strict";
import { test } from "node:test";
import { BridgeError } from "../../../src/protocol/errors.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { ACCEPT, FORM, KEY, ready, settle, text } from "./rig.ts";

/** A call in flight that the server has turned into a task, whose state the test sets. */
async function polled(t, options = {}) {
  const task = { taskId: "t-1", status: "working", pollIntervalMs: 1000, ...options.task };
  const server = {
    "tools/call": () => ({ resultType: "task", taskId: "t-1", status: task.status, ...options.task }),
    "tasks/get": () => task,
    "tasks/update": () => ({}),
    "tasks/cancel": () => ({}),
    ...options.server,
  };
  const parts = await ready(t, { revision: "2025-06-18", ...options, server });
  const call = parts.request("tools/call", { name: "slow" });
  await settle();
  return { ...parts, call, set: (changes) => Object.assign(task, changes) };
}

test("a client that asked for no task gets the final result, polled at the server's interval", async (t) => {
  const { call, sent, pass, set } = await polled(t, { task: { pollIntervalMs: 300 } });
  await pass(1200, 100);
  assert.equal(sent("tasks/get").length, 4);
  assert.equal(sent("tasks/get")[0].params.taskId, "t-1");
  const _meta = { [`${KEY}related-task`]: { taskId: "t-1" } };
  set({ status: "completed", result: { resultType: "complete", ...text("done"), _meta } });
  await pass(300);
  assert.deepEqual(await call, text("done"));
  assert.equal(sent("tasks/cancel").length, 0);
});

for (const [pollIntervalMs, polls] of [
  [0, 1200],
  [1e12, 2],
]) {
  test(`an interval of ${pollIntervalMs} ms is clamped`, async (t) => {
    const { sent, pass } = await polled(t, { task: { pollIntervalMs } });
    await pass(60_000, 25);
    assert.equal(sent("tasks/get").length, polls);
  });
}

test("a task that is over when it is created is fetched at once", async (t) => {
  const server = { "tasks/get": () => ({ status: "completed", result: text("done") }) };
  const { call } = await polled(t, { task: { status: "completed" }, server });
  assert.deepEqual(await call, text("done"));
});

test("a failed task gives the server's error, and a cancelled or hollow one says so", async (t) => {
  const error = { code: -32000, message: "Quota", data: [1] };
  const ends = [{ status: "failed", error }, { status: "cancelled" }, { status: "completed" }];
  const server = { "tasks/get": (_, { reply }) => reply(Fields.of(ends.shift())) };
  const { call, request } = await polled(t, { task: { status: "failed" }, server });
  assert.deepEqual(await call, { error });
  assert.match((await request("tools/call")).error.message, /"crm" cancelled the task/);
  assert.equal((await request("tools/call")).error.data.reason, "upstream_invalid");
});

test("a question is put once however many polls show it, and its answer is followed by a poll", async (t) => {
  const { call, questions, sent, pass, set } = await polled(t);
  set({ status: "input_required", inputRequests: { name: FORM } });
  await pass(3000, 1000);
  assert.deepEqual(
    questions.map(({ related }) => related),
    [call.id],
  );
  questions[0].reply(ACCEPT);
  await settle();
  assert.equal(sent("tasks/get").length, 4);
  await pass(2000, 1000);
  const updates = sent("tasks/update").map(({ params: { taskId, inputResponses } }) => [
    taskId,
    inputResponses,
  ]);
  assert.deepEqual(updates, [["t-1", { name: ACCEPT }]]);
  assert.equal(questions.length, 1);
});

test("a question that the server drops is withdrawn, and the others are still answered", async (t) => {
  const { questions, sent, pass, set } = await polled(t);
  set({ status: "input_required", inputRequests: { a: FORM, b: FORM } });
  await pass(1000);
  questions[1].reply(ACCEPT);
  set({ inputRequests: { b: FORM } });
  await pass(1000);
  assert.ok(questions[0].signal.aborted);
  assert.deepEqual(sent("tasks/update")[0].params.inputResponses, { b: ACCEPT });
});

test("a task that ends while the client thinks withdraws its question", async (t) => {
  const { call, questions, pass, set } = await polled(t);
  set({ status: "input_required", inputRequests: { a: FORM } });
  await pass(1000);
  set({ status: "completed", result: text("gave up") });
  await pass(1000);
  assert.deepEqual(await call, text("gave up"));
  assert.ok(questions[0].signal.aborted);
});

const ENDINGS = {
  "the client cancels": ({ call }) => call.cancel(),
  "the session closes": ({ session }) => session.close(),
  "callMs passes": ({ pass }) => pass(10_000),
  "the client refuses a question": ({ questions }) =>
    questions[0].reply({ error: { code: -1, message: "No" } }),
};
for (const [event, end] of Object.entries(ENDINGS)) {
  test(`the server's task is cancelled when ${event}`, async (t) => {
    const parts = await polled(t, { timeouts: { callMs: 10_000 } });
    const { call, sent, pass, set } = parts;
    set({ status: "input_required", inputRequests: { a: FORM } });
    await pass(1000);
    await end(parts);
    assert.ok((await call).error);
    const polls = sent("tasks/get").length;
    await pass(5000, 1000);
    assert.equal(sent("tasks/get").length, polls);
    const cancels = sent("tasks/cancel").map(({ params, signal }) => [params.taskId, signal.aborted]);
    assert.deepEqual(cancels, [["t-1", false]]);
  });
}

const lost = () => {
  throw new BridgeError("upstream_closed", "The connection was lost");
};

test("a poll that is lost on the way is repeated", async (t) => {
  const polls = [lost, lost, () => ({ status: "completed", result: text("done") })];
  const { call, pass } = await polled(t, { server: { "tasks/get": () => polls.shift()() } });
  await pass(3000, 250);
  assert.deepEqual(await call, text("done"));
});

test("a server that stays away fails the call", async (t) => {
  const { call, pass } = await polled(t, { server: { "tasks/get": lost } });
  await pass(20_000, 250);
  assert.equal((await call).error.message, "The connection was lost");
});

test("an answer that may have arrived is not sent again", async (t) => {
  const { call, sent, pass, set } = await polled(t, {
    server: { "tasks/update": lost },
    answer: () => ACCEPT,
  });
  set({ status: "input_required", inputRequests: { a: FORM } });
  await pass(5000, 250);
  assert.equal((await call).error.message, "The connection was lost");
  assert.equal(sent("tasks/update").length, 1);
});
