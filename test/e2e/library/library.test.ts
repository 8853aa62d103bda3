import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as LegacyClient } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport as LegacyHttp } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { WebSocketClientTransport } from "@modelcontextprotocol/sdk/client/websocket.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { McpServer as ModernServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import express from "express";
import { WebSocket } from "ws";
import { ConfigError, createBridge } from "../../../src/index.ts";
import { configFile, ROOT, run, scratch } from "../../cli/rig.ts";
import { MAIN } from "../../support/bridge.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";

const ANY_PORT = "http://127.0.0.1:0/mcp";
const NAME_FORM = { type: "object", properties: { name: { type: "string" } } };
globalThis.WebSocket ??= WebSocket;

/** A server's entry, and the servers that it has made and not closed. */
function greeter(word = "Grüß dich") {
  const open = new Set();
  function connect(transport) {
    const server = new McpServer({ name: "greeter", version: "1" });
    server.registerTool("greet", {}, async () => {
      const { content } = await server.server.elicitInput({ message: "Who?", requestedSchema: NAME_FORM });
      return { content: [{ type: "text", text: `${word}, ${content.name}` }] };
    });
    server.registerTool("word", {}, () => ({ content: [{ type: "text", text: word }] }));
    server.server.onclose = () => open.delete(server);
    open.add(server);
    return server.connect(transport);
  }
  return { open, entry: { connect } };
}

async function start(t, options) {
  const logs = [];
  process.env.XDG_STATE_HOME = scratch(t);
  const log = { write: (line) => logs.push(JSON.parse(line)) };
  const bridge = await createBridge({ listen: ANY_PORT, ...options }, { log });
  t.after(() => bridge.close());
  return { ...bridge, logs };
}

async function listenWith(t, listener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return { server, origin: `http://127.0.0.1:${server.address().port}` };
}

async function greet(url) {
  const options = { capabilities: { elicitation: {} }, versionNegotiation: { mode: { pin: "2026-07-28" } } };
  const client = new Client({ name: "desk", version: "1" }, options);
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Zoë" } }));
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  const { content } = await client.callTool({ name: "greet" }).finally(() => client.close());
  return content[0].text;
}

async function legacyWord(transport) {
  const client = new LegacyClient({ name: "desk", version: "1" });
  await client.connect(transport);
  const { content } = await client.callTool({ name: "word" }).finally(() => client.close());
  return content[0].text;
}

test("a modern client answers the question of an in-process legacy server, and closing ends its sessions", async (t) => {
  const { open, entry } = greeter();
  const bridge = await start(t, { mcpServers: { app: entry } });
  assert.equal(await greet(bridge.url), "Grüß dich, Zoë");
  assert.equal(open.size, 1);
  await bridge.close();
  assert.equal(open.size, 0);
  await assert.rejects(fetch(bridge.url));
});

test("an in-process v2 server serves both eras, whether it speaks both or is connected the plain way", async (t) => {
  function make({ era }) {
    const server = new ModernServer({ name: "new", version: "1" });
    server.registerTool("word", {}, () => ({ content: [{ type: "text", text: era }] }));
    return server;
  }
  const both = { connect: (transport) => serveStdio(make, { transport }) };
  const plain = { connect: (transport) => make({ era: "legacy" }).connect(transport) };
  const { url } = await start(t, { mcpServers: { both, plain } });
  const words = async (name) => [
    (await modernClient(`${url}/${name}`).callTool("word")).result.content[0].text,
    await legacyWord(new LegacyHttp(new URL(`${url}/${name}`))),
  ];
  assert.deepEqual(await words("both"), ["modern", "legacy"]);
  assert.deepEqual(await words("plain"), ["legacy", "legacy"]);
});

test("a merged list of in-process servers follows the program's code, and is not remembered", async (t) => {
  const { entry } = greeter();
  const bridge = await start(t, { merge: true, mcpServers: { a: entry, b: entry } });
  const names = async () =>
    (await modernClient(bridge.url).request("tools/list")).result.tools.map(({ name }) => name);
  assert.deepEqual(await names(), ["a__greet", "a__word", "b__greet", "b__word"]);
  const bare = { connect: (transport) => new McpServer({ name: "bare", version: "1" }).connect(transport) };
  bridge.reload({ listen: ANY_PORT, merge: true, mcpServers: { a: entry, b: bare } });
  assert.deepEqual(await names(), ["a__greet", "a__word"]);
});

test("inside a node:http server it serves every transport", async (t) => {
  const bridge = await start(t, { listen: false, mcpServers: { app: greeter("Hi").entry } });
  const { server, origin } = await listenWith(t, bridge.handleRequest);
  server.on("upgrade", bridge.handleUpgrade);
  assert.equal(bridge.url, undefined);
  assert.equal(await greet(`${origin}/mcp`), "Hi, Zoë");
  assert.equal(await legacyWord(new LegacyHttp(new URL(`${origin}/mcp/app`))), "Hi");
  assert.equal(await legacyWord(new SSEClientTransport(new URL(`${origin}/sse`))), "Hi");
  assert.equal(
    await legacyWord(new WebSocketClientTransport(new URL(`${origin}/mcp`.replace("http", "ws")))),
    "Hi",
  );
  assert.equal((await fetch(`${origin}/other`)).status, 404);
  const foreign = await fetch(`${origin}/mcp`, {
    method: "POST",
    headers: { origin: "https://example.com" },
  });
  assert.equal(foreign.status, 403);
});

