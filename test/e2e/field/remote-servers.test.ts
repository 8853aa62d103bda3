// Remote servers as people have them. Where the official SDK copes on a direct connection, it is the control.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { connect as connectTcp, createServer as createTcpServer } from "node:net";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { brotliCompressSync } from "node:zlib";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { WebSocket, WebSocketServer } from "ws";
import { say } from "../../servers/conformance/fixture.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnSse, serveOnWebSocket } from "../../servers/puppet/streams.ts";
import { startBridge } from "../../support/bridge.ts";
import { MODERN, MODERN_META, modernClient } from "../../support/modern-client.ts";
import { CALLERS, textOf } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";
import { event, listen, openEvents, sendJson, serveHttp } from "../../transport/rig.ts";

const INFO = { name: "field", version: "1" };
const RESULTS = {
  initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: INFO },
  "tools/list": { tools: [] },
  "tools/call": say("ok"),
  ping: {},
};

const answerTo = ({ id, method }) =>
  RESULTS[method]
    ? { id, result: RESULTS[method] }
    : { id, error: { code: -32601, message: "No such method" } };

/** A legacy Streamable HTTP server. `send` writes each response, and `admits` may refuse a request first. */
function legacyServer({ send = sendJson, admits = (_request, _response): unknown => true } = {}) {
  let sessions = 0;
  return (request, response) => {
    const { message } = request;
    if (request.method !== "POST") return response.writeHead(405).end();
    if (!admits(request, response)) return;
    if (message.id === undefined) return response.writeHead(202).end();
    if (message.method === "initialize") response.setHeader("mcp-session-id", `s${++sessions}`);
    send(response, answerTo(message));
  };
}

async function bridgeTo(t, servers, config = {}) {
  const bridge = await startBridge({ config: { ...config, timeouts: { drainMs: 0 }, mcpServers: servers } });
  t.after(() => bridge.stop());
  return (name) => `${bridge.url}/${name}`;
}

async function sdkCall(transport) {
  const client = new Client(INFO);
  await client.connect(transport);
  const { content } = await client.callTool({ name: "tool" }).finally(() => client.close());
  return content[0].text;
}

const overHttp = (url) => new StreamableHTTPClientTransport(new URL(url));
const calls = (requests) => requests.filter(({ message }) => message.method === "tools/call");

/** What the SDK gets directly, and what clients of both eras get through the bridge. */
async function texts(direct, bridged) {
  return [
    await sdkCall(direct),
    await sdkCall(overHttp(bridged)),
    textOf(await modernClient(bridged).callTool("tool")),
  ];
}

