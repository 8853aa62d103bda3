import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import {
  markedTaskId,
  markedUri,
  mayName,
  mergedName,
  tagOf,
  unmarkTaskId,
  unmarkUri,
} from "../../../src/adapters/merge/member.ts";

const text = fc.string({ unit: "grapheme", maxLength: 90, size: "max" });
const SEEDED = { seed: 15, numRuns: 1000 };

test("every merged name is plain and short, and leads back to its server", () => {
  const holds = (prefix, name) => {
    const merged = mergedName({ prefix }, `${name}x`);
    assert.match(merged, /^[\w-]{1,60}$/);
    assert.ok(mayName({ prefix }, merged));
  };
  fc.assert(fc.property(text, text, holds), SEEDED);
});

test("names in another script stay apart", () => {
  const names = ["查询天气", "发送邮件"].map((name) => mergedName({ prefix: "a__" }, name));
  assert.notEqual(names[0], names[1]);
});

test("a marked URI or task id gives back its server and itself", () => {
  const uri = fc.oneof(
    text,
    fc.webUrl(),
    fc.constantFrom("file:///a", "urn:isbn:1", "ui://a/{b}", "a.mcp-bridge/x"),
  );
  const holds = (name, own) => {
    assert.deepEqual(unmarkUri(markedUri({ name }, own)), [tagOf({ name }), own]);
    assert.deepEqual(unmarkTaskId(markedTaskId({ name }, own)), [tagOf({ name }), own]);
  };
  fc.assert(fc.property(text, uri, holds), SEEDED);
});
