import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { bridgeFor, get, holdPort, launch, ledgerFor, ROOT, scratch } from "../../cli/rig.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { provision } from "../../support/provision.ts";

/** Runs the shipped file, with only its addresses changed, in front of one bridge. Returns its URL. */
async function balancerFor(t, bridge) {
  const haproxy = await provision("haproxy", { debian: "haproxy" });
  const front = await holdPort();
  const { host, port } = new URL(bridge.url);
  const file = join(scratch(t), "haproxy.cfg");
  const config = readFileSync(join(ROOT, "deploy/compose/haproxy.cfg"), "utf8")
    .replace(/^resolvers.*?\n\n/s, "")
    .replace("bind :8808", `bind 127.0.0.1:${front.port}`)
    .replace(
      /server-template .* check port 9090(.*) resolvers .*/,
      `server replica ${host} check port ${port}$1`,
    );
  writeFileSync(file, config);
  await front.release();
  launch(t, haproxy, ["-db", "-f", file]);
  const url = `http://127.0.0.1:${front.port}/mcp`;
  await eventually(async () => assert.equal((await get(url, "/readyz")).status, 200));
  return url;
}

test("through the shipped HAProxy file, a server hears at once that a client has closed", async (t) => {
  const ledger = ledgerFor(t);
  const bridge = await bridgeFor(t, { config: { mcpServers: { a: ledger.server("modern") } } });
  const client = modernClient(await balancerFor(t, bridge));

  for (const [key, progress] of [
    ["before the headers", 0],
    ["in a stream", 1],
  ]) {
    await t.test(key, async () => {
      const abort = new AbortController();
      const params = { name: "write", arguments: { key, progress, held: true } };
      const options = { signal: abort.signal, meta: progress ? { progressToken: 1 } : {} };
      const opened = client.open("tools/call", params, options).catch(() => {});
      await ledger.saw("began", key);
      if (progress) await (await opened).next();
      const closedAt = performance.now();
      abort.abort();
      await ledger.saw("cancelled", key);
      // Otherwise HAProxy notices only when a keep-alive comment, 15 s later, cannot be written.
      assert.ok(performance.now() - closedAt < 10_000);
      assert.equal(ledger.entries("began", key).length, 1);
    });
  }
});
