import assert from "node:assert/strict";
import { test } from "node:test";
import { profileOf } from "../../src/protocol/profile.ts";

test("capabilities that mean the same give one profile", () => {
  const one = profileOf('{"sampling":{},"elicitation":{},"roots":{"listChanged":true},"experimental":{}}');
  assert.equal(one.json, profileOf('{"roots":{},"elicitation":{"form":{}},"sampling":{}}').json);
});

test("elicitation has form mode unless it names only URL mode", () => {
  const modes = (json) => [profileOf(json).form, profileOf(json).url];
  assert.deepEqual(modes('{"elicitation":{}}'), [true, false]);
  assert.deepEqual(modes('{"elicitation":{"url":{}}}'), [false, true]);
  assert.deepEqual(modes('{"elicitation":{"form":{},"url":{}}}'), [true, true]);
  assert.deepEqual(modes('{"elicitation":true}'), [false, false]);
});

test("unknown capabilities are kept", () => {
  assert.deepEqual(profileOf('{"extensions":{"com.example/x":{"a":1}},"future":{}}').capabilities, {
    extensions: { "com.example/x": { a: 1 } },
    future: {},
  });
});
