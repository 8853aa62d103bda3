import assert from "node:assert/strict";
import { test } from "node:test";
import { Fields } from "../../src/protocol/json/fields.ts";
import { Catalog } from "../../src/upstream/catalog.ts";

const page = (...tools) => ({ result: Fields.of({ tools }) });
const tool = (name, taskSupport) => ({ name, execution: { taskSupport } });

test("a page that a client was shown updates its tools at once, keeps the others, and costs no list", async () => {
  let lists = 0;
  const catalog = new Catalog(async () => {
    lists++;
    return page(tool("a", "optional"), tool("b", "required"));
  });
  await catalog.facts("a");
  for (const support of ["required", "forbidden", "required"]) {
    catalog.shown(page(tool("a", support)));
    assert.deepEqual([catalog.facts("a").taskSupport, catalog.facts("b").taskSupport], [support, "required"]);
  }
  assert.equal(lists, 1);
});
