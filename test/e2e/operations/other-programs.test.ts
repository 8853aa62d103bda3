import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { bridgeFor, get, ledgerFor } from "../../cli/rig.ts";
import { modernClient } from "../../support/modern-client.ts";

test("a file with another program's keys", async (t) => {
  const [ledger, boxed] = [ledgerFor(t), ledgerFor(t)];
  const bridge = await bridgeFor(t, {
    config: {
      mcpServers: {
        a: ledger.server("legacy", { disabledTools: ["erase"], allowedGroups: ["ops"] }),
        boxed: boxed.server("legacy", { sandboxEnabled: true }),
      },
    },
  });
  const client = modernClient(`${bridge.url}/a`);

  await t.test("hides a disabled tool, and does not run it", async () => {
    const { result } = await client.request("tools/list");
    assert.deepEqual(
      result.tools.map(({ name }) => name),
      ["write", "ask", "look"],
    );
    assert.equal((await client.callTool("erase", { key: "erased" })).error.code, -32602);
    assert.deepEqual(ledger.begun(), []);
  });

  await t.test(
    "does not start a broken entry, and says why in the log and to clients of both eras",
    async () => {
      const why = /boxed\.sandboxEnabled asks for a sandbox/;
      await bridge.waitForLog(({ msg }) => why.test(msg));
      assert.match((await modernClient(`${bridge.url}/boxed`).request("tools/list")).error.message, why);
      const legacy = new Client({ name: "test", version: "1" });
      await assert.rejects(
        legacy.connect(new StreamableHTTPClientTransport(new URL(`${bridge.url}/boxed`))),
        why,
      );
      assert.equal((await get(bridge.url, "/readyz/boxed")).status, 503);
      assert.deepEqual(boxed.entries("start"), []);
    },
  );

  await t.test("has its unknown key named in the log", () =>
    bridge.waitForLog(({ msg }) => /a\.allowedGroups is not a setting/.test(msg)),
  );

  await t.test(
    "at a reload, starts the entry that was mended and keeps the server whose entry broke",
    async () => {
      const pidOf = async (from) =>
        (await from.callTool("look", { key: "pid" })).result.structuredContent.pid;
      const before = await pidOf(client);
      const text = readFileSync(bridge.configFile, "utf8");
      writeFileSync(
        bridge.configFile,
        text.replace('"sandboxEnabled":true', '"sandboxEnabled":false').replace('["erase"]', '"erase"'),
      );
      bridge.kill("SIGHUP");
      await bridge.waitForLog(({ msg }) => msg === "reloaded");
      await bridge.waitForLog(({ cause }) => /a\.disabledTools must be a list/.test(cause));
      assert.equal(await pidOf(client), before);
      assert.ok(await pidOf(modernClient(`${bridge.url}/boxed`)));
    },
  );
});
