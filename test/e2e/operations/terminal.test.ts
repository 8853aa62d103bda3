import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";
import { stdioBridge } from "../../support/bridge.ts";
import { createLedger, reportOf } from "../../support/ledger.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";

const [CTRL_C, CTRL_Q, CTRL_S] = ["\x03", "\x11", "\x13"];
const quoted = (word: string) => `'${word.replaceAll("'", "'\\''")}'`;

test("Ctrl-S holds up the log and no call, and Ctrl-Q shows what was logged", async (t) => {
  const ledger = createLedger();
  const { command, args, env } = stdioBridge({
    args: ["--listen", "http://127.0.0.1:0/mcp", "--log-level", "debug"],
    config: { mcpServers: { ledger: ledger.server("modern") } },
  });
  // script(1) runs the bridge on a pseudo-terminal, and types there what it is sent.
  const line = `exec ${[command, ...args].map(quoted).join(" ")}`;
  const terminal = spawn("script", ["--quiet", "--command", line, "/dev/null"], { env });
  t.after(async () => {
    terminal.stdin.write(CTRL_Q + CTRL_C);
    await once(terminal, "exit");
    ledger.remove();
  });
  let screen = "";
  terminal.stdout.on("data", (text) => (screen += text));
  const shown = () => screen.match(/tools\/call/g)?.length ?? 0;
  const url = await eventually(() => /"url": "(.+?)"/.exec(screen)[1]);

  terminal.stdin.write(CTRL_S);
  for (let at = 0; at < 100; at++) {
    const signal = AbortSignal.timeout(20_000);
    reportOf(await modernClient(url).callTool("write", { key: "paused" }, { signal }));
  }
  assert.ok(shown() < 100, "The terminal did not stop");
  terminal.stdin.write(CTRL_Q);
  await eventually(() => assert.equal(shown(), 100));
});