describe("a remote server", { concurrency: 3, timeout: 240_000 }, () => {
  test("on a path that has gone dead is replaced within 45 s, and one that answers no pings is not", async (t) => {
    const servers = {};
    const frozen = [];
    const busy = new Puppet({ on: { ping() {} } });
    for (const [name, puppet, serve] of [
      ["sse", new Puppet({}), serveOnSse],
      ["websocket", new Puppet({}), serveOnWebSocket],
      ["busy", busy, serveOnSse],
    ] as const) {
      const remote = await serve(puppet);
      t.after(remote.stop);
      const url = new URL(remote.settings.url);
      const port = Number(url.port);
      const proxy = createTcpServer((near) => {
        const far = connectTcp(port, "127.0.0.1").on("error", () => {});
        near
          .on("error", () => {})
          .pipe(far)
          .pipe(near);
        // The lasting connection is the one that begins with a GET.
        near.once("data", (head) => name !== "busy" && head.includes("GET /") && frozen.push([near, far]));
      });
      url.host = await listen(t, proxy);
      servers[name] = { url: url.href, type: url.protocol === "ws:" ? undefined : "sse" };
    }
    const pongless = new Puppet({});
    const server = createServer();
    new WebSocketServer({ server, autoPong: false }).on("connection", (socket) => {
      const session = pongless.open((data) => socket.send(data));
      socket.on("message", (data) => pongless.take(session, String(data)));
    });
    servers.pongless = { url: `ws://${await listen(t, server)}` };
    const urlOf = await bridgeTo(t, servers);
    const where = (name) => modernClient(urlOf(name)).callTool("where");
    const before = (await Promise.all(["sse", "websocket"].map(where))).map(textOf);
    const slow = ["busy", "pongless"].map((name) => modernClient(urlOf(name)).callTool("job"));
    const jobs = await Promise.all([busy.next("job"), pongless.next("job")]);

    for (const [near, far] of frozen.splice(0)) for (const socket of [near, far]) socket.unpipe().resume();
    const start = performance.now();
    for (const { error } of await Promise.all(["sse", "websocket"].map(where))) {
      assert.deepEqual(error.data, { reason: "upstream_closed", retryable: false });
    }
    const after = (await Promise.all(["sse", "websocket"].map(where))).map(textOf);
    assert.ok(performance.now() - start < 45_000);
    assert.ok(after.every((text, at) => text !== before[at]));
    // These fell silent later, so their verdict is due later.
    await sleep(5000);
    for (const job of jobs) job.say("done");
    assert.deepEqual((await Promise.all(slow)).map(textOf), ["done", "done"]);
  });

  test("that answers a POST with its HTTP+SSE stream works, with or without a type", async (t) => {
    const streams = [];
    const handle = ({ url, message }, response) => {
      if (url === "/mcp") {
        openEvents(response).write(`event: endpoint\ndata: /${streams.push(response) - 1}\n\n`);
      } else {
        response.writeHead(202).end();
        if (message.id !== undefined) streams[url.slice(1)].write(event(answerTo(message)));
      }
    };
    const [plain, typed] = [await serveHttp(t, handle), await serveHttp(t, handle)];
    const urlOf = await bridgeTo(t, { plain: { url: plain.url }, typed: { url: typed.url, type: "sse" } });
    for (const name of ["plain", "typed"]) {
      assert.deepEqual(await texts(new SSEClientTransport(new URL(plain.url)), urlOf(name)), [
        "ok",
        "ok",
        "ok",
      ]);
    }
    assert.ok(!typed.requests.some(({ method, url }) => method === "POST" && url === "/mcp"));
  });

  test("that is sloppy works as it does for the SDK", async (t) => {
    const json = { "content-type": "application/json" };
    const body = (message) => JSON.stringify({ jsonrpc: "2.0", ...message });
    const habits = {
      quoted: (response, message) => sendJson(response, { ...message, id: String(message.id) }),
      decimal: (response, message) =>
        response.writeHead(200, json).end(body(message).replace(/"id":\d+/, "$&.0")),
      brotli: (response, message) =>
        response.writeHead(200, { ...json, "content-encoding": "br" }).end(brotliCompressSync(body(message))),
      bom: (response, message) => response.writeHead(200, json).end(`\uFEFF${body(message)}`),
    };
    const servers = {};
    for (const [name, send] of Object.entries(habits)) {
      servers[name] = { url: (await serveHttp(t, legacyServer({ send }))).url };
    }
    // A wrong type is only tried first.
    servers.mistyped = { url: (await serveHttp(t, legacyServer())).url, type: "sse" };
    const urlOf = await bridgeTo(t, servers);
    for (const [name, { url }] of Object.entries(servers)) {
      assert.deepEqual(await texts(overHttp(url), urlOf(name)), ["ok", "ok", "ok"], name);
    }
  });

  test("that sends a byte which is not UTF-8 gives U+FFFD, and a client's WebSocket stays", async (t) => {
    const send = (response, message) =>
      response
        .writeHead(200, { "content-type": "application/json" })
        .end(JSON.stringify({ jsonrpc: "2.0", ...message }).replace('"ok"', '"caf\xe9"'), "latin1");
    const { url } = await serveHttp(t, legacyServer({ send }));
    const bridged = (await bridgeTo(t, { it: { url } }))("it");
    assert.deepEqual(await texts(overHttp(url), bridged), Array(3).fill("caf\uFFFD"));
    const socket = new WebSocket(bridged, "mcp");
    await once(socket, "open");
    for (const id of [1, 2]) {
      socket.send(
        JSON.stringify({
          jsonrpc: "2.0",
          id,
          method: "tools/call",
          params: { name: "tool", _meta: MODERN_META },
        }),
      );
      assert.equal(
        textOf(JSON.parse(String(await once(socket, "message").then(([data]) => data)))),
        "caf\uFFFD",
      );
    }
    socket.close();
  });

  test("that says 401 for a lost session gets a new one, and the call runs once", async (t) => {
    const lost = new Set();
    const admits = ({ headers }, response) =>
      !lost.has(headers["mcp-session-id"]) || !response.writeHead(401).end("Unauthorized: Session not found");
    const { url, requests } = await serveHttp(t, legacyServer({ admits }));
    const bridged = (await bridgeTo(t, { it: { url } }))("it");
    for (const client of [modernClient(bridged), await openSession(bridged)]) {
      textOf(await client.callTool("tool"));
      lost.add(calls(requests.splice(0))[0].headers["mcp-session-id"]);
      assert.equal(textOf(await client.callTool("tool")), "ok");
      assert.deepEqual(
        calls(requests.splice(0)).map(({ response }) => response.statusCode),
        [401, 200],
      );
    }
  });

  test("behind a sticky load balancer keeps each session, and each caller, on its own cookie", async (t) => {
    let turn = 0;
    const nodeOf = ({ headers }, response) => {
      const node = headers.cookie ?? `LB=${turn++ % 3}`;
      response.setHeader("set-cookie", `${node}; Path=/; HttpOnly`);
      return node;
    };
    const homes = new Map();
    const admits = (request, response) => {
      const node = nodeOf(request, response);
      const session = request.headers["mcp-session-id"];
      if (request.message.method === "initialize") homes.set(`s${homes.size + 1}`, node);
      return !session || homes.get(session) === node || !response.writeHead(404).end();
    };
    const legacy = await serveHttp(t, legacyServer({ admits }));
    let visitors = 0;
    const modern = await serveHttp(t, ({ headers, message: { id } }, response) => {
      response.setHeader("set-cookie", headers.cookie ?? `visitor=${++visitors}`);
      const result = { resultType: "complete", supportedVersions: [MODERN], capabilities: {} };
      sendJson(response, { id, result: { ...result, ...say(headers.cookie ?? "none") } });
    });
    const urlOf = await bridgeTo(t, { legacy: { url: legacy.url }, modern: { url: modern.url } }, CALLERS);
    const seen = [];
    for (const caller of ["ann", "bob", "ann", "bob"]) {
      const call = async (name) =>
        textOf(await modernClient(urlOf(name), { headers: { "x-user": caller } }).callTool("tool"));
      assert.equal(await call("legacy"), "ok");
      seen.push(await call("modern"));
    }
    assert.deepEqual([homes.size, new Set(homes.values()).size], [2, 2]);
    assert.deepEqual(seen, ["none", "none", `visitor=${visitors - 1}`, `visitor=${visitors}`]);
  });

  test("that limits its rate gives clients of both eras a retryable error with the delay", async (t) => {
    const admits = ({ message }, response) =>
      message.method !== "tools/call" || !response.writeHead(429, { "retry-after": "7" }).end("Slow down");
    const { url, requests } = await serveHttp(t, legacyServer({ admits }));
    const bridged = (await bridgeTo(t, { it: { url } }))("it");
    for (const client of [modernClient(bridged), await openSession(bridged)]) {
      const { error } = await client.callTool("tool");
      assert.deepEqual(error.data, {
        reason: "upstream_http",
        retryable: true,
        status: 429,
        retryAfterMs: 7000,
      });
      assert.match(error.message, /wait 7 s/);
    }
    assert.equal(calls(requests).length, 2);
  });
});
