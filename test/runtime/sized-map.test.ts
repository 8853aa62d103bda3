import assert from "node:assert/strict";
import { test } from "node:test";
import { SizedMap } from "../../src/runtime/sized-map.ts";

test("it holds about its bytes of the newest values, and keeps an old one that is in use", () => {
  const map = new SizedMap<number>(100_000, (size) => size);
  const keys = Array.from({ length: 1000 }, (_, at) => String(at));
  for (const key of keys) {
    map.set(key, 9488);
    assert.equal(map.get("0"), 9488);
  }
  assert.deepEqual(
    keys.slice(1, -10).filter((key) => map.get(key)),
    [],
  );
  assert.equal(map.get("999"), 9488);
  map.delete("999");
  assert.equal(map.get("999"), undefined);
});

test("a value that is set again and again pushes nothing out", () => {
  const map = new SizedMap<number>(100_000, (size) => size);
  map.set("kept", 1);
  for (let round = 0; round < 100; round++) map.set("busy", 9000);
  assert.equal(map.get("kept"), 1);
});

test("long keys count, and so does a value that has grown once it is set again", () => {
  const map = new SizedMap<{ size: number }>(100_000, ({ size }) => size);
  for (let at = 0; at < 100; at++) map.set(String(at).padEnd(9488), { size: 0 });
  assert.equal(map.size, 10);
  for (let at = 0; at < 100; at++) {
    const value = { size: 0 };
    map.set(String(at), value);
    value.size = 9488;
    map.set(String(at), value);
  }
  assert.ok(map.values().length <= 10);
});
