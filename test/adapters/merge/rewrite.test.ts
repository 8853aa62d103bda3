import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { withAppUri, withLinks, withTaskId, withUris } from "../../../src/adapters/merge/rewrite.ts";
import { encode, fromJson } from "../../../src/protocol/json/bytes.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";

const SEEDED = { seed: 19, numRuns: 200 };
const REWRITES = [withLinks, withUris, withAppUri, (fields, change) => withTaskId(fields, change, true)];
const mark = (text) => `marked ${text}`;
const key = fc.constantFrom(
  ..."content messages result type uri contents resources skill _meta ui resourceUri task taskId".split(" "),
);
const { object } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.constantFrom("resource_link", "é", 1, null),
    fc.array(tie("object"), { maxLength: 2 }),
    tie("object"),
  ),
  object: fc.dictionary(key, tie("value"), { maxKeys: 4 }),
}));

test("a rewrite that changes nothing keeps the bytes, and one that is undone gives back the value", () => {
  const holds = (value) => {
    const json = encode(JSON.stringify(value, null, 1));
    for (const rewrite of REWRITES) {
      assert.equal(rewrite(Fields.parse(json), (text) => text).json, json);
      const undone = rewrite(rewrite(Fields.parse(json), mark), (text) => text.slice(mark("").length));
      assert.deepEqual(fromJson(undone.json), fromJson(json));
    }
  };
  fc.assert(fc.property(object, holds), SEEDED);
});

test("a link is found in a message of a task's result, and a server's own deep data is left alone", () => {
  const link = '{"type":"resource_link","uri":"a"}';
  assert.match(
    withLinks(Fields.parse(`{"result":{"messages":[{"content":${link}}]}}`), mark).json,
    /marked a/,
  );
  for (const [rewrite, key] of [
    [withLinks, "content"],
    [withUris, "resources"],
  ]) {
    const deep = `{"${key}":`.repeat(20_000) + link + "}".repeat(20_000);
    assert.equal(rewrite(Fields.parse(deep), mark).json, deep);
  }
});
