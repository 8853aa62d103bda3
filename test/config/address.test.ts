import assert from "node:assert/strict";
import { test } from "node:test";
import { isLoopback, parseAddress } from "../../src/config/address.ts";

test("only this machine's names and addresses are loopback", () => {
  const yes = [
    "localhost",
    "LOCALHOST",
    "127.0.0.1",
    "127.8.9.10",
    "::1",
    "[::1]",
    "::ffff:127.0.0.1",
    "[::ffff:7f00:1]",
  ];
  const no = [
    "",
    "0.0.0.0",
    "::",
    "10.0.0.1",
    "127.0.0.1.evil.test",
    "localhost.evil.test",
    "::ffff:7f0:1",
    "127.0.0.999",
  ];
  assert.deepEqual([...yes, ...no].filter(isLoopback), yes);
});

test("an address has a bare host, a port and a path without a trailing slash", () => {
  assert.deepEqual(parseAddress("http://[::1]:0"), { host: "::1", port: 0, path: "/mcp" });
  assert.deepEqual(parseAddress("http://Host:80/a/b/"), { host: "host", port: 80, path: "/a/b" });
});

test("what the bridge could not serve as written is no address", () => {
  for (const text of [
    "https://h:1",
    "h:1",
    "http://h:65536",
    "http://u:p@h:1",
    "http://h:1/?q",
    "http://h:1/#f",
  ]) {
    assert.equal(parseAddress(text), undefined, text);
  }
});
