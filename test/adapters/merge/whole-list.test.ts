import assert from "node:assert/strict";
import { test } from "node:test";
import { TOOLS } from "../../../src/adapters/merge/kinds.ts";
import { MAX_LIST_BYTES, wholeList } from "../../../src/adapters/merge/whole-list.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";

/** The list of a server that gives these pages in turn. */
const listOf = (pages) => wholeList(TOOLS, async () => ({ result: Fields.of(pages.shift()) }), undefined);

test("an empty cursor leads to a modern server's next page, and ends a legacy server's list", async () => {
  const pages = (era) => [
    { ...era, tools: [1], nextCursor: "" },
    { ...era, tools: [2] },
  ];
  assert.deepEqual((await listOf(pages({ resultType: "complete" }))).value("tools"), [1, 2]);
  assert.deepEqual((await listOf(pages({}))).value("tools"), [1]);
});

test("a list that has reached the limit of bytes is not read on, and keeps its cursor", async () => {
  const pages = (bytes) => [{ tools: ["x".repeat(bytes - '[""]'.length)], nextCursor: "2" }, { tools: [] }];
  assert.equal((await listOf(pages(MAX_LIST_BYTES - 1))).string("nextCursor"), undefined);
  assert.equal((await listOf(pages(MAX_LIST_BYTES))).string("nextCursor"), "2");
});
