import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { longestRepeat, stringArguments, wordingOf } from "../../../src/adapters/forward/repeats.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";

const RUNS = { seed: 1, numRuns: 300 };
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
    ["Delete abc𠮷?", "abc", 0],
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

test("an argument is found wherever a regular expression finds it between word boundaries", () => {
  const unit = fc.constantFrom("a", "b", "é", "𝒜", "1", "_", " ", ".", "?");
  const agrees = fc.property(
    fc.string({ unit }),
    fc.string({ unit, minLength: 1, maxLength: 3 }),
    (text, word) => {
      const whole = new RegExp(
        `(?<![\\p{L}\\p{N}_])${word.replace(/[.?]/g, "\\$&")}(?![\\p{L}\\p{N}_])`,
        "u",
      );
      assert.equal(longestRepeat(text, [word]), whole.test(text) ? word.length : 0);
    },
  );
  fc.assert(agrees, RUNS);
});

test("any question and any arguments give a length", () => {
  const json = fc.jsonValue({ maxDepth: 3 });
  const messages = fc.oneof(json, fc.array(fc.record({ content: json })));
  const method = fc.constantFrom("elicitation/create", "sampling/createMessage");
  const survives = fc.property(method, json, messages, json, (method, message, messages, value) => {
    const question = { method, params: Fields.of({ message, messages }) };
    assert.ok(repeat(question, { arguments: value, uri: value }) >= 0);
  });
  fc.assert(survives, RUNS);
});

test("the search ends at 32 arguments, 4 KiB of one, and 16 KiB of a question", () => {
  const behind = (count) => ({ arguments: { others: Array(count).fill("other"), path: "a.txt" } });
  assert.deepEqual(
    [31, 32].map((count) => repeat(elicit("a.txt"), behind(count))),
    [5, 0],
  );
  const long = (path) => repeat(elicit(path), { arguments: { path } });
  assert.deepEqual([long("x".repeat(4094)), long("x".repeat(4095))], [4094, 0]);
  const late = (length) => repeat(elicit("a.txt".padStart(length)), behind(0));
  assert.deepEqual([late(16_384), late(16_385)], [5, 0]);
});
