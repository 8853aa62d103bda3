import assert from "node:assert/strict";
import { test } from "node:test";
import { stdioBridge } from "../../support/bridge.ts";
import { createLedger, reportOf } from "../../support/ledger.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { Key, onTerminal } from "../../support/terminal.ts";

test("Ctrl-S holds up the log and no call, and Ctrl-Q shows what was logged", async (t) => {
  const ledger = createLedger();
  const bridge = stdioBridge({
    args: ["--listen", "http://127.0.0.1:0/mcp", "--log-level", "debug"],
    config: { mcpServers: { ledger: ledger.server("modern") } },
  });
  const terminal = onTerminal(t, bridge);
  t.after(() => ledger.remove());
  const shown = () => terminal.output().match(/tools\/call/g)?.length ?? 0;
  const url = await eventually(() => /"url": "(.+?)"/.exec(terminal.output())[1]);

  terminal.type(Key.ctrlS);
  for (let at = 0; at < 100; at++) {
    const signal = AbortSignal.timeout(20_000);
    reportOf(await modernClient(url).callTool("write", { key: "paused" }, { signal }));
  }
  assert.ok(shown() < 100, "The terminal did not stop");
  terminal.type(Key.ctrlQ);
  await eventually(() => assert.equal(shown(), 100));
});
