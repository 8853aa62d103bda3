// Runs the README's commands as they are written, but on a free port.

import assert from "node:assert/strict";
import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { test } from "node:test";
import { bridgeFor, EVERYTHING, launch, ROOT, run, scratch } from "../../cli/rig.ts";
import { modernClient } from "../../support/modern-client.ts";
import { provision } from "../../support/provision.ts";

const URL_IN_README = "http://127.0.0.1:8808/mcp";
const FREE_PORT = { MCP_BRIDGE_LISTEN: "http://127.0.0.1:0/mcp" };

const read = (file) => readFileSync(join(ROOT, file), "utf8");
const blocksOf = (page) => Array.from(read(page).matchAll(/```sh\n(.*?)```/gs), ([, block]) => block);
const [opening, example, ownServers] = blocksOf("README.md");
const [link, ...exampleLines] = example.split("\n");
const outputShownIn = (block) => block.match(/(?<=^# ).*\n/gm).join("");
const pathWith = (...folders) => [...folders, process.env.PATH].join(delimiter);

/** Runs the README's `npm link`, and gives the folder of the command. */
async function linked(t) {
  const prefix = scratch(t);
  // npm would build again on linking, under the other tests, so it links a package with no scripts.
  const { scripts: _scripts, ...manifest } = JSON.parse(read("package.json"));
  const checkout = scratch(t);
  writeFileSync(join(checkout, "package.json"), JSON.stringify(manifest));
  cpSync(join(ROOT, "dist"), join(checkout, "dist"), { recursive: true });
  symlinkSync(join(ROOT, "node_modules"), join(checkout, "node_modules"));
  const { code, stderr } = await run("sh", ["-c", link], {
    cwd: checkout,
    env: { npm_config_prefix: prefix, npm_config_audit: "false" },
  });
  assert.equal(code, 0, stderr);
  return join(prefix, "bin");
}

test("npm start prints its URL, and a question is answered with call, and with curl", async (t) => {
  assert.match(opening, /^npm ci && npm start .*\nnpm ci && npm test\n$/);
  assert.ok(opening.includes(URL_IN_README));
  assert.equal(JSON.parse(read("bridge.config.json")).listen, URL_IN_README);
  const programs = await Promise.all(
    ["curl", "jq"].map((name) => provision(name, { debian: name, conda: name })),
  );
  const { url } = await launch(t, "npm", ["start"], { cwd: ROOT, env: FREE_PORT }).listening();

  const options = {
    cwd: scratch(t),
    env: { PATH: pathWith(await linked(t), ...programs.map(dirname)), NO_PROXY: "127.0.0.1" },
  };
  const inShell = (script) => run("sh", ["-ec", script.replaceAll(URL_IN_README, url)], options);
  const { code, stdout, stderr } = await inShell(exampleLines.join("\n"));
  assert.equal(code, 0, stderr);
  // The README leaves out the raw answer, which the tool appends.
  assert.equal(
    `${stderr.replace(/^Waiting .*\n/gm, "")}${stdout.split("\nRaw result")[0]}`,
    outputShownIn(example),
  );

  const [byHand] = blocksOf("docs/questions.md");
  // Twice, as people do.
  for (const _ of [1, 2])
    assert.deepEqual(await inShell(byHand), { code: 0, stdout: outputShownIn(byHand), stderr: "" });
});

test("the commands for one's own servers work", async (t) => {
  const cwd = scratch(t);
  const remote = await bridgeFor(t, { config: { mcpServers: { a: EVERYTHING } } });
  writeFileSync(
    join(cwd, "claude_desktop_config.json"),
    JSON.stringify({ mcpServers: { one: EVERYTHING, two: EVERYTHING } }),
  );
  const [local, desktop, many, doctor, ...untested] = ownServers.trim().split("\n");
  assert.deepEqual(untested, []);

  const env = { ...FREE_PORT, PATH: pathWith(await linked(t), join(ROOT, "node_modules/.bin")) };
  const start = (line) => launch(t, "sh", ["-c", `exec ${line}`], { cwd, env });
  const echo = async (url) =>
    (await modernClient(url).callTool("echo", { message: "hi" })).result.content[0].text;

  const one = await start(local.replace("npx -y some-server", "mcp-server-everything")).listening();
  assert.equal(await echo(one.url), "Echo: hi");

  const onStdio = start(desktop.replace("https://host/mcp", remote.url));
  const params = {
    protocolVersion: "2025-06-18",
    capabilities: {},
    clientInfo: { name: "desktop", version: "1" },
  };
  onStdio.child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params })}\n`);
  assert.equal(JSON.parse((await onStdio.said(/.*"id":1.*/))[0]).result.protocolVersion, "2025-06-18");

  assert.equal(await echo(`${(await start(many).listening()).url}/two`), "Echo: hi");

  const { code, stdout } = await run("sh", ["-c", `${doctor.replace(/#.*/, "")} --server one`], { cwd, env });
  assert.equal(code, 0);
  assert.match(stdout, /^one +ok +legacy/m);
});
