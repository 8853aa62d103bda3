// These install from the npm registry, or from npm's cache.

import assert from "node:assert/strict";
import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { EVERYTHING, get, launch, ROOT, run, scratch } from "../../cli/rig.ts";
import { modernClient } from "../../support/modern-client.ts";

const INSTALL = ["install", "--prefer-offline", "--no-audit", "--no-fund"];

/** The sources, with nothing built. Packing the checkout itself would rewrite dist/ under the other tests. */
function copyOfCheckout(t) {
  const folder = scratch(t);
  for (const entry of readdirSync(ROOT)) {
    if (/^(?:node_modules|dist|scripts|\.git|\.cache)$/.test(entry)) continue;
    cpSync(join(ROOT, entry), join(folder, entry), { recursive: true });
  }
  cpSync(join(ROOT, "scripts/build.ts"), join(folder, "scripts/build.ts"));
  return folder;
}

async function succeed(cwd, command, ...args) {
  const { code, stdout, stderr } = await run(command, args, {
    cwd,
    env: { XDG_STATE_HOME: join(cwd, "state") },
  });
  assert.equal(code, 0, stdout + stderr);
  return stdout;
}

async function installAndUse(t, source) {
  const cwd = scratch(t);
  writeFileSync(join(cwd, "package.json"), "{}");
  await succeed(cwd, "npm", ...INSTALL, source);
  const installed = join(cwd, "node_modules/mcp-bridge");
  assert.deepEqual(
    readdirSync(installed)
      .filter((entry) => entry !== "node_modules")
      .sort(),
    [
      "CHANGELOG.md",
      "LICENSE",
      "README.md",
      "bridge.config.schema.json",
      "deploy",
      "dist",
      "docs",
      "package.json",
    ],
  );
  assert.ok(!existsSync(join(cwd, "node_modules/typescript")));

  const args = ["--listen", "http://127.0.0.1:0/mcp", "--", EVERYTHING.command, ...EVERYTHING.args];
  const { url } = await launch(t, "npx", ["--no", "--", "mcp-bridge", ...args], { cwd }).listening();
  const client = modernClient(url, { capabilities: { elicitation: {} } });
  const answer = () => ({ action: "accept", content: { name: "Ada" } });
  const { result, questions } = await client.converse(
    "tools/call",
    { name: "trigger-elicitation-request" },
    answer,
  );
  assert.equal(questions.length, 1);
  assert.match(JSON.stringify(result.content), /Name: Ada/);
  assert.match((await get(url, "/metrics")).text, /mcp_bridge_requests_total/);
  for (const file of ["main.js", "style.css", "preact.js", "uplot.js"])
    assert.equal((await get(url, `/ui/${file}`)).status, 200, file);
  return installed;
}

async function pack(t) {
  const copy = copyOfCheckout(t);
  symlinkSync(join(ROOT, "node_modules"), join(copy, "node_modules"));
  await succeed(copy, "npm", "pack");
  const { version } = JSON.parse(readFileSync(join(copy, "package.json"), "utf8"));
  return join(copy, `mcp-bridge-${version}.tgz`);
}

test("a TypeScript project compiles against the tarball's types, and runs the manual's example", async (t) => {
  const cwd = scratch(t);
  const { dependencies, devDependencies } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  const others = ["@modelcontextprotocol/sdk", "@modelcontextprotocol/client", "@types/node", "typescript"];
  const ranges = others.map((name) => `${name}@${dependencies[name] ?? devDependencies[name]}`);
  writeFileSync(join(cwd, "package.json"), '{ "type": "module" }');
  await succeed(cwd, "npm", ...INSTALL, await pack(t), ...ranges);

  const [, example] = /```ts\n(.*?)```/s.exec(readFileSync(join(ROOT, "docs/library.md"), "utf8"));
  writeFileSync(join(cwd, "main.ts"), example);
  const wrong = `import { createBridge } from "mcp-bridge";
    // @ts-expect-error
    export const start = () => createBridge({ mcpServers: { a: { command: "a", sessions: "each" } } });`;
  writeFileSync(join(cwd, "wrong.ts"), wrong);
  await succeed(
    cwd,
    "npx",
    "tsc",
    "--strict",
    "--module",
    "nodenext",
    "--types",
    "node",
    "main.ts",
    "wrong.ts",
  );
  assert.equal(await succeed(cwd, process.execPath, "main.js"), "Hello, Ada\n");
});

test("installed from a packed tarball, it carries a question, and every module finds its libraries", async (t) => {
  const dist = join(await installAndUse(t, await pack(t)), "dist");

  const modules = readdirSync(dist, { recursive: true }).filter((file) => /(?<!main)\.js$/.test(file));
  await succeed(
    dist,
    process.execPath,
    "--input-type=module",
    "-e",
    modules.map((file) => `import "./${file}";`).join(""),
  );
});

test("installed from a git URL, it builds itself and carries a question", async (t) => {
  const copy = copyOfCheckout(t);
  const author = ["user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false"].flatMap(
    (pair) => ["-c", pair],
  );
  await succeed(copy, "git", "init");
  await succeed(copy, "git", "add", ".");
  await succeed(copy, "git", ...author, "commit", "-m", "Copy");
  await installAndUse(t, `git+${pathToFileURL(copy)}`);
});
