import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { WebSocketServer } from "ws";
import { closedPort, connect, listen, MIB, remote } from "./rig.ts";

async function serveWebSocket(t, options = {}) {
  const server = createServer();
  const sockets = new WebSocketServer({ server, ...options });
  return { url: `ws://${await listen(t, server)}/mcp?key=hunter2`, accepted: once(sockets, "connection") };
}

test("it offers the subprotocol and the headers, sends text, and pings", async (t) => {
  t.mock.timers.enable({ apis: ["setInterval"] });
  const { url, accepted } = await serveWebSocket(t);
  void (await connect(t, remote(url, { "X-Team": "a", authorization: "Bearer own" }))).call("m");
  const [socket, { headers }] = await accepted;
  assert.deepEqual([socket.protocol, headers["x-team"], headers.authorization], ["mcp", "a", "Bearer own"]);
  const [data, binary] = await once(socket, "message");
  assert.deepEqual([String(data), binary], ['{"jsonrpc":"2.0","id":1,"method":"m"}', false]);
  t.mock.timers.tick(25_000);
  await once(socket, "ping");
});

test("a refused upgrade is tried again with the recovered credentials, or reported", async (t) => {
  const verifyClient = ({ req }, decide) =>
    decide(req.headers.authorization === "Bearer new", 401, "No", { "WWW-Authenticate": "Bearer" });
  const { url, accepted } = await serveWebSocket(t, { verifyClient });
  const { error } = await (await connect(t, remote(url))).call("m");
  assert.deepEqual([error.message, error.data.status], ['The server "crm" answered with HTTP 401', 401]);

  const refusals = [];
  const credentials = {
    authorization: () => (refusals.length > 0 ? "Bearer new" : "Bearer old"),
    recover: async (refusal) => refusals.push(refusal) > 0,
  };
  await connect(t, remote(url), { credentials });
  await accepted;
  assert.deepEqual(refusals, [{ status: 401, challenge: "Bearer", sent: "Bearer old", attempt: 1 }]);
});

test("a refused connection is retryable, and closes the channel", async (t) => {
  const { call, closed } = await connect(t, remote(`ws://127.0.0.1:${await closedPort()}`));
  assert.deepEqual((await call("m")).error.data, { reason: "upstream_unavailable", retryable: true });
  assert.match((await closed()).message, /ECONNREFUSED/);
});

test("a server that does not take the subprotocol is named for that", async (t) => {
  for (const handleProtocols of [() => false, () => "chat"]) {
    const { url } = await serveWebSocket(t, { handleProtocols });
    const { error } = await (await connect(t, remote(url))).call("m");
    assert.deepEqual(
      [error.data.reason, error.message],
      ["upstream_invalid", 'The server "crm" did not accept the WebSocket subprotocol "mcp"'],
    );
  }
});

test("closing ends a handshake that the server never answers", async (t) => {
  const server = createServer();
  const upgrading = once(server, "upgrade");
  const { channel } = await connect(t, remote(`ws://${await listen(t, server)}`));
  const [, socket] = await upgrading;
  const ended = once(socket.resume(), "end");
  await channel.close();
  await ended;
});

test("a message far over the limit is not taken in, and closes the channel", async (t) => {
  const { url, accepted } = await serveWebSocket(t);
  const { closed } = await connect(t, remote(url), { limits: { responseBytes: MIB } });
  (await accepted)[0].send("x".repeat(17 * MIB));
  assert.equal((await closed()).reason, "response_too_large");
});
