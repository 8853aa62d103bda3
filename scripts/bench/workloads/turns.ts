// Slow calls that may ask, side by side on one session. The time is the tools' own, and what the bridge adds.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { answer, connect } from "../client/client.ts";
import type { Work } from "../programs/server/message.ts";
import type { Figures, Workload } from "../row.ts";
import { ASKABLE } from "./questions.ts";

type CallTool = (name: string, work: Work) => Promise<void>;

/** `teach` shows the bridge the tools, and `load` is measured. A person takes `thinkMs` to answer. */
function timed(
  thinkMs: number,
  teach: (call: CallTool) => Promise<unknown>,
  load: (call: CallTool) => Promise<Figures | undefined>,
): Workload {
  return {
    capabilities: ASKABLE,
    async run(trial, proxy) {
      const client = await connect(trial, proxy);
      let seen: { warned: boolean; misplaced: boolean }[] = [];
      let calls = 0;
      client.onQuestion = (reply) => {
        seen.push({ warned: false, misplaced: false });
        setTimeout(reply, thinkMs);
      };

      const call: CallTool = async (name, work) => {
        const text = `file-${++calls}`;
        const params = { name, arguments: { text, work } };
        let result = await client.request("tools/call", params);
        while (result.resultType === "input_required") {
          const questions = Object.entries(result.inputRequests ?? {});
          for (const [, question] of questions) {
            const [line, warning] = question.params.message.split("\n");
            seen.push({ warned: warning !== undefined, misplaced: line?.toLowerCase() !== text });
          }
          await sleep(thinkMs);
          const inputResponses = Object.fromEntries(questions.map(([key, each]) => [key, answer(each)]));
          result = await client.request("tools/call", {
            ...params,
            inputResponses,
            requestState: result.requestState,
          });
        }
        assert.equal(result.content?.[0]?.text, text);
      };

      await teach(call);
      seen = [];
      const start = performance.now();
      const own = await load(call);
      const total = performance.now() - start;
      if (seen.length === 0) return { total, ...own };
      const share = (flaw: "warned" | "misplaced") =>
        (100 * seen.filter((each) => each[flaw]).length) / seen.length;
      return {
        total,
        questions: seen.length,
        warned: share("warned"),
        misplaced: share("misplaced"),
        ...own,
      };
    },
  };
}

const twenty = (call: CallTool, work: Work) =>
  Promise.all(Array.from({ length: 20 }, () => call("work", work)));

/** Twenty calls at once, of a tool that has been called once like that before. */
export function twentyCalls(work: Work): Workload {
  return timed(
    0,
    (call) => call("work", { ...work, afterMs: 0 }),
    async (call) => void (await twenty(call, work)),
  );
}

/** Twenty calls that do not ask, of a tool that once did, and behind them a new tool's first call. */
export function twentyAfterOneQuestion(afterMs: number): Workload {
  return timed(
    0,
    (call) => call("work", { beforeMs: 0, afterMs: 0 }),
    async (call) => {
      const running = twenty(call, { afterMs });
      await sleep(50);
      const start = performance.now();
      await call("plain", { afterMs: 0 });
      const bystander = performance.now() - start;
      await running;
      return { bystander };
    },
  );
}

/** How often an agent calls each tool, and what that does. */
const AGENT_TOOLS: [name: string, weight: number, work: Work][] = [
  ["read", 8, { afterMs: 10 }],
  ["search", 4, { afterMs: 300 }],
  ["build", 3, { afterMs: 2000 }],
  ["delete", 3, { beforeMs: 5, repeats: true, afterMs: 20 }],
  ["deploy", 1, { beforeMs: 200, repeats: true, afterMs: 1000 }],
  ["commit", 1, { beforeMs: 5, afterMs: 50 }],
];

/** Each agent sends 25 batches of one to four calls, and waits for a batch before it sends the next. */
export function agentBatches(agents: number): Workload {
  const tool = fc.constantFrom(...AGENT_TOOLS.flatMap((each) => Array<typeof each>(each[1]).fill(each)));
  const batch = fc.array(tool, { minLength: 1, maxLength: 4 });
  async function agent(call: CallTool, seed: number) {
    for (const tools of fc.sample(batch, { seed, numRuns: 25, unbiased: true }))
      await Promise.all(tools.map(([name, , work]) => call(name, work)));
  }
  return timed(
    300,
    async (call) => {
      for (const [name, , work] of AGENT_TOOLS) await call(name, { ...work, afterMs: 0 });
    },
    async (call) => void (await Promise.all(Array.from({ length: agents }, (_, seed) => agent(call, seed)))),
  );
}
