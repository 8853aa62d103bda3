// Runs the floor against a simulated server and clients, under random schedules.

import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { CANCELLED_MS, GUESS_MS, PATIENCE_MS } from "../../../src/adapters/forward/floor.ts";
import { simulation } from "./simulation.ts";

const delay = fc.constantFrom(0, 0, 1, 20, 200, 900, 1100, 4000, 6000, 30_000);
const plan = fc.record({
  tool: fc.constantFrom("a", "b", "c"),
  start: delay,
  argument: fc.constantFrom("one", "two", "three", "four"),
  questions: fc.array(fc.record({ work: delay, think: delay, repeats: fc.boolean() }), { maxLength: 3 }),
  lastWork: delay,
  cancelAfter: fc.option(delay, { freq: 2 }).map((ms) => (ms === null || ms < 20 ? undefined : ms)),
});

const simulate = (plans) => simulation().run(plans);
const schedules = (options) => fc.array(options ?? plan, { minLength: 1, maxLength: 12, size: "max" });
const seeded = { seed: 20251125, numRuns: 1500 };

test("the floor never deadlocks, and each question gets exactly one reply", () => {
  const holds = (plans) => {
    const { calls, questions } = simulate(plans);
    for (const call of calls) {
      assert.equal(call.ticket.state, "done");
      assert.ok(call.endedAt !== undefined || (call.sentAt === undefined && call.cancelledAt !== undefined));
    }
    for (const { replies } of questions) assert.equal(replies, 1);
  };
  fc.assert(fc.property(schedules(), holds), seeded);
});

test("no call or answer waits over five seconds, quick turns aside, and no question over 100 ms", () => {
  let longest = 0;
  const holds = (plans) => {
    const { waits, questions } = simulate(plans);
    // The last slow turn may be extended for a guess, and a quick one takes 20 ms here.
    for (const wait of waits) assert.ok(wait <= PATIENCE_MS + GUESS_MS + 20 * waits.length, `${wait} ms`);
    for (const { askedAt, ruledAt } of questions) assert.ok(ruledAt - askedAt <= GUESS_MS);
    longest = Math.max(longest, ...waits);
  };
  fc.assert(fc.property(schedules(), holds), seeded);
  assert.ok(longest >= PATIENCE_MS, "the schedules must be hard enough to reach the bound");
});

test("a question that repeats an argument of one call alone is on that call, with no warning", () => {
  const holds = (plans) => {
    const named = plans.map((each, at) => ({
      ...each,
      tool: `tool${at}`,
      argument: `file${at}`,
      questions: each.questions.map((question) => ({ ...question, repeats: true })),
      cancelAfter: undefined,
    }));
    for (const { asker, ruling } of simulate(named).questions)
      assert.ok(ruling.owner === asker && !ruling.guess?.open);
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
      if (ruling.guess) guesses++;
      assert.ok(ruling.guess ? ruling.guess.askedBy.includes(asker.tool.name) : ruling.owner === asker);
    }
  };
  fc.assert(fc.property(schedules(), holds), seeded);
  assert.ok(guesses > 100, "the schedules must be hard enough to force guesses");
});

test("a burst of quick askers on a cold session needs no guess, however long the queue lasts", () => {
  const prompt = { work: 30, think: 500 };
  const { questions } = simulate(
    Array(200).fill({ tool: "a", start: 0, questions: [prompt, prompt], lastWork: 1 }),
  );
  assert.equal(questions.length, 400);
  for (const { asker, ruling } of questions) assert.deepEqual(ruling, { owner: asker });
});
