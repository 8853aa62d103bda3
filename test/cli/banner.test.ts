import assert from "node:assert/strict";
import { test } from "node:test";
import { banner } from "../../src/cli/banner.ts";
import { top } from "../config/rig.ts";

const ADMIN = "http://127.0.0.1:9090";
const snippetOf = (text) => JSON.parse(text.slice(text.indexOf("\n  {"))).mcpServers;

test("the snippet is JSON that a client takes, whatever the servers' names", () => {
  const names = ["files", 'say "hi"', "__proto__", "two\n lines", "\x1b[2J", "\x9b2J", "日本語"];
  const urls = names.map((name) => [name, `http://127.0.0.1:1/mcp/${encodeURIComponent(name)}`]);
  const text = banner(urls, ADMIN, top({}).auth);
  assert.deepEqual(
    Object.entries(snippetOf(text)),
    urls.map(([name, url]) => [name, { type: "http", url }]),
  );
  assert.doesNotMatch(text.replaceAll("\n", ""), /\p{Cc}/u);
});

test("the snippet names an address that can be reached, and a token without showing it", () => {
  for (const host of ["0.0.0.0", "[::]"]) {
    const text = banner(
      [["a", `http://${host}:1/mcp`]],
      ADMIN,
      top({ auth: { tokens: { ci: "s3cret" } } }).auth,
    );
    assert.deepEqual(snippetOf(text).a, {
      type: "http",
      url: "http://127.0.0.1:1/mcp",
      headers: { Authorization: "Bearer YOUR_TOKEN" },
    });
    assert.doesNotMatch(text, /s3cret/);
  }
});
