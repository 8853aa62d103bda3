import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { fromJson, toJson } from "../../src/protocol/json/bytes.ts";
import { normalise, profileOf } from "../../src/protocol/profile.ts";

const RUNS = { seed: 1, numRuns: 300 };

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

test("any capabilities give a profile that stands for itself", () => {
  const names = fc.constantFrom(
    "elicitation",
    "sampling",
    "roots",
    "extensions",
    "form",
    "url",
    "tools",
    "__proto__",
  );
  const { members } = fc.letrec((tie) => ({
    members: fc.dictionary(
      names,
      fc.oneof({ maxDepth: 2 }, fc.constantFrom({}, [], null, true, 0, "é"), tie("members")),
      { maxKeys: 4 },
    ),
  }));
  const isStable = fc.property(members, (declared) => {
    const profile = profileOf(toJson(declared));
    assert.deepEqual(normalise(fromJson(profile.json)), profile);
  });
  fc.assert(isStable, RUNS);
});
