// Runs the floor against a simulated server and clients, under random schedules.

import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { AskHistory } from "../../../src/adapters/forward/ask-history.ts";
import { CANCELLED_MS, Floor } from "../../../src/adapters/forward/floor.ts";
import { virtualClock } from "../../support/virtual-clock.ts";

const delay = fc.constantFrom(0, 0, 1, 20, 900, 1100, 4000, 6000, 30_000);
const plan = fc.record({
  tool: fc.constantFrom("a", "b", "c"),
  start: delay,
  /** The work before each question, and how long the person then thinks. */
  questions: fc.array(fc.record({ work: delay, think: delay }), { maxLength: 3 }),
  lastWork: delay,
  cancelAfter: fc.option(delay, { freq: 2 }).map((ms) => (ms === null || ms < 20 ? undefined : ms)),
});

function simulate(plans) {
  const clock = virtualClock();
  const floor = new Floor(new AskHistory(undefined), clock.schedule);
  const questions = [];

  function work(call, step) {
    const next = call.plan.questions[step];
    clock.schedule(next?.work ?? call.plan.lastWork, () => {
      if (next) return ask(call, next.think, () => work(call, step + 1));
      call.ended = true;
      // As in the official SDK, a cancelled call never replies.
      if (call.cancelledAt === undefined) floor.finish(call.ticket);
    });
  }

  function park({ ticket, carried }) {
    if (carried.size > 0)
      floor.park(
        ticket,
        [...carried].some(({ ruling }) => ruling.askedBy),
      );
  }

  function ask(asker, think, resume) {
    const question = { asker, askedAt: clock.now, replies: 0 };
    questions.push(question);
    question.reply = (how) => {
      question.ruling?.owner.carried.delete(question);
      question.how = how;
      if (++question.replies === 1) resume();
    };
    floor.question((ruling) => {
      question.ruling = ruling;
      question.ruledAt = clock.now;
      if (!ruling) return question.reply("refused");
      const { owner } = ruling;
      owner.carried.add(question);
      clock.schedule(0, () => park(owner));
      clock.schedule(think + 1, () => {
        if (owner.carried.has(question))
          floor.answer(owner.ticket, () => {
            question.reply("answered");
            clock.schedule(0, () => park(owner));
          });
      });
    });
  }

  const calls = plans.map((plan) => {
    const tool = { method: "tools/call", name: plan.tool };
    const call = { plan, tool, caller: "a", askable: true, carried: new Set(), dismissed() {} };
    clock.schedule(plan.start, () => {
      call.ticket = floor.enter(call, () => {
        call.sent = true;
        work(call, 0);
      });
      if (plan.cancelAfter === undefined) return;
      clock.schedule(plan.cancelAfter, () => {
        if (call.ended) return;
        call.cancelledAt = clock.now;
        floor.cancel(call.ticket);
        for (const question of call.carried) question.reply("cancelled");
      });
    });
    return call;
  });
  clock.advance();
  return { calls, questions };
}

const schedules = (options) => fc.array(options ?? plan, { minLength: 1, maxLength: 12, size: "max" });
const seeded = { seed: 20251125, numRuns: 1500 };

test("the floor never deadlocks, and each question gets exactly one reply", () => {
  const holds = (plans) => {
    const { calls, questions } = simulate(plans);
    for (const call of calls) {
      assert.equal(call.ticket.state, "done");
      assert.ok(call.ended || (!call.sent && call.cancelledAt !== undefined));
    }
    for (const { replies } of questions) assert.equal(replies, 1);
  };
  fc.assert(fc.property(schedules(), holds), seeded);
});

test("with no cancellations, every question is answered", () => {
  const holds = (plans) => {
    for (const { how } of simulate(plans).questions) assert.equal(how, "answered");
  };
  fc.assert(fc.property(schedules(plan.map((p) => ({ ...p, cancelAfter: undefined }))), holds), seeded);
});

test("a question is on the call that asked it or is marked as a guess, unless a cancelled call asked late", () => {
  let guesses = 0;
  const holds = (plans) => {
    const { questions } = simulate(plans);
    // A late question parks a call that is still running, whose own question then comes unprompted.
    const late = questions.filter(
      ({ asker, ruling, ruledAt }) => ruling && ruledAt >= asker.cancelledAt + CANCELLED_MS,
    );
    const misled = new Set(late.map(({ ruling }) => ruling.owner));
    for (const question of questions) {
      const { asker, ruling } = question;
      if (!ruling || late.includes(question)) continue;
      if (misled.has(asker)) {
        misled.add(ruling.owner);
        continue;
      }
      if (ruling.askedBy) guesses++;
      assert.ok(ruling.askedBy ? ruling.askedBy.includes(asker.tool.name) : ruling.owner === asker);
    }
  };
  fc.assert(fc.property(schedules(), holds), seeded);
  assert.ok(guesses > 100, "the schedules must be hard enough to force guesses");
});

test("a burst of prompt askers needs no guess", () => {
  const prompt = { work: 1, think: 500 };
  const { questions } = simulate(
    Array(200).fill({ tool: "a", start: 0, questions: [prompt, prompt], lastWork: 1 }),
  );
  assert.equal(questions.length, 400);
  for (const { asker, ruling } of questions) assert.deepEqual(ruling, { owner: asker });
});
