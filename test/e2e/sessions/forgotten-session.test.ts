import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { say, type Wire } from "../../servers/conformance/fixture.ts";
import { INFO } from "../../servers/puppet/puppet.ts";
import { startBridge } from "../../support/bridge.ts";
import { modernClient } from "../../support/modern-client.ts";

test("a legacy server's 404 leads to a new session whatever its body says", async (t) => {
  let sessions = 0;
  let known: string | undefined;
  const server = createServer(async (request, response) => {
    if (request.method !== "POST") return void response.writeHead(405).end();
    const { id, method, params }: Wire = await json(request);
    const send = (status: number, body: object) =>
      response
        .writeHead(status, { "content-type": "application/json", "mcp-session-id": known ?? "" })
        .end(JSON.stringify({ jsonrpc: "2.0", id, ...body }));
    if (method === "initialize") {
      known = `session-${++sessions}`;
      send(200, {
        result: { protocolVersion: params.protocolVersion, capabilities: {}, serverInfo: INFO },
      });
    } else if (request.headers["mcp-session-id"] !== known) {
      send(404, { error: { code: -32603, message: "Session not found" } });
    } else if (id === undefined) response.writeHead(202).end();
    else send(200, { result: say("done") });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`;
  const bridge = await startBridge({ args: ["--upstream", url, "--era", "legacy"] });
  t.after(async () => {
    await bridge.stop();
    server.close().closeAllConnections();
  });

  const client = modernClient(bridge.url);
  assert.ok((await client.callTool("job")).result);
  known = undefined;
  // This one may have run, and so may fail.
  await client.callTool("job");
  const later = await client.callTool("job");
  assert.deepEqual([Boolean(later.result), sessions], [true, 2], later.text);
});
