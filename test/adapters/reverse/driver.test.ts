import assert from "node:assert/strict";
import { test } from "node:test";
import { MAX_SILENT_ROUNDS } from "../../../src/adapters/reverse/driver.ts";
import { MAX_QUESTIONS, MAX_ROUNDS } from "../../../src/adapters/reverse/question-relay.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { ACCEPT, FORM, ready, settle, text } from "./rig.ts";

const SAMPLE = { method: "sampling/createMessage", params: { messages: [], maxTokens: 5 } };
const ROOTS = { method: "roots/list" };
const VISIT = {
  method: "elicitation/create",
  params: { mode: "url", message: "Go", url: "https://a.test/" },
};

const asking = (inputRequests, requestState) => ({
  resultType: "input_required",
  inputRequests,
  requestState,
});
const askOnce = (inputRequests) => ({
  "tools/call": ({ inputResponses }) => (inputResponses ? text("done") : asking(inputRequests)),
});

test("questions that come together are put together, and their answers go back under their keys", async (t) => {
  const inputRequests = { name: FORM, ["__proto__"]: SAMPLE, où: ROOTS };
  const { request, questions, sent } = await ready(t, { server: askOnce(inputRequests) });
  const call = request("tools/call", { name: "a", arguments: { n: 1 } });
  await settle();
  assert.deepEqual(
    questions.map(({ method, related }) => [method, related]),
    [FORM, SAMPLE, ROOTS].map(({ method }) => [method, call.id]),
  );
  const sampled = { role: "assistant", content: { type: "text", text: "é" }, model: "m" };
  questions[2].reply({ roots: [] });
  questions[1].reply(sampled);
  questions[0].reply(ACCEPT);
  assert.deepEqual(await call, text("done"));
  const { _meta, ...retry } = sent("tools/call")[1].params;
  const inputResponses = { name: ACCEPT, ["__proto__"]: sampled, où: { roots: [] } };
  assert.deepEqual(retry, { name: "a", arguments: { n: 1 }, inputResponses });
});

test("each round carries the exact state and the answers of the round before it, and no others", async (t) => {
  const rounds = [
    Fields.parse(`{"resultType":"input_required","requestState":"\\u0061\\/"}`),
    asking({ one: FORM }),
    asking(undefined, "last"),
    text("done"),
  ];
  const server = { "prompts/get": () => rounds.shift() };
  const { request, sent, pass } = await ready(t, { server, answer: () => ACCEPT });
  const call = request("prompts/get");
  await pass(100, 25);
  assert.deepEqual(await call, text("done"));
  assert.deepEqual(
    sent("prompts/get").map(({ call, params }) => [call.params.get("requestState"), params.inputResponses]),
    [
      [undefined, undefined],
      ['"\\u0061\\/"', undefined],
      [undefined, { one: ACCEPT }],
      ['"last"', undefined],
    ],
  );
});

test("rounds with only state are paced, and end in an error within four seconds", async (t) => {
  const { request, sent, pass } = await ready(t, { server: { "tools/call": () => asking({}, "s") } });
  const call = request("tools/call");
  await settle();
  assert.equal(sent("tools/call").length, 1);
  await pass(4000, 25);
  assert.ok(call.done);
  assert.equal((await call).error.data.reason, "too_many_rounds");
  assert.equal(sent("tools/call").length, MAX_SILENT_ROUNDS + 1);
});

test("a server that asks for ever ends in an error that names it", async (t) => {
  const server = { "tools/call": () => asking({ again: FORM }) };
  const { request, questions } = await ready(t, { server, answer: () => ACCEPT });
  assert.match((await request("tools/call")).error.message, /"crm" still asks/);
  assert.equal(questions.length, MAX_ROUNDS);
});

