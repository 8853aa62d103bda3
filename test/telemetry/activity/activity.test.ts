import assert from "node:assert/strict";
import { test } from "node:test";
import { callerNamed } from "../../../src/protocol/call.ts";
import { BridgeError, TRY_SOON } from "../../../src/protocol/errors.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { failed } from "../../../src/protocol/message.ts";
import { Activity, MINUTE_MS } from "../../../src/telemetry/activity/activity.ts";

const PATIENCE = { parkMs: 1000, taskMs: 5000 };
const QUESTION = { inputRequests: { 1: { method: "elicitation/create", params: {} } } };
const RETRY = { name: "ask", requestState: "s", inputResponses: { 1: { action: "accept" } } };

function rig(t) {
  const activity = new Activity(PATIENCE);
  t.after(() => activity.close());
  /** One request and its reply. Gives the call that it belongs to. */
  function round(method, params, outcome, result, { now = 0, caller = "ann" } = {}) {
    const request = { method, params: Fields.of(params), caller: callerNamed(caller), era: "modern" };
    const begun = activity.begin("app", request, now);
    activity.end(
      begun,
      request,
      result instanceof Error ? failed(result) : { result: Fields.of(result) },
      outcome,
      now,
    );
    return begun.call;
  }
  const park = () =>
    round("tools/call", { name: "ask" }, "input_required", { ...QUESTION, requestState: "s" });
  return { activity, round, park };
}

test("a call whose client stays away is abandoned, and a late retry still joins it", (t) => {
  const { activity, round, park } = rig(t);
  const call = park();
  activity.conversations.sweep(PATIENCE.parkMs - 1);
  assert.equal(call.state.kind, "waiting");
  activity.conversations.sweep(PATIENCE.parkMs);
  assert.deepEqual([call.state.outcome, activity.conversations.paused.size], ["abandoned", 0]);
  assert.equal(round("tools/call", RETRY, "ok", {}), call);
  assert.equal(call.state.outcome, "ok");
});

test("neither another caller's retry nor one that was refused unrun ends a call", (t) => {
  const { round, park } = rig(t);
  const call = park();
  assert.notEqual(
    round("tools/call", RETRY, "failed", new BridgeError("invalid_params", ""), { caller: "bob" }),
    call,
  );
  assert.equal(round("tools/call", RETRY, "failed", new BridgeError("overloaded", "", TRY_SOON)), call);
  assert.equal(call.state.kind, "waiting");
});

test("a task's polls are rounds of its call, which keeps a bounded number and each question once", (t) => {
  const { activity, round } = rig(t);
  const call = round("tools/call", { name: "slow" }, "task", { taskId: "t" });
  for (let poll = 0; poll < 100; poll++)
    round("tasks/get", { taskId: "t" }, "ok", { status: "input_required", ...QUESTION });
  round("tasks/update", { taskId: "t", inputResponses: { 1: { action: "decline" } } }, "ok", {});
  assert.deepEqual([call.state.kind, call.questions.map(({ action }) => action)], ["task", ["decline"]]);
  round("tasks/get", { taskId: "t" }, "ok", { status: "completed", result: { isError: true } });
  assert.deepEqual(
    [call.state.outcome, call.rounds.length, call.rounds[0].method],
    ["tool_error", 24, "tools/call"],
  );
  assert.deepEqual(activity.recent, [call]);
});

test("a legacy task's result is a round of its call, even after a poll has seen it finish", (t) => {
  const { round } = rig(t);
  const call = round("tools/call", { name: "slow", task: {} }, "task", { task: { taskId: "t" } });
  round("tasks/get", { taskId: "t" }, "ok", { status: "completed" });
  assert.equal(round("tasks/result", { taskId: "t" }, "tool_error", { isError: true }), call);
  assert.equal(call.state.outcome, "tool_error");
});

test("it keeps 200 calls and 60 minutes, and pings push nothing out", (t) => {
  const { activity, round } = rig(t);
  for (let at = 0; at < 300; at++) {
    round("tools/call", { name: `tool ${at}` }, "ok", {}, { now: at * MINUTE_MS });
    round("ping", {}, "ok", {}, { now: at * MINUTE_MS });
  }
  const names = activity.recent.map(({ name }) => name);
  assert.deepEqual(
    names.sort(),
    Array.from({ length: 200 }, (_, at) => `tool ${at + 100}`),
  );
  assert.deepEqual(
    activity.minutes.map(({ modern }) => modern),
    Array(60).fill(2),
  );
});
