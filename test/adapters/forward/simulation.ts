// The floor between a simulated server and its clients, on a virtual clock.

import { AskHistory } from "../../../src/adapters/forward/ask-history.ts";
import { Floor } from "../../../src/adapters/forward/floor.ts";
import { virtualClock } from "../../support/virtual-clock.ts";

export interface Plan {
  tool: string;
  start?: number;
  argument?: string;
  /** The work before each question, whether it repeats the argument, and how long the person thinks. */
  questions?: { work: number; think: number; repeats?: boolean }[];
  lastWork: number;
  cancelAfter?: number;
}

export function simulation() {
  const clock = virtualClock();
  const barrier = { after: (task) => clock.schedule(0, task) };
  const floor = new Floor(new AskHistory({ settings: {} }), clock, barrier);
  const questions = [];
  /** How long each call and each answer was held back. */
  const waits = [];

  function timed(send) {
    const since = clock.now;
    return () => {
      waits.push(clock.now - since);
      send();
    };
  }

  function work(call, step) {
    const next = call.plan.questions?.[step];
    clock.schedule(next?.work ?? call.plan.lastWork, () => {
      if (next) return ask(call, next, () => work(call, step + 1));
      call.endedAt = clock.now;
      // As in the official SDK, a cancelled call never replies.
      if (call.cancelledAt === undefined) floor.finish(call.ticket);
      call.ended();
    });
  }

  function park({ ticket, carried }) {
    const onGuess = () => [...carried].some(({ ruling }) => ruling.guess);
    barrier.after(() => carried.size > 0 && floor.park(ticket, onGuess()));
  }

  function ask(asker, { think, repeats }, resume) {
    const question = { asker, askedAt: clock.now, replies: 0 };
    questions.push(question);
    question.reply = (how) => {
      question.ruling?.owner.carried.delete(question);
      question.how = how;
      if (++question.replies === 1) resume();
    };
    floor.question(repeats ? `Go on with ${asker.plan.argument}?` : "Go on?", (ruling) => {
      question.ruling = ruling;
      question.ruledAt = clock.now;
      if (!ruling) return question.reply("refused");
      const { owner } = ruling;
      owner.carried.add(question);
      park(owner);
      const deliver = () => {
        question.reply("answered");
        park(owner);
      };
      clock.schedule(
        think + 1,
        () => owner.carried.has(question) && floor.answer(owner.ticket, timed(deliver)),
      );
    });
  }

  function cancel(call) {
    if (call.endedAt !== undefined) return;
    call.cancelledAt = clock.now;
    floor.cancel(call.ticket);
    for (const question of call.carried) question.reply("cancelled");
  }

  function start(plan: Plan, ended = () => {}) {
    const call = {
      plan,
      ended,
      tool: { method: "tools/call", name: plan.tool },
      strings: plan.argument ? [plan.argument] : [],
      caller: "a",
      askable: true,
      carried: new Set(),
      dismissed() {},
    };
    const send = () => {
      call.sentAt = clock.now;
      work(call, 0);
    };
    clock.schedule(plan.start ?? 0, () => {
      call.ticket = floor.enter(call, timed(send));
      if (plan.cancelAfter !== undefined) clock.schedule(plan.cancelAfter, () => cancel(call));
    });
    return call;
  }

  /** Runs calls to their end. `ms` is how long that took, and `questions` are theirs alone. */
  function run(plans: Plan[]) {
    const [began, earlier] = [clock.now, questions.length];
    const calls = plans.map((plan) => start(plan));
    clock.advance();
    const ms = Math.max(...calls.map(({ endedAt }) => endedAt)) - began;
    return { calls, questions: questions.slice(earlier), waits, began, ms };
  }

  return { clock, questions, start, run };
}
