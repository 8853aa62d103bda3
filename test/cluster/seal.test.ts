import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { keyFrom, sealText, unsealText } from "../../src/cluster/seal.ts";

const RUNS = { seed: 1, numRuns: 200 };
const KEY = keyFrom("handle");
const anyText = fc.string({ unit: "binary" });

test("a sealed text opens as it was, and with no other key", () => {
  const opens = fc.property(anyText, (text) => {
    const sealed = sealText(text, KEY);
    assert.deepEqual([unsealText(sealed, KEY), unsealText(sealed, keyFrom("other"))], [text, undefined]);
  });
  fc.assert(opens, RUNS);
});

test("a damaged one never opens as another text, and never throws", () => {
  const insert = fc.oneof(anyText, fc.constantFrom("", ".", "A"));
  const resists = fc.property(anyText, fc.nat(), fc.nat(40), insert, (text, at, cut, inserted) => {
    const sealed = sealText(text, KEY);
    const start = at % sealed.length;
    const damaged = sealed.slice(0, start) + inserted + sealed.slice(start + cut);
    assert.equal(unsealText(damaged, KEY) ?? text, text);
  });
  fc.assert(resists, RUNS);
});
