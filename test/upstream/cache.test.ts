import assert from "node:assert/strict";
import { test } from "node:test";
import { Fields } from "../../src/protocol/json/fields.ts";
import { Cache, cacheKey } from "../../src/upstream/cache.ts";

const reply = { result: Fields.of({ tools: [] }) };

test("an entry lasts for its TTL, and for ten minutes at most", (t) => {
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const cache = new Cache();
  for (const [ttlMs, lasts] of [
    [100, 100],
    [2 ** 40, 600_000],
  ]) {
    cache.set("k", reply, 1, cache.epoch);
    cache.set("k", reply, ttlMs, cache.epoch);
    t.mock.timers.tick(lasts - 1);
    assert.equal(cache.get("k"), reply);
    t.mock.timers.tick(1);
    assert.equal(cache.get("k"), undefined);
  }
});

test("a result that was asked for before a change is not kept", () => {
  const cache = new Cache();
  const { epoch } = cache;
  cache.drop("tools");
  cache.set("tools/list", reply, 100, epoch);
  assert.equal(cache.get("tools/list"), undefined);
});

test("the oldest entries make room", () => {
  const cache = new Cache();
  for (let key = 0; key <= 1000; key++) cache.set(`${key}`, reply, 100, 0);
  assert.deepEqual([cache.get("0"), cache.get("1")], [undefined, reply]);
});

test("pages have their own keys, and a request with unknown params has none", () => {
  const keyOf = (params) => cacheKey("tools/list", Fields.of(params));
  assert.equal(keyOf({ _meta: { a: 1 } }), keyOf({}));
  assert.notEqual(keyOf({ cursor: "2" }), keyOf({}));
  assert.equal(keyOf({ filter: "x" }), undefined);
});
