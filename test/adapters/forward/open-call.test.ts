import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as settled } from "node:timers/promises";
import { AskHistory } from "../../../src/adapters/forward/ask-history.ts";
import { Attempt } from "../../../src/adapters/forward/attempt.ts";
import { Bystanders } from "../../../src/adapters/forward/bystanders.ts";
import { Floor } from "../../../src/adapters/forward/floor.ts";
import { OpenCall } from "../../../src/adapters/forward/open-call.ts";
import { ANONYMOUS } from "../../../src/protocol/call.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { notification } from "../../../src/protocol/message.ts";
import { TASKS_EXTENSION } from "../../../src/protocol/meta.ts";
import { normalise } from "../../../src/protocol/profile.ts";
import { Quota } from "../../../src/runtime/quota.ts";
import { Stop } from "../../../src/runtime/stop.ts";
import { virtualClock } from "../../support/virtual-clock.ts";

const [CALL_MS, PARK_MS, TTL_MS] = [60_000, 10_000, 30_000];
const WITH_TASKS = { extensions: { [TASKS_EXTENSION]: {} } };
const DONE = { result: Fields.of({ content: [] }) };
const ACCEPT = { action: "accept" };

function request(capabilities = {}) {
  const heard = [];
  return {
    method: "tools/call",
    params: Fields.of({ name: "work", _meta: { progressToken: 1 } }),
    caller: ANONYMOUS,
    era: "modern",
    profile: normalise({ elicitation: {}, ...capabilities }),
    signal: new Stop(),
    notify: ({ params }) => heard.push(params.number("progress")),
    heard,
  };
}

/** One call, sent to a server that the test plays. `events` is all that the server and the keeper see. */
function stage({ capabilities = {}, settings = {}, places = 1, bytes = 1e6 } = {}) {
  const clock = virtualClock();
  const events = [];
  const parked = new Quota("parked", { total: places, perCaller: places });
  const context = {
    name: "s",
    settings,
    mode: {},
    timeouts: { callMs: CALL_MS, parkMs: PARK_MS },
    heldBytes: new Quota("heldBytes", { total: bytes, perCaller: bytes }),
    tasks: new Quota("tasks", { total: places, perCaller: places }),
  };
  const expired = () => {
    events.push("expired");
    open.close();
  };
  const keeper = {
    context,
    clock,
    park() {
      open.park(parked, expired);
      return open.questions.map(({ key }) => key);
    },
    adopt() {
      open.becomeTask(TTL_MS, { expired, changed: () => events.push(open.state) });
      return "task";
    },
  };

  let reply = (_reply) => {};
  const peer = {
    send(_method, _params, settle) {
      reply = settle;
      return "1";
    },
    cancel: () => events.push("cancelled"),
    forget() {},
  };
  const barrier = { after: (task) => clock.schedule(0, task) };
  const floor = new Floor(new AskHistory(context), clock, barrier);
  const attempts = new Map();
  const connection = { context, peer, floor, barrier, attempts, bystanders: new Bystanders(), started() {} };

  const first = request(capabilities);
  const open = new OpenCall(first, keeper);
  const waiting = open.wait(first);
  open
    .send((settle) => new Attempt(connection, open, open.params, settle))
    .then((outcome) => open.finish(outcome));

  function ask(id = "7", guess?) {
    const method = "elicitation/create";
    const question = {
      key: open.nextKey(method, id),
      method,
      params: Fields.of({ message: "Go on?" }),
      guess,
      outlivesCall: guess !== undefined,
      settle: (answer) => events.push(`${question.key}: ${answer?.string("action")}`),
    };
    attempts.get("1").give(question);
    return question;
  }
  return {
    clock,
    events,
    open,
    first,
    waiting,
    ask,
    answer: (responses, shown = open.questions) => open.answer(shown, Fields.of(responses)),
    context,
    async finish(outcome = DONE) {
      reply(outcome);
      await settled();
    },
    held: () => [parked.used, context.tasks.used, context.heldBytes.used],
  };
}

function parkedStage(options?) {
  const it = stage(options);
  it.ask();
  it.clock.advance(0);
  return it;
}

test("a call that asks nothing replies to its request, and holds nothing", async () => {
  const { clock, finish, waiting, held, events } = stage();
  await finish();
  clock.advance();
  assert.deepEqual([await waiting, held(), events], [DONE, [0, 0, 0], []]);
});

test("questions that come together end one round, and the call is parked until its retry", async () => {
  const { clock, open, ask, answer, finish, waiting, held, events } = stage();
  ask();
  assert.equal(open.state, "working");
  ask("user_name");
  clock.advance(0);
  assert.deepEqual([await waiting, open.state, held()[0]], [["1", "user_name"], "asking", 1]);

  assert.ok(answer({ 1: ACCEPT, user_name: { action: "decline" } }));
  const retry = open.wait(request());
  assert.deepEqual(held(), [0, 0, 0]);
  await finish();
  clock.advance();
  assert.deepEqual([await retry, events], [DONE, ["1: accept", "user_name: decline"]]);
});