test("inside Express it works under a prefix, and behind a parser of bodies", async (t) => {
  const bridge = await start(t, {
    listen: false,
    mcpServers: { a: greeter("A").entry, b: greeter("B").entry },
  });
  const app = express();
  app.use("/raw", bridge.handleRequest);
  app.use(express.json());
  app.use("/api/mcp", bridge.handleRequest);
  const { server, origin } = await listenWith(t, app);
  server.on("upgrade", bridge.handleUpgrade);
  const headers = { connection: "Upgrade", upgrade: "h2c" };
  for (const path of ["/raw/mcp/a", "/api/mcp/b"])
    assert.equal((await modernClient(origin + path, { headers }).callTool("word")).status, 200);
  assert.equal(await greet(`${origin}/raw/mcp/a`), "A, Zoë");
  assert.equal(await greet(`${origin}/api/mcp/b`), "B, Zoë");
  assert.equal(await legacyWord(new LegacyHttp(new URL(`${origin}/api/mcp/a`))), "A");
  assert.equal(await legacyWord(new SSEClientTransport(new URL(`${origin}/raw/sse/b`))), "B");
});

test("inside an application it refuses requests from beyond loopback, unless they are authenticated or welcome", async (t) => {
  for (const [auth, status] of [
    [{}, 403],
    [{ tokens: { ci: "secret" } }, 401],
    [{ anonymous: true }, 200],
  ]) {
    const bridge = await start(t, { listen: false, auth, mcpServers: { app: greeter().entry } });
    const { origin } = await listenWith(t, (request, response) => {
      Object.defineProperty(request.socket, "localAddress", { value: "192.0.2.1" });
      bridge.handleRequest(request, response);
    });
    assert.equal((await modernClient(`${origin}/mcp`).callTool("word")).status, status);
  }
});

test("two bridges in one process share nothing, and one outlives the other", async (t) => {
  const [one, two] = await Promise.all(
    ["one", "two"].map((word) => start(t, { mcpServers: { app: greeter(word).entry } })),
  );
  assert.deepEqual([await greet(one.url), await greet(two.url)], ["one, Zoë", "two, Zoë"]);
  await one.close();
  assert.equal(await greet(two.url), "two, Zoë");
  const metrics = await (await fetch(new URL("/metrics", two.url))).text();
  assert.match(metrics, /method="tools\/call",era="modern",outcome="ok"\} 2/);
});

test("a reload takes up new settings, and bad ones change nothing", async (t) => {
  const { entry } = greeter();
  const bridge = await start(t, { mcpServers: { app: entry } });
  const names = async () =>
    (await modernClient(bridge.url).request("tools/list")).result.tools.map(({ name }) => name);
  bridge.reload({ listen: ANY_PORT, mcpServers: { app: { ...entry, tools: { deny: ["greet"] } } } });
  assert.throws(() => bridge.reload({ mcpServers: {} }), ConfigError);
  assert.deepEqual(await names(), ["word"]);
});

test("a server that throws costs its own call, and its error is in the log alone", async (t) => {
  const connect = () => Promise.reject(new Error("no database"));
  const bridge = await start(t, { mcpServers: { app: { connect } } });
  const { error } = await modernClient(bridge.url).callTool("word");
  assert.match(error.message, /"app" threw an error/);
  assert.doesNotMatch(error.message, /database/);
  await eventually(() => assert.match(bridge.logs.find(({ err }) => err).err.stack, /no database/));
});

test("bad settings throw what the command prints", async (t) => {
  const keys = { mcpServers: { app: { command: "x", sesions: "single" } } };
  const file = configFile(t, keys);
  const { stderr } = await run(process.execPath, [MAIN, "--config", file]);
  const error = await createBridge(keys).catch((error) => error);
  assert.ok(error instanceof ConfigError);
  assert.equal(`mcp-bridge: ${error.message.replace("settings", file)}\n`, stderr);
});

test("a port that is in use is a ConfigError, and leaves no server behind", async (t) => {
  const { open, entry } = greeter();
  const { url } = await start(t, { mcpServers: { app: greeter().entry } });
  await assert.rejects(start(t, { listen: url, mcpServers: { app: entry } }), /the port is in use/);
  assert.equal(open.size, 0);
});

test("it leaves no listener on the process, and nothing that keeps the process alive", async (t) => {
  const program = `
    import { createBridge } from "./dist/index.js";
    const listeners = () => JSON.stringify(process.eventNames().map((name) => [String(name), process.listenerCount(name)]));
    await fetch("data:,");
    const before = listeners();
    const server = { command: process.execPath, args: ["test/cli/mirror-server.mjs"] };
    const bridge = await createBridge({ listen: "${ANY_PORT}", logLevel: "silent", mcpServers: { server } });
    console.log((await fetch(new URL("/readyz/server", bridge.url))).status, process.listenerCount("SIGTERM"));
    await bridge.close();
    console.log(listeners() === before);`;
  const env = { XDG_STATE_HOME: scratch(t) };
  const { stdout, stderr } = await run(process.execPath, ["--input-type=module", "-e", program], {
    cwd: ROOT,
    env,
  });
  assert.equal(stdout, "200 0\ntrue\n", stderr);
});
