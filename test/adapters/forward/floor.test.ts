import assert from "node:assert/strict";
import { test } from "node:test";
import { AskHistory, NEW_TOOL_TURN_MS, SHORTEST_TURN_MS } from "../../../src/adapters/forward/ask-history.ts";
import { CANCELLED_MS, Floor, GUESS_MS, PATIENCE_MS } from "../../../src/adapters/forward/floor.ts";
import { virtualClock } from "../../support/virtual-clock.ts";

const toolOf = (name) => ({ method: "tools/call", name });
const statesOf = (tickets) => tickets.map(({ state }) => state);

/** The tools "asker", which asks at once, and "quiet" are known as such. */
function stage(settings = {}, barrier = { after: (task) => task() }) {
  const clock = virtualClock();
  const history = new AskHistory({ settings });
  history.asked(toolOf("asker"), "start", 0);
  history.finished(toolOf("quiet"));
  const floor = new Floor(history, clock, barrier);
  const call = { caller: "a", askable: true, strings: [], dismissed() {} };
  const enter = (name, options = {}) => floor.enter({ ...call, tool: toolOf(name), ...options }, () => {});
  const ask = (text = "Go on?") => {
    const question = { ruling: "undecided" };
    question.withdraw = floor.question(text, (ruling) => Object.assign(question, { ruling }));
    return question;
  };
  const guess = (text?) => {
    const question = ask(text);
    clock.advance(GUESS_MS);
    return [question.ruling.owner, question.ruling.guess.open ? "open" : "closed"];
  };
  /** Calls of one tool that run side by side, since the first has let its turn pass. */
  const together = (name, ...strings) => {
    const tickets = strings.map((string) => enter(name, { strings: [string] }));
    clock.advance(NEW_TOOL_TURN_MS);
    return tickets;
  };
  return { clock, floor, enter, ask, guess, together, habitOf: (name) => history.of(toolOf(name)) };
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

for (const [delay, text, turn] of [
  [0, "Go on?", SHORTEST_TURN_MS],
  [2000, "Go on?", 3250],
  [60_000, "Go on?", PATIENCE_MS],
  [2000, "Delete a.txt?", SHORTEST_TURN_MS],
]) {
  test(`a tool that said "${text}" after ${delay} ms gets a turn of ${turn} ms, and then all its calls start`, () => {
    const { clock, floor, enter, ask } = stage();
    const taught = enter("delete", { strings: ["a.txt"] });
    clock.advance(delay);
    ask(text);
    floor.finish(taught);
    const [, ...waiting] = [enter("delete"), enter("delete"), enter("delete")];
    clock.advance(turn - 1);
    assert.deepEqual(statesOf(waiting), ["queued", "queued"]);
    clock.advance(1);
    assert.deepEqual(statesOf(waiting), ["running", "running"]);
  });
}

test("an answer's turn is learnt apart from that of the start", () => {
  const { clock, floor, enter, ask } = stage();
  const turnOfAnswer = (ticket) => {
    floor.park(ticket);
    floor.answer(ticket, () => {});
    const [next, start] = [enter("asker"), clock.now];
    while (next.state === "queued") clock.advance(1);
    floor.finish(next);
    return clock.now - start;
  };
  const call = enter("asker");
  ask();
  assert.equal(turnOfAnswer(call), SHORTEST_TURN_MS);
  clock.advance(1000 - SHORTEST_TURN_MS);
  ask();
  assert.equal(turnOfAnswer(call), 1750);
});

test("after one turn without a question a new tool's calls stop queueing", () => {
  const { clock, enter } = stage();
  const calls = [enter("new"), enter("new"), enter("new")];
  clock.advance(NEW_TOOL_TURN_MS - 1);
  assert.deepEqual(statesOf(calls), ["running", "queued", "queued"]);
  clock.advance(1);
  assert.deepEqual(statesOf([...calls, enter("new"), enter("new")]), Array(5).fill("running"));
});

test("a turn does not pass while its question is still on the way", () => {
  const behindBarrier = [];
  const { clock, floor, enter, ask } = stage({}, { after: (task) => behindBarrier.push(task) });
  const calls = [enter("asker"), enter("asker"), enter("asker")];
  clock.advance(SHORTEST_TURN_MS);
  assert.deepEqual(ask().ruling, { owner: calls[0].call });
  behindBarrier.pop()();
  floor.park(calls[0]);
  assert.deepEqual(statesOf(calls), ["parked", "running", "queued"]);
});

test("nothing waits more than five seconds behind the turns of many tools", () => {
  const { clock, enter } = stage();
  const calls = Array.from({ length: 20 }, (_, at) => enter(`new${at}`));
  clock.advance(PATIENCE_MS);
  assert.deepEqual(statesOf(calls), Array(20).fill("running"));
});

test("a candidate that replies drops out, and the last one owns the question unmarked", () => {
  const { floor, enter, ask, habitOf } = stage();
  const [other, owner] = [enter("asker"), enter("quiet")];
  const question = ask();
  floor.finish(other);
  assert.deepEqual(question.ruling, { owner: owner.call });
  assert.equal(habitOf("quiet"), "asker");
});

test("a guess for a new tool is open, names the candidates, and teaches only about the turn's tool", () => {
  const { clock, enter, ask, habitOf } = stage();
  enter("quiet");
  const turn = enter("new");
  const question = ask();
  clock.advance(GUESS_MS);
  assert.deepEqual(question.ruling, { owner: turn.call, guess: { askedBy: ["new", "quiet"], open: true } });
  assert.deepEqual([habitOf("new"), habitOf("quiet")], ["asker", "quiet"]);
});

test("a guess for a known asker beside quiet calls is not open", () => {
  const { enter, guess } = stage();
  enter("quiet");
  const asker = enter("asker");
  assert.deepEqual(guess(), [asker.call, "closed"]);
});

test("a guess goes to the call with the longest argument that the question repeats", () => {
  const { together, guess } = stage();
  const [, longer] = together("new", "a.txt", "old/a.txt", "b.txt");
  assert.deepEqual(guess("Delete old/a.txt?"), [longer.call, "closed"]);
});

test("a repeated argument never puts a quiet call above a running asker, and that guess is open", () => {
  const { enter, guess } = stage();
  enter("quiet", { strings: ["a.txt"] });
  const asker = enter("asker");
  assert.deepEqual(guess("Delete a.txt?"), [asker.call, "open"]);
});

test("among equals, guesses go to the oldest call that has not asked yet", () => {
  const { together, guess } = stage();
  const calls = together("asker", "one", "two", "three");
  assert.deepEqual(
    calls.map(() => guess()),
    calls.map(({ call }) => [call, "open"]),
  );
});

test("a guess prefers a call that is due to ask to one that has long let its time pass", () => {
  const { enter, together, guess } = stage();
  together("asker", "old");
  const due = enter("asker");
  assert.deepEqual(guess(), [due.call, "open"]);
});

test("a call that is parked on a guess leaves the next guess open only if its own was", () => {
  for (const [first, doubt] of [
    ["asker", "closed"],
    ["new", "open"],
  ]) {
    const { floor, enter, guess } = stage();
    enter("quiet");
    const parked = enter(first);
    guess();
    floor.park(parked, true);
    const next = enter("asker");
    assert.deepEqual(guess(), [next.call, doubt]);
  }
});

test("the rival in an open guess is not taken for quiet when it replies", () => {
  const { floor, enter, together, guess, habitOf } = stage();
  const [rival] = together("new", "one");
  enter("asker");
  guess();
  floor.finish(rival);
  assert.equal(habitOf("new"), "slow");
});

test("a question that could be another caller's is refused", () => {
  const { enter, ask } = stage();
  enter("quiet");
  enter("quiet", { caller: "b" });
  assert.equal(ask().ruling, undefined);
});

test("with asks set, at the start or later, no other call is a candidate", () => {
  const settings = {};
  const { enter, ask } = stage(settings);
  settings.asks = ["confirm"];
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

test("256 questions may wait for their guess, and one more has them decided at once", () => {
  const { ask, together } = stage();
  together("new", "a.txt", "b.txt");
  const questions = Array.from({ length: 256 }, () => ask());
  const undecided = () => questions.filter(({ ruling }) => ruling === "undecided").length;
  assert.equal(undecided(), 256);
  ask();
  assert.equal(undecided(), 0);
});
