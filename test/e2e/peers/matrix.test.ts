// Each official SDK on each transport as the client, against each official SDK on each transport as the server.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as V2Stdio } from "@modelcontextprotocol/client/stdio";
import { Client as V1Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport as V1Sse } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport as V1Stdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as V1Http } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { WebSocketClientTransport as V1Socket } from "@modelcontextprotocol/sdk/client/websocket.js";
import { CreateMessageRequestSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { WebSocket } from "ws";
import { say, text, type Wire } from "../../servers/conformance/fixture.ts";
import { startNetworkServers } from "../../servers/conformance/network.ts";
import { SocketTransport } from "../../servers/conformance/socket-transport.ts";
import { startBridge, stdioBridge, testServer } from "../../support/bridge.ts";
import { MODERN } from "../../support/modern-client.ts";

// The v1 transport takes the global one, which Node 20 lacks.
Object.assign(globalThis, { WebSocket });

const INFO = { name: "matrix", version: "1.0.0" };
const capabilities = { elicitation: {}, sampling: {} };

const network = await startNetworkServers();
after(() => network.stop());

const SERVERS: Record<string, object> = {
  "v1-stdio": testServer("conformance/legacy-stdio.ts"),
  "v1-http": { url: network.legacy.http },
  "v1-sse": { url: network.legacy.sse },
  "v1-websocket": { url: network.legacy.ws },
  "v2-stdio": testServer("conformance/modern-stdio.ts"),
  "v2-http": { url: network.modern.http },
  "v2-sse": { url: network.modern.sse },
  "v2-websocket": { url: network.modern.ws },
};

const bridge = await startBridge({ config: { mcpServers: SERVERS } }).catch(async (error) => {
  await network.stop();
  throw error;
});
after(() => bridge.stop());

const http = (server: string) => new URL(`/mcp/${server}`, bridge.url);
const sse = (server: string) => new URL(`/sse/${server}`, bridge.url);
const socket = (server: string) => new URL(http(server).href.replace("http", "ws"));
const stdio = (server: string) => ({
  ...stdioBridge({ config: { mcpServers: { [server]: SERVERS[server] } } }),
  stderr: "ignore" as const,
});

/** The modern revision has no HTTP+SSE, so there the v2 SDK speaks a legacy one. */
const CLIENTS: Record<string, (server: string) => [client: Wire, transport: Wire]> = {
  "v1 over stdio": (server) => [v1Client(), new V1Stdio(stdio(server))],
  "v1 over Streamable HTTP": (server) => [v1Client(), new V1Http(http(server))],
  "v1 over HTTP+SSE": (server) => [v1Client(), new V1Sse(sse(server))],
  "v1 over WebSocket": (server) => [v1Client(), new V1Socket(socket(server))],
  "v2 over stdio": (server) => [v2Client({ pin: MODERN }), new V2Stdio(stdio(server))],
  "v2 over Streamable HTTP": (server) => [
    v2Client({ pin: MODERN }),
    new v2.StreamableHTTPClientTransport(http(server)),
  ],
  "v2 over HTTP+SSE": (server) => [v2Client("legacy"), new v2.SSEClientTransport(sse(server))],
  "v2 over WebSocket": (server) => [
    v2Client({ pin: MODERN }),
    new SocketTransport(new WebSocket(socket(server), "mcp")),
  ],
};

// Each answer repeats its question, so a result shows that both crossed whole.
const filledIn = (message: string) => ({
  action: "accept" as const,
  content: { username: message, email: "a@b.test" },
});
const elicit = ({ params }: Wire) => filledIn(params.message);
const sample = ({ params }: Wire): Wire => ({
  role: "assistant",
  model: "echo",
  content: text(params.messages[0].content.text),
});

function v1Client() {
  const client = new V1Client(INFO, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, elicit);
  client.setRequestHandler(CreateMessageRequestSchema, sample);
  return client;
}

function v2Client(mode: v2.VersionNegotiationMode) {
  const client = new v2.Client(INFO, { capabilities, versionNegotiation: { mode } });
  client.setRequestHandler("elicitation/create", elicit);
  client.setRequestHandler("sampling/createMessage", sample);
  return client;
}

for (const [name, create] of Object.entries(CLIENTS)) {
  describe(`a client on ${name}`, { concurrency: 2 }, () => {
    for (const server of Object.keys(SERVERS)) {
      test(`lists, reads, and answers the questions of the server ${server}`, async (t) => {
        const [client, transport] = create(server);
        t.after(() => client.close());
        await client.connect(transport);
        const call = async (name: string, args: object) =>
          (await client.callTool({ name, arguments: args })).content;
        const words = `${name} → ${server} ✓`;

        assert.equal(
          client.getServerVersion().name,
          server.startsWith("v1") ? "legacy-fixture" : "modern-fixture",
        );
        const { tools } = await client.listTools();
        assert.ok(tools.some((tool: Wire) => tool.name === "test_elicitation"));
        const { contents } = await client.readResource({ uri: "test://template/7/data" });
        assert.equal(JSON.parse(contents[0].text).id, "7");
        assert.deepEqual(
          await call("test_elicitation", { message: words }),
          say(`User response: ${JSON.stringify(filledIn(words))}`).content,
        );
        assert.deepEqual(
          await call("test_sampling", { prompt: words }),
          say(`LLM response: ${words}`).content,
        );
      });
    }
  });
}
