import assert from "node:assert/strict";
import { test } from "node:test";
import { isRedisUrl, parseSentinelUrl } from "../../src/config/redis.ts";

test("a Sentinel URL gives each Sentinel and the primary their own credentials", () => {
  const { name, sentinels, urlAt } = parseSentinelUrl(
    "rediss+sentinel://app:p%40ss@a,b:1,[::1]:2/my-main.1/3?sentinel_username=w&sentinel_password=x+y%26%25",
  );
  assert.equal(name, "my-main.1");
  const credentials = "rediss://w:x%2By%26%25";
  assert.deepEqual(sentinels, [`${credentials}@a:26379`, `${credentials}@b:1`, `${credentials}@[::1]:2`]);
  assert.equal(urlAt("::1", "6379"), "rediss://app:p%40ss@[::1]:6379/3");
});

test("the primary's password is not sent to the Sentinels", () => {
  assert.deepEqual(parseSentinelUrl("redis+sentinel://:secret@a/main").sentinels, ["redis://a:26379"]);
});

test("a Sentinel URL with a part that is missing, malformed or unknown is refused", () => {
  for (const rest of ["a", "a/", "/main", "a,/main", "a:port/main", "a/main/db", "a/main?sentinelPassword=x"])
    assert.equal(isRedisUrl(`redis+sentinel://${rest}`), false, rest);
});

test("a URL that Redis's client could not read is a fault in the settings", () => {
  for (const url of [
    "redis://:pa%ss@a",
    "redis://:12/34@a",
    "redis://a/db",
    "redis+sentinel://:pa%ss@a/main",
  ])
    assert.equal(isRedisUrl(url), false, url);
  for (const url of ["redis://a", "rediss://u:p%25@a:1/", "redis://a/2"]) assert.ok(isRedisUrl(url), url);
});
