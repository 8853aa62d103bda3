import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { fromArgs, save } from "../config/rig.ts";

const read = (path) => readFileSync(path, "utf8");
const pages = readdirSync("docs")
  .filter((name) => name.endsWith(".md"))
  .map((name) => `docs/${name}`);
const all = (text, pattern) => Array.from(text.matchAll(pattern), (match) => match[1]);

test("the troubleshooting page has a row for every reason, and for no other", () => {
  const reasons = all(read("src/protocol/errors.ts"), /^ {2}(\w+): \[Code\./gm);
  assert.ok(reasons.includes("timeout"));
  assert.deepEqual(all(read("docs/troubleshooting.md"), /^\| `([a-z_]+)` \|/gm).sort(), reasons.sort());
});

test("the README lists every page", () => {
  const linked = all(read("README.md"), /\]\((docs\/[\w-]+\.md)\)/g);
  assert.deepEqual(
    pages.filter((page) => !linked.includes(page)),
    [],
  );
});

test("every link leads to a file, and to a heading in it", () => {
  const anchorOf = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-");
  const broken = ["README.md", "CHANGELOG.md", ...pages].flatMap((page) =>
    all(read(page), /\]\((?!https?:)([^)]+)\)/g).flatMap((link) => {
      const [file, anchor] = link.split("#");
      const target = file ? join(dirname(page), file) : page;
      const found =
        existsSync(target) &&
        (!anchor ||
          all(read(target), /^#+ (.+)/gm)
            .map(anchorOf)
            .includes(anchor));
      return found ? [] : `${page}: ${link}`;
    }),
  );
  assert.deepEqual(broken, []);
});

test("the examples' configurations load, each with its token", () => {
  const token = save("t0ken\n", "secret_token");
  const env = { CREDENTIALS_DIRECTORY: dirname(token), MCP_TOKEN: "t0ken" };
  const [sidecar] = all(read("deploy/kubernetes/sidecar.yaml"), /config\.json: \|\n(.*?)\n---/gs);
  const files = [
    "deploy/systemd/config.json",
    "deploy/compose/config.json",
    save(sidecar.replace("/run/secrets/mcp/token", token)),
  ];
  for (const file of files)
    assert.deepEqual(fromArgs(["--config", file], env).auth.tokens, { admin: "t0ken" });
});
