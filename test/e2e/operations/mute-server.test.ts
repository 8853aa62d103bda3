import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { describe, test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { bridgeFor, mirror } from "../../cli/rig.ts";
import { modernClient } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";

/** Longer than any test, so that an exit shows that the bridge did not wait. */
const timeouts = { startMs: 600_000, drainMs: 600_000 };

describe("a server that never answers", { concurrency: true, timeout: 120_000 }, () => {
  const servers = {
    stdio: () => mirror("mute"),
    async http(t) {
      const server = createServer(() => {}).listen(0, "127.0.0.1");
      await once(server, "listening");
      t.after(() => server.close().closeAllConnections());
      return { url: `http://127.0.0.1:${server.address().port}/mcp` };
    },
  };

  for (const [transport, start] of Object.entries(servers)) {
    test(`on ${transport} is named in the log, and its waiting clients do not hold up a stop`, async (t) => {
      const mcpServers = { modern: await start(t), legacy: await start(t) };
      const bridge = await bridgeFor(t, { config: { timeouts, mcpServers } });
      const modern = modernClient(`${bridge.url}/modern`).request("tools/list");
      const legacy = assert.rejects(
        new Client({ name: "test", version: "1" }).connect(
          new StreamableHTTPClientTransport(new URL(`${bridge.url}/legacy`)),
        ),
        /had not answered/,
      );
      const warned = () =>
        bridge.logs.filter(({ msg }) => /^still waiting/.test(msg)).map(({ server }) => server);
      await until(() => new Set(warned()).size === 2);

      bridge.kill();
      const { error } = await modern;
      assert.deepEqual([error.data.reason, error.data.retryable], ["upstream_unavailable", true]);
      await legacy;
      assert.deepEqual(await bridge.exited, { code: 0, signal: null });
    });
  }
});
