// Many questions at once, for any server with the tools of test/servers/interview.mjs.

import assert from "node:assert/strict";
import type { Wire } from "../servers/conformance/fixture.ts";
import { modernClient } from "./modern-client.ts";
import { ASKABLE, accept, questionsOf, retryOf } from "./questions.ts";
import { textOf } from "./scenes.ts";

const interviewOf = (who: string) => ({ name: "interview", arguments: { who } });
const people = (count: number) => Array.from({ length: count }, (_, at) => `person${at}`);

/** Answers a question with its own words, so that a result shows which questions its call was given. */
export function parrot({ method, params }: Wire): Wire {
  if (method === "elicitation/create") return accept(params.message);
  return { role: "assistant", model: "parrot", content: params.messages[0].content };
}

export async function interviewAtOnce(url: string, count: number) {
  const client = modernClient(url, { capabilities: ASKABLE });
  await Promise.all(
    people(count).map(async (who) => {
      let reply = await client.request("tools/call", interviewOf(who));
      for (const words of [`first ${who}`, `second ${who}`]) {
        const [[key, question]] = Object.entries(questionsOf(reply));
        assert.equal(question.params.message ?? question.params.messages[0].content.text, words);
        assert.equal(reply.result._meta["mcp-bridge/askedBy"], undefined);
        reply = await client.request(
          "tools/call",
          retryOf(interviewOf(who), reply, { [key]: parrot(question) }),
        );
      }
      assert.equal(textOf(reply), `${who}: first ${who}, second ${who}`);
    }),
  );
}

export async function callWhileParked(url: string, count: number) {
  const client = modernClient(url, { capabilities: ASKABLE });
  const pid = textOf(await client.callTool("pid"));
  const parked = await Promise.all(
    people(count).map((who) => client.request("tools/call", interviewOf(who))),
  );
  parked.forEach(questionsOf);
  assert.equal(textOf(await client.callTool("pid")), pid);
  await Promise.all(
    people(count).map(async (who, at) => {
      const talk = await client.converse("tools/call", retryOf(interviewOf(who), parked[at], who), parrot);
      assert.equal(textOf(talk), `${who}: ${who}, second ${who}`);
    }),
  );
}
