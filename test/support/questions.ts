// A modern client's side of a server's questions.
import assert from "node:assert/strict";
import type { Wire } from "../servers/conformance/fixture.ts";

export const ASKABLE = { elicitation: { form: {}, url: {} }, sampling: {} };

export function accept(word: string) {
  return { action: "accept", content: { word } };
}

/** An answer that shows which question it was for. A guessed question has a second line. */
export function answerTo({ params }: Wire) {
  return { action: "accept", content: { text: params.message.split("\n")[0].replace("?", "!") } };
}

/** The questions of an `input_required`, which must have come. */
export function questionsOf({ result, text }: Wire): Record<string, Wire> {
  assert.equal(result?.resultType, "input_required", text);
  return result.inputRequests;
}

/** The params that retry a call with answers: by key, one word for every question, or else `answerTo` each. */
export function retryOf(params: object, parked: Wire, answers?: string | object) {
  const each = ([key, question]: Wire) => [
    key,
    typeof answers === "string" ? accept(answers) : answerTo(question),
  ];
  const questions = Object.entries(questionsOf(parked));
  const inputResponses = typeof answers === "object" ? answers : Object.fromEntries(questions.map(each));
  return { ...params, inputResponses, requestState: parked.result.requestState };
}
