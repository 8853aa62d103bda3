// Clients that write null for what is absent, sit behind an ingress, or are pinned to the modern revision.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { pipeline } from "node:stream";
import { test } from "node:test";
import { Client as ModernSdkClient, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { bridgeFor } from "../../cli/rig.ts";
import { stdioBridge } from "../../support/bridge.ts";
import { MODERN, modernClient } from "../../support/modern-client.ts";
import { scenes, textOf } from "../../support/scenes.ts";
import { openSession, sendHttp } from "../../support/session-client.ts";

const INFO = { name: "client", version: "1.0.0" };

/** Passes `/tools/…` on without that prefix, and tells the bridge nothing of it. */
async function startIngress(target: string) {
  const server = createServer((incoming, outgoing) => {
    const { method, url, headers } = incoming;
    if (!url.startsWith("/tools/")) return outgoing.writeHead(404).end();
    const forwarded = request(new URL(url.slice("/tools".length), target), { method, headers }, (response) =>
      pipeline(response, outgoing.writeHead(response.statusCode, response.headers), () => {}),
    );
    pipeline(
      incoming,
      forwarded.on("error", () => outgoing.destroy()),
      () => {},
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}/tools`,
    stop: () => server.close().closeAllConnections(),
  };
}

scenes("a legacy client", {}, (scene) => {
  for (const era of ["legacy", "modern"] as const) {
    scene(
      `may write null for params and _meta, toward a ${era} server`,
      { era, tools: [{ name: "a" }] },
      async (it) => {
        const session = await openSession(it.url);
        const { result } = await session.request("tools/list");
        assert.equal(result.tools.length, 1);
        for (const params of [null, { _meta: null }])
          assert.deepEqual((await session.request("tools/list", params)).result, result);
        assert.equal(
          (await session.send({ method: "notifications/roots/list_changed", params: null })).status,
          202,
        );
        assert.doesNotMatch(it.server.received.entries.map(({ line }) => line).join(), /null/);
      },
    );
  }

  scene(
    "works over HTTP+SSE, directly and behind an ingress that strips a prefix",
    async ({ bridge, name }) => {
      const ingress = await startIngress(bridge.url);
      try {
        for (const base of [new URL(bridge.url).origin, ingress.url]) {
          const client = new Client(INFO);
          await client.connect(new SSEClientTransport(new URL(`${base}/sse/${name}`)));
          const result = await client.callTool({ name: "where" }).finally(() => client.close());
          assert.match(textOf({ result }), /^legacy/);
        }
      } finally {
        ingress.stop();
      }
    },
  );

  scene("on the Java SDK is told the whole path of the HTTP+SSE endpoint", async ({ bridge, name }) => {
    const headers = { "user-agent": "Java-http-client/21.0.2" };
    const stream = await sendHttp(new URL(`/sse/${name}`, bridge.url).href, { headers });
    const [first] = await once(stream, "data");
    stream.destroy();
    assert.match(String(first), new RegExp(`^data: /sse/${name}\\?sessionId=`, "m"));
  });
});

test("the v2 client's error names the cause when the server exits at its start", async (t) => {
  const config = { mcpServers: { broken: { command: process.execPath, args: ["-e", "process.exit(7)"] } } };
  const { url } = await bridgeFor(t, { config });
  const overHttp = () => new StreamableHTTPClientTransport(new URL(url));
  const overStdio = () => new StdioClientTransport({ ...stdioBridge({ config }), stderr: "ignore" });
  for (const [mode, transport] of [
    [{ pin: MODERN }, overHttp],
    [{ pin: MODERN }, overStdio],
    ["auto", overHttp],
  ]) {
    const client = new ModernSdkClient(INFO, { versionNegotiation: { mode } });
    await assert.rejects(client.connect(transport()), { message: /"broken" exited with code 7/ });
  }
  const { data } = (await modernClient(url).request("server/discover")).error;
  assert.deepEqual([data.reason, data.retryable], ["upstream_closed", true]);
});