test("no key is used twice in a call, and the roots take no position", () => {
  const { open } = stage();
  const keys = [
    open.nextKey("roots/list", "0"),
    ...["1", "name", "name", "x7"].map((id) => open.nextKey("elicitation/create", id)),
    open.nextKey("roots/list", "5"),
  ];
  assert.deepEqual(keys, ["roots", "1", "name", "3", "4", "5"]);
});

test("an answer counts once, only for a question that was shown, and only if all are well-formed", () => {
  const { open, ask, answer, events } = parkedStage();
  const shown = open.questions;
  ask();
  assert.throws(() => answer({ 1: ACCEPT, 2: { action: "maybe" } }), /inputResponses\["2"\]/);
  assert.deepEqual([answer({ 2: ACCEPT }, shown), events], [false, []]);
  assert.deepEqual([answer({ 1: ACCEPT }, shown), answer({ 1: ACCEPT }, shown)], [true, false]);
  assert.deepEqual(events, ["1: accept"]);
});

test("an outcome that comes while it is parked is counted, and held for the retry", async () => {
  const { open, finish, held } = parkedStage();
  const asking = held()[2];
  await finish();
  assert.deepEqual([open.state, held()[0]], ["done", 1]);
  assert.equal(held()[2] - asking, '{"content":[]}'.length - '{"message":"Go on?"}'.length);
  assert.equal(await open.wait(request()), DONE);
});

test("a large result that crosses heldBytes is kept, and one that comes while it is exceeded is dropped", async () => {
  const large = { result: Fields.of({ content: "x".repeat(2e6) }) };
  const [crossing, behind] = [parkedStage(), parkedStage()];
  behind.context.heldBytes.reserve("other", 0).force(1e6);
  await crossing.finish(large);
  await behind.finish(large);
  assert.equal(crossing.open.outcome, large);
  assert.match(behind.open.outcome.failure.message, /was dropped. The limit heldBytes/);
  assert.ok(behind.held()[2] < 2e6);
});

test("a guessed question is still asked after the call's own outcome", async () => {
  const { clock, open, ask, answer, finish, waiting, events } = stage();
  ask("7", { askedBy: ["work"], open: true });
  await finish();
  clock.advance(0);
  assert.deepEqual(await waiting, ["1"]);
  answer({ 1: ACCEPT });
  assert.deepEqual([await open.wait(request()), events], [DONE, ["1: accept"]]);
});

test("when nobody retries, the question is cancelled, then the call, and all is released", async () => {
  const { clock, held, events } = parkedStage();
  clock.advance(PARK_MS);
  await settled();
  assert.deepEqual(events, ["expired", "1: undefined", "cancelled"]);
  assert.deepEqual(held(), [0, 0, 0]);
});

for (const limit of [{ places: 0 }, { bytes: 1 }]) {
  test(`with ${JSON.stringify(limit)} it cannot park: it is cancelled, unsafe to repeat, and holds nothing`, async () => {
    const { waiting, held, events } = parkedStage(limit);
    const { failure } = await waiting;
    assert.deepEqual([failure.reason, failure.retryable, held()], ["no_room", false, [0, 0, 0]]);
    assert.deepEqual(events, ["1: undefined", "cancelled"]);
  });
}

test("each round has callMs to itself", async () => {
  const { clock, open, ask, answer } = stage();
  clock.advance(CALL_MS - 1);
  ask();
  clock.advance(PARK_MS - 1);
  answer({ 1: ACCEPT });
  const retry = open.wait(request());
  clock.advance(CALL_MS - 1);
  assert.equal(open.state, "working");
  clock.advance(1);
  assert.equal((await retry).failure.reason, "timeout");
});

test("progress goes to the latest request that still waits, and the last to leave cancels the call", async () => {
  const { open, first, waiting, events } = stage();
  const progress = (progress) => open.notify(notification("notifications/progress", Fields.of({ progress })));
  const again = request();
  open.join(again);
  progress(1);
  again.signal.abort();
  progress(2);
  assert.deepEqual([again.heard, first.heard, open.state], [[1], [2], "working"]);
  first.signal.abort();
  assert.deepEqual([(await waiting).failure.reason, events], ["cancelled", ["cancelled"]]);
});

test("after taskAfterMs it becomes a task, whose result is held until its time is up", async () => {
  const { clock, waiting, finish, held, events } = stage({
    capabilities: WITH_TASKS,
    settings: { taskAfterMs: 100 },
  });
  clock.advance(100);
  assert.equal(await waiting, "task");
  await finish();
  assert.deepEqual([events.at(-1), held()[1]], ["done", 1]);
  clock.advance(TTL_MS);
  assert.deepEqual([events.at(-1), held()], ["expired", [0, 0, 0]]);
});

for (const [lack, options] of [
  ["the extension", {}],
  ["room for a task", { capabilities: WITH_TASKS, places: 0 }],
]) {
  test(`without ${lack} it stays a plain call`, async () => {
    const { clock, waiting, finish } = stage({ ...options, settings: { taskAfterMs: 100 } });
    clock.advance(100);
    await finish();
    assert.equal(await waiting, DONE);
  });
}
