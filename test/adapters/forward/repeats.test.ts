import assert from "node:assert/strict";
import { test } from "node:test";
import { longestRepeat, stringArguments, wordingOf } from "../../../src/adapters/forward/repeats.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";

const elicit = (message) => ({ method: "elicitation/create", params: Fields.of({ message, mode: "form" }) });
const sample = (content) => ({
  method: "sampling/createMessage",
  params: Fields.of({ messages: [{ role: "user", content }] }),
});
const repeat = (question, params) => longestRepeat(wordingOf(question), stringArguments(Fields.of(params)));

test("only a whole argument of three characters or more counts, at word boundaries", () => {
  for (const [message, path, length] of [
    ["Delete a.txt?", "a.txt", 5],
    ['Delete "é\\ü"?', "é\\ü", 3],
    ["Delete data.txt?", "a.txt", 0],
    ["Delete data.txt and a.txt", "a.txt", 5],
    ["Delete a.txt?", "dir/a.txt", 0],
    ["Delete café?", "caf", 0],
    ["Delete ab?", "ab", 0],
    ["Delete 1234?", 1234, 0],
    ["Sure?", "form", 0],
  ])
    assert.equal(repeat(elicit(message), { arguments: { path } }), length, `${path} in ${message}`);
});

test("nested arguments count, beside a large one too, and so does the URI of a read", () => {
  const params = { arguments: { content: "x".repeat(1e6), files: [{ path: "a.txt" }, { path: "b/a.txt" }] } };
  assert.equal(repeat(elicit("Overwrite b/a.txt?"), params), 7);
  assert.equal(repeat(elicit("Open note:1?"), { uri: "note:1" }), 6);
});

test("a sampling request repeats an argument in the text of its messages alone", () => {
  const text = { type: "text", text: "Summarise a.txt" };
  for (const content of [text, [{ type: "image" }, text]]) {
    assert.equal(repeat(sample(content), { arguments: { path: "a.txt" } }), 5);
    assert.equal(repeat(sample(content), { arguments: { role: "user" } }), 0);
  }
  assert.equal(repeat(sample(null), { arguments: { path: "a.txt" } }), 0);
});
