import assert from "node:assert/strict";
import { test } from "node:test";
import { Fields } from "../../src/protocol/json/fields.ts";
import { Cache, cacheKey } from "../../src/upstream/cache.ts";

const reply = { result: Fields.of({ tools: [] }) };

test("an entry lasts for its TTL", () => {
  const cache = new Cache();
  cache.set("k", reply, 100, cache.epoch, 0);
  assert.deepEqual([cache.get("k", 99), cache.get("k", 100)], [reply, undefined]);
});

test("a result that was asked for before a change is not kept", () => {
  const cache = new Cache();
  const { epoch } = cache;
  cache.drop("tools");
  cache.set("tools/list", reply, 100, epoch, 0);
  assert.equal(cache.get("tools/list", 0), undefined);
});

test("the oldest entries make room", () => {
  const cache = new Cache();
  for (let key = 0; key <= 1000; key++) cache.set(`${key}`, reply, 100, 0, 0);
  assert.deepEqual([cache.get("0", 0), cache.get("1", 0)], [undefined, reply]);
});

test("pages have their own keys, and a request with unknown params has none", () => {
  const keyOf = (params) => cacheKey("tools/list", Fields.of(params));
  assert.equal(keyOf({ _meta: { a: 1 } }), keyOf({}));
  assert.notEqual(keyOf({ cursor: "2" }), keyOf({}));
  assert.equal(keyOf({ filter: "x" }), undefined);
});
