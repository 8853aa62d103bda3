import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { matchesGlob } from "../../src/runtime/glob.ts";

const SEEDED = { seed: 19, numRuns: 2000 };
const textOf = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 8 });

test("a glob matches what its regular expression would", () => {
  const agrees = (glob, name) =>
    matchesGlob(glob, name) === new RegExp(`^${glob.replaceAll("?", ".").replaceAll("*", ".*")}$`).test(name);
  fc.assert(fc.property(textOf("a", "b", "*", "?"), textOf("a", "b", "*"), agrees), SEEDED);
});

test("many stars are no trouble on a long name", () => {
  assert.equal(matchesGlob(`${"*a".repeat(30)}*b`, "a".repeat(100_000)), false);
});
