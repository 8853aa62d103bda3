// What ordinary traffic costs on the floor, beside the time that it takes on a direct connection.

import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { simulation } from "./simulation.ts";

const twenty = (plan) => Array.from({ length: 20 }, (_, at) => ({ ...plan, argument: `file${at}.txt` }));
const misplaced = (questions) => questions.filter(({ asker, ruling }) => ruling?.owner !== asker).length;
const warned = (questions) => questions.filter(({ ruling }) => ruling.guess?.open).length;

for (const repeats of [true, false]) {
  const wording = `with a question that repeats ${repeats ? "an" : "no"} argument`;

  for (const known of [true, false]) {
    const tool = known ? "a known tool" : "a new tool";
    const runTwenty = (plan) => {
      const { run } = simulation();
      if (known) run(twenty(plan).slice(0, 1));
      return run(twenty(plan));
    };

    test(`twenty calls of ${tool} confirm and then work 5 s in 1.25 times the direct time, ${wording}`, () => {
      const questions = [{ work: 1, think: 5, repeats }];
      const ran = runTwenty({ tool: "deploy", questions, lastWork: 5000 });
      assert.ok(ran.ms <= 1.25 * 5000, `${ran.ms} ms`);
      assert.equal(misplaced(ran.questions), 0);
    });

    const bound = repeats ? 1.5 * 4000 : 4000 + 5000;
    test(`twenty calls of ${tool} work 4 s and then ask within ${bound} ms, ${wording}`, () => {
      const ran = runTwenty({ tool: "plan", questions: [{ work: 4000, think: 5, repeats }], lastWork: 1 });
      assert.ok(ran.ms <= bound, `${ran.ms} ms`);
      assert.equal(misplaced(ran.questions), 0);
      if (repeats) assert.equal(warned(ran.questions), 0);
    });
  }

  test(`twenty calls of a 2 s tool that has asked once run side by side, and hold up no echo, ${wording}`, () => {
    const { run } = simulation();
    run([{ tool: "sync", argument: "once", questions: [{ work: 1, think: 5, repeats }], lastWork: 2000 }]);
    const { ms, calls, began } = run([
      ...twenty({ tool: "sync", lastWork: 2000 }),
      { tool: "echo", lastWork: 1 },
    ]);
    assert.ok(ms <= 1.25 * 2000, `${ms} ms`);
    assert.ok(calls.at(-1).endedAt - began < 300);
  });
}

test("calls that reply within their turn, slowly and without asking, do not run one by one", () => {
  const { run } = simulation();
  run([{ tool: "sync", questions: [{ work: 1, think: 5 }], lastWork: 1 }]);
  assert.equal(run(twenty({ tool: "sync", lastWork: 200 })).ms, 400);
});

const between = (min, max) => fc.integer({ min, max });
const asking = (work, repeats) =>
  fc.tuple(fc.record({ work, think: between(1000, 8000), repeats: fc.constant(repeats) }));
const tool = (weight, name, lastWork, questions = fc.constant([])) => ({
  weight,
  arbitrary: fc.record({ tool: fc.constant(name), lastWork, questions }),
});
const AGENT_CALL = fc.oneof(
  tool(8, "read", between(2, 50)),
  tool(4, "search", between(200, 1500)),
  tool(3, "build", between(5000, 30_000)),
  tool(3, "delete", between(5, 100), asking(between(1, 20), true)),
  tool(1, "deploy", between(2000, 10_000), asking(between(100, 600), true)),
  tool(1, "commit", between(20, 300), asking(between(1, 20), false)),
);
const BATCH = fc.array(AGENT_CALL, { minLength: 1, maxLength: 4 });

for (const agents of [1, 3]) {
  test(`of the questions in the batches of ${agents} agents, a tenth at most warn, and none is misplaced`, (t) => {
    const { clock, start, questions } = simulation();
    const batches = fc.sample(BATCH, { seed: agents, numRuns: 1000, unbiased: true });
    let files = 0;
    const nextBatch = () => {
      const batch = batches.pop() ?? [];
      let running = batch.length;
      for (const plan of batch)
        start({ ...plan, start: 1500, argument: `file${++files}.txt` }, () => --running === 0 && nextBatch());
    };
    for (let agent = 0; agent < agents; agent++) nextBatch();
    clock.advance();
    t.diagnostic(
      `${questions.length} questions, ${warned(questions)} warn, ${misplaced(questions)} misplaced`,
    );
    assert.ok(questions.length > 500);
    assert.ok(warned(questions) <= questions.length / 10);
    assert.equal(misplaced(questions), 0);
  });
}
