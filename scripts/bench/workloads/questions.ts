import assert from "node:assert/strict";
import { answer, type Client, connect, type Result } from "../client/client.ts";
import type { Workload } from "../row.ts";
import { callOnce, echo } from "./calls.ts";
import { loopLoad } from "./loop.ts";
import { measure } from "./measure.ts";

export const ASKABLE = { elicitation: { form: {} } };

export interface Asked {
  readonly text: string;
  readonly result: Result;
}

let asked = 0;

/** A legacy client answers on the way, so its first result is the final one. */
export async function ask(client: Client): Promise<Asked> {
  const text = `question-${++asked}`;
  return { text, result: await client.request("tools/call", { name: "ask", arguments: { text } }) };
}

/** Answers what is open, and checks that the call got its own question. */
export async function finish(client: Client, { text, result }: Asked): Promise<void> {
  const { inputRequests = {}, requestState, resultType } = result;
  const inputResponses = Object.fromEntries(
    Object.entries(inputRequests).map(([key, each]) => [key, answer(each)]),
  );
  const retry = { name: "ask", arguments: { text }, inputResponses, requestState };
  const final = resultType === "input_required" ? await client.request("tools/call", retry) : result;
  assert.equal(final.content?.[0]?.text, `${text} ${text}`);
}

function askable(connections: number, step: (client: Client) => Promise<void>): Workload {
  return {
    capabilities: ASKABLE,
    async run(trial, proxy) {
      const client = await connect(trial, proxy);
      await step(client);
      return measure(
        trial,
        proxy,
        loopLoad(connections, () => step(client)),
      );
    },
  };
}

export const roundTrips = (connections: number) =>
  askable(connections, async (client) => finish(client, await ask(client)));

const plain = echo(32)();

/** The baseline of `roundTrips`: the same client, with no question. */
export const noQuestions = (connections: number) => askable(connections, (client) => callOnce(client, plain));
