import assert from "node:assert/strict";
import { test } from "node:test";
import { AskHistory } from "../../../src/adapters/forward/ask-history.ts";
import {
  CANCELLED_MS,
  Floor,
  GUESS_MS,
  NEW_TOOL_TURN_MS,
  TURN_MS,
} from "../../../src/adapters/forward/floor.ts";
import { virtualClock } from "../../support/virtual-clock.ts";

const toolOf = (name) => ({ method: "tools/call", name });

/** The tools "asker" and "quiet" are known as such. */
function stage(asks?) {
  const clock = virtualClock();
  const history = new AskHistory(asks);
  for (const habit of ["asker", "quiet"]) history.learn(toolOf(habit), habit);
  const floor = new Floor(history, clock.schedule);
  const enter = (name, options = {}) =>
    floor.enter({ tool: toolOf(name), caller: "a", askable: true, dismissed() {}, ...options }, () => {});
  const ask = () => {
    const question = { ruling: "undecided" };
    question.withdraw = floor.question((ruling) => Object.assign(question, { ruling }));
    return question;
  };
  return { clock, floor, enter, ask, habitOf: (name) => history.of(toolOf(name)) };
}

test("askers take turns, and parking ends a turn", () => {
  const { floor, enter, ask } = stage();
  const [first, second] = [enter("asker"), enter("asker")];
  assert.equal(second.state, "queued");
  assert.deepEqual(ask().ruling, { owner: first.call });
  floor.park(first);
  assert.deepEqual(ask().ruling, { owner: second.call });
});

test("answers go before waiting calls", () => {
  const { floor, enter, ask } = stage();
  const [first, second, third] = [enter("asker"), enter("asker"), enter("asker")];
  ask();
  floor.park(first);
  floor.answer(first, () => {});
  floor.finish(second);
  assert.deepEqual([first.state, third.state], ["running", "queued"]);
});

test("quiet calls, and calls whose client cannot be asked, never wait", () => {
  const { enter } = stage();
  enter("asker");
  assert.deepEqual([enter("quiet").state, enter("asker", { askable: false }).state], ["running", "running"]);
});

test("an asker's turn ends after five seconds", () => {
  const { clock, enter } = stage();
  const [, second] = [enter("asker"), enter("asker")];
  clock.advance(TURN_MS - 1);
  assert.equal(second.state, "queued");
  clock.advance(1);
  assert.equal(second.state, "running");
});

test("after one silent turn a new tool's calls stop queueing", () => {
  const { clock, enter } = stage();
  const calls = [enter("new"), enter("new"), enter("new")];
  clock.advance(NEW_TOOL_TURN_MS);
  assert.deepEqual(
    calls.map(({ state }) => state),
    ["running", "running", "running"],
  );
});

test("a candidate that replies drops out, and the last one owns the question unmarked", () => {
  const { floor, enter, ask, habitOf } = stage();
  const [other, owner] = [enter("asker"), enter("quiet")];
  const question = ask();
  floor.finish(other);
  assert.deepEqual(question.ruling, { owner: owner.call });
  assert.equal(habitOf("quiet"), "asker");
});

test("a guess prefers the turn, is marked, and teaches only about the turn's tool", () => {
  const { clock, enter, ask, habitOf } = stage();
  const turn = enter("new");
  enter("quiet");
  const question = ask();
  clock.advance(GUESS_MS);
  assert.deepEqual(question.ruling, { owner: turn.call, askedBy: ["new", "quiet"] });
  assert.deepEqual([habitOf("new"), habitOf("quiet")], ["asker", "quiet"]);
});

test("a guess with no turn takes the call last started, and teaches nothing", () => {
  const { clock, enter, ask, habitOf } = stage();
  const [, last] = [enter("quiet"), enter("quiet")];
  const question = ask();
  clock.advance(GUESS_MS);
  assert.equal(question.ruling.owner, last.call);
  assert.equal(habitOf("quiet"), "quiet");
});

test("a question that could be another caller's is refused", () => {
  const { enter, ask } = stage();
  enter("quiet");
  enter("quiet", { caller: "b" });
  assert.equal(ask().ruling, undefined);
});

test("with asks set, no other call is a candidate", () => {
  const { enter, ask } = stage(["confirm"]);
  enter("slow");
  assert.equal(ask().ruling, undefined);
  const confirm = enter("confirm");
  assert.deepEqual(ask().ruling, { owner: confirm.call });
});

test("a cancelled call keeps its turn, has its questions refused, and is forgotten after ten seconds", () => {
  const { clock, floor, enter, ask } = stage();
  const [cancelled, next] = [enter("asker"), enter("asker")];
  floor.cancel(cancelled);
  assert.deepEqual([next.state, ask().ruling], ["queued", undefined]);
  clock.advance(CANCELLED_MS);
  assert.deepEqual(ask().ruling, { owner: next.call });
});

test("a withdrawn question is never ruled on", () => {
  const { clock, enter, ask } = stage();
  enter("quiet");
  enter("quiet");
  const question = ask();
  question.withdraw();
  clock.advance();
  assert.equal(question.ruling, "undecided");
});