const flood = Object.fromEntries(Array.from({ length: MAX_QUESTIONS + 1 }, (_, key) => [key, FORM]));
const choices = { type: "object", properties: { a: { type: "array" } }, required: ["a"] };
const MULTIPLE = { ...FORM, params: { message: "Which?", requestedSchema: choices } };
const UNASKABLE = [
  [
    "a capability that the client did not declare",
    { capabilities: { elicitation: {} } },
    SAMPLE,
    /"sampling"/,
  ],
  ["a URL of a client before 2025-11-25", { revision: "2025-06-18" }, VISIT, /"url"/],
  ["a form of a client before 2025-06-18", { revision: "2025-03-26" }, FORM, /"form"/],
  ["a multiple choice of a 2025-06-18 client", { revision: "2025-06-18" }, MULTIPLE, /multiple choice/],
  ["a method that is no question", {}, { method: "tools/call" }, /unknown kind/],
];
for (const [what, options, question, message] of UNASKABLE) {
  test(`asking for ${what} fails at once, and nothing is put to the client`, async (t) => {
    const { request, questions } = await ready(t, { ...options, server: askOnce({ FORM, question }) });
    const { error } = await request("tools/call");
    assert.equal(error.code, -32603);
    assert.match(error.message, message);
    assert.equal(questions.length, 0);
  });
}

test("a flood of questions, and a round with nothing in it, are refused", async (t) => {
  const server = { ...askOnce(flood), "prompts/get": () => asking() };
  const { request, questions } = await ready(t, { server });
  assert.equal((await request("tools/call")).error.data.reason, "question_refused");
  assert.equal((await request("prompts/get")).error.data.reason, "upstream_invalid");
  assert.equal(questions.length, 0);
});

for (const [what, reply, message] of [
  ["an error", { error: { code: -1, message: "User rejected" } }, /with the error -1/],
  ["a malformed result", { action: "shrug" }, /malformed/],
]) {
  test(`${what} as an answer ends the call and withdraws its other questions`, async (t) => {
    const { request, questions, sent } = await ready(t, { server: askOnce({ FORM, SAMPLE }) });
    const call = request("tools/call");
    await settle();
    questions[0].reply(reply);
    assert.match((await call).error.message, message);
    assert.deepEqual([questions[0].signal.aborted, questions[1].signal.aborted], [false, true]);
    assert.equal(sent("tools/call").length, 1);
  });
}

test("a declined form is an answer like any other", async (t) => {
  const answer = () => ({ action: "decline" });
  const { request, sent } = await ready(t, { server: askOnce({ FORM }), answer });
  assert.deepEqual(await request("tools/call"), text("done"));
  assert.deepEqual(sent("tools/call")[1].params.inputResponses, { FORM: { action: "decline" } });
});

test("cancelling a call withdraws its questions, and there is no further round", async (t) => {
  const { request, questions, sent } = await ready(t, { server: askOnce({ FORM, ROOTS }) });
  const call = request("tools/call");
  await settle();
  questions[0].reply(ACCEPT);
  call.cancel();
  await call;
  assert.ok(questions[1].signal.aborted);
  assert.equal(sent("tools/call").length, 1);
});

test("callMs bounds the time that a client takes to answer", async (t) => {
  const { request, questions, pass } = await ready(t, {
    server: askOnce({ FORM }),
    timeouts: { callMs: 900 },
  });
  const call = request("tools/call");
  await pass(900);
  assert.equal((await call).error.data.reason, "timeout");
  assert.ok(questions[0].signal.aborted);
});

test("URL questions gain an id, and the accepted ones are completed when the call ends", async (t) => {
  const server = { "tools/call": ({ inputResponses }) => !inputResponses && asking({ a: VISIT, b: VISIT }) };
  const { request, questions, notes, sent } = await ready(t, { server });
  const call = request("tools/call");
  await settle();
  const [{ elicitationId, ...params }, other] = questions.map(({ params }) => params);
  assert.deepEqual(params, VISIT.params);
  assert.notEqual(elicitationId, other.elicitationId);
  questions[0].reply({ action: "accept" });
  questions[1].reply({ action: "decline" });
  await settle();
  assert.deepEqual(notes, []);
  sent("tools/call")[1].reply(text("done"));
  await call;
  assert.deepEqual(notes, [
    { method: "notifications/elicitation/complete", params: { elicitationId }, related: call.id },
  ]);
});

test("progress never falls back when a later round starts over", async (t) => {
  const tool = ({ inputResponses }, { emit }) => {
    for (const progress of inputResponses ? [1, 2, 3] : [1, 2]) emit("notifications/progress", { progress });
    return inputResponses ? text("done") : asking({ FORM });
  };
  const { request, notes } = await ready(t, { server: { "tools/call": tool }, answer: () => ACCEPT });
  await request("tools/call");
  assert.deepEqual(
    notes.map(({ params }) => params.progress),
    [1, 2, 3],
  );
});
