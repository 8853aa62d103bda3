import assert from "node:assert/strict";
import { test } from "node:test";
import { configFile, ledgerFor, MISSING, runBridge } from "../../cli/rig.ts";
import { serveOnHttp } from "../../servers/puppet/http.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { startBridge } from "../../support/bridge.ts";
import { modernClient } from "../../support/modern-client.ts";

const LONG = "x".repeat(70);

async function listing(t, tools: object[], more = {}) {
  const remote = await serveOnHttp(new Puppet({ tools }));
  t.after(() => remote.stop());
  return { ...remote.settings, ...more };
}

test("the doctor shows what a merged endpoint lists, and each tool that is left out or renamed", async (t) => {
  const mcpServers = {
    a: await listing(t, [{ name: "same" }, { name: "own" }, { name: "denied" }], {
      prefix: "",
      tools: { deny: ["denied"] },
    }),
    b: await listing(
      t,
      [{ name: "same" }, { name: LONG }, { name: "odd", inputSchema: { type: "string" } }],
      { prefix: "" },
    ),
    gone: MISSING,
  };
  const config = { mcpServers, merge: true, merged: { dev: { servers: ["a"], search: true } } };
  const options = ["--config", configFile(t, config)];
  const [json, text, bridge] = await Promise.all([
    runBridge(["doctor", "--json", ...options]),
    runBridge(["doctor", ...options]),
    startBridge({ config }),
  ]);
  t.after(() => bridge.stop());
  const { tools } = (await modernClient(bridge.url).request("tools/list")).result;
  const names = tools.map(({ name }) => name);

  const [dev, all] = JSON.parse(json.stdout).merged;
  assert.deepEqual(all, {
    name: "*",
    servers: ["a", "b", "gone"],
    unlisted: ["gone"],
    tools: names,
    bytes: JSON.stringify({ tools }).length,
    clashes: [{ name: "same", servers: ["a", "b"] }],
    shortened: [{ server: "b", tool: LONG, name: names[1] }],
    invalid: [{ server: "b", tool: "odd" }],
  });
  assert.deepEqual([dev.name, dev.tools, dev.clashes], ["dev", ["same", "own"], []]);

  assert.match(
    text.stdout,
    /^Merged endpoint dev\n.*\n +size +2 tools in 0\.1 kB; a client gets the search tools, in \d\.\d kB$/m,
  );
  assert.match(text.stdout, /^ +clash +same comes from a and b, so it is not served/m);
  assert.match(text.stdout, new RegExp(`^ +shortened +${LONG} of b`, "m"));
  assert.match(text.stdout, /^ +invalid +odd of b is left out/m);
  assert.match(text.stdout, /^ +not counted +gone$/m);
});

test("several servers are shown as stdio would merge them, and a lone one is not", async (t) => {
  const ledger = ledgerFor(t);
  const mcpServers = { a: ledger.server("legacy"), b: ledger.server("modern") };
  const options = ["doctor", "--json", "--config", configFile(t, { mcpServers })];
  const [both, lone] = await Promise.all([runBridge(options), runBridge([...options, "--server", "a"])]);
  const [{ name, tools }, ...others] = JSON.parse(both.stdout).merged;
  assert.deepEqual([both.code, name, tools.length, tools[0], others], [0, "*", 8, "a__write", []]);
  assert.deepEqual(JSON.parse(lone.stdout).merged, []);
});
