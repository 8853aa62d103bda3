import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get } from "node:http";
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";
import { describe, test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { WebSocketClientTransport } from "@modelcontextprotocol/sdk/client/websocket.js";
import { WebSocket } from "ws";
import { Fields } from "../../src/protocol/json/fields.ts";
import { notification } from "../../src/protocol/message.ts";
import { Quota } from "../../src/runtime/quota.ts";
import { clientStdio } from "../../src/transport/stdio/client.ts";
import { acceptWebSocket } from "../../src/transport/websocket/client.ts";
import { until } from "../support/polling.ts";
import { listen, MIB, record } from "./rig.ts";

const limits = () => ({
  requestBytes: 10_000,
  bufferedBytes: 64 * 1024,
  heldBytes: new Quota("heldBytes", { total: 16 * MIB, perCaller: Infinity }),
  logRefusal() {},
  activity: { refused() {} },
});
const request = (id, method = "echo", params = {}) => ({ jsonrpc: "2.0", id, method, params });
const filler = (size) => Fields.of({ text: "x".repeat(size) });

function answer({ method, params }) {
  if (method === "hang") return new Promise(() => {});
  return Promise.resolve({ result: method === "big" ? filler(params.number("size")) : params });
}

async function serveUpgrades(t, serve = answer) {
  const server = createServer();
  const bridge = once(server, "upgrade").then(async (upgrade) =>
    record(await acceptWebSocket(...upgrade, limits(), "ann"), serve),
  );
  return { url: `ws://${await listen(t, server)}`, bridge };
}

const TRANSPORTS = {
  stdio(_t, receive) {
    const [input, output] = [new PassThrough(), new PassThrough()];
    createInterface(output).on("line", receive);
    return {
      ...record(clientStdio(input, output, limits()), answer),
      write: (bytes) => input.write(Buffer.concat([bytes, Buffer.from("\r\n")])),
      stopReading: () => output.pause(),
      leave: () => input.end(),
    };
  },
  async websocket(t, receive) {
    const { url, bridge } = await serveUpgrades(t);
    const socket = new WebSocket(url, "mcp").on("message", (data) => receive(String(data)));
    t.after(() => socket.terminate());
    await once(socket, "open");
    return {
      ...(await bridge),
      write: (bytes) => socket.send(bytes, { binary: false }),
      stopReading: () => socket.pause(),
      leave: () => socket.close(),
    };
  },
};

for (const [kind, open] of Object.entries(TRANSPORTS)) {
  describe(`a client over ${kind}`, () => {
    async function start(t) {
      const received = [];
      const client = await open(t, (text) => received.push(JSON.parse(text)));
      const send = (value) =>
        client.write(Buffer.from(typeof value === "string" ? value : JSON.stringify(value), "latin1"));
      const next = () => until(() => received.length > 0).then(() => received.shift());
      const exchange = (value) => {
        send(value);
        return next();
      };
      return { ...client, send, next, exchange, received };
    }

    test("gets each reply under its id as sent", async (t) => {
      const { send, next, channel } = await start(t);
      for (const id of [0, 1, "1"]) send(request(id, "echo", { id }));
      for (const id of [0, 1, "1"]) assert.deepEqual(await next(), { jsonrpc: "2.0", id, result: { id } });
      assert.equal(channel.kind, kind);
    });

    test("is told what is wrong with its input, and goes on", async (t) => {
      const { exchange, seen } = await start(t);
      const text = "x".repeat(200_000);
      for (const [input, id, code, cause] of [
        ['{"jsonrpc":"2.0","id":1,"method":', null, -32700, /Invalid JSON/],
        [request(2, "echo", { text: "\xff" }), 2, -32700, /UTF-8/],
        [request(3, "echo", [1]), 3, -32600, /"params"/],
        ['{"jsonrpc":"2.0","id":4,"method":"a","method":"b"}', 4, -32600, /repeated/],
        ["[]", null, -32600, /empty/],
        [request("five", "echo", { text }), "five", -32600, /10000 bytes/],
        [{ method: "echo", params: { text }, jsonrpc: "2.0", id: 6 }, 6, -32600, /10000 bytes/],
        [text, null, -32600, /10000 bytes/],
      ]) {
        const response = await exchange(input);
        assert.deepEqual([response.id, response.error.code], [id, code]);
        assert.match(response.error.message, cause);
      }
      assert.deepEqual(seen.requests, []);
      assert.deepEqual((await exchange(request(7))).result, {});
    });

    test("fails our question with an answer that is too large, and no request of its own", async (t) => {
      const { call, next, exchange } = await start(t);
      const question = call("roots/list");
      const { id } = await next();
      assert.equal((await exchange({ jsonrpc: "2.0", id, result: { text: "x".repeat(20_000) } })).id, null);
      assert.match((await question).error.message, /10000 bytes/);
    });

    test("gets one array for a batch, whatever its members", async (t) => {
      const { exchange, send } = await start(t);
      send([{ jsonrpc: "2.0", method: "no-reply" }]);
      const responses = await exchange([
        request(1),
        7,
        { jsonrpc: "2.0", method: "n" },
        request(2),
        request(2),
      ]);
      const outcomes = responses.map(({ id, result }) => `${id} ${result ? "ok" : "error"}`);
      assert.deepEqual(outcomes.sort(), ["1 ok", "2 error", "2 ok", "null error"]);
    });

    test("gets the rest of a batch when it cancels a member", async (t) => {
      const { send, exchange } = await start(t);
      send([request(1, "hang"), request(2)]);
      const responses = await exchange({
        jsonrpc: "2.0",
        method: "notifications/cancelled",
        params: { requestId: 1 },
      });
      assert.deepEqual(responses, [{ jsonrpc: "2.0", id: 2, result: {} }]);
    });

    test("gets a burst of results that are each far over bufferedBytes", async (t) => {
      const { send, next } = await start(t);
      for (const id of [1, 2, 3, 4]) send(request(id, "big", { size: 2 * MIB }));
      for (let n = 0; n < 4; n++) assert.equal((await next()).result.text.length, 2 * MIB);
    });

    test("is disconnected when it stops reading and the backlog grows", async (t) => {
      const { stopReading, peer, seen } = await start(t);
      stopReading();
      for (let n = 0; n < 1000 && peer.open; n++) {
        peer.notify(notification("n", filler(100_000)));
        await nextTurn();
      }
      assert.match(seen.closed[0].message, /reads too slowly/);
    });

    test("gets what was sent before the channel closed", async (t) => {
      const { peer, channel, next } = await start(t);
      peer.notify(notification("last", filler(MIB)));
      await channel.close();
      assert.equal((await next()).method, "last");
    });

    test("closes the channel by leaving", async (t) => {
      const { leave, closed, channel, seen } = await start(t);
      leave();
      await closed();
      await channel.close();
      assert.equal(seen.closed.length, 1);
    });
  });
}

test("the v1 SDK's WebSocket client is served", async (t) => {
  const serverInfo = { name: "bridge", version: "1" };
  const result = Fields.of({ protocolVersion: "2025-11-25", capabilities: {}, serverInfo });
  const { url } = await serveUpgrades(t, async () => ({ result }));
  globalThis.WebSocket ??= WebSocket;
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new WebSocketClientTransport(new URL(url)));
  assert.deepEqual(client.getServerVersion(), serverInfo);
  await client.close();
});

test("an upgrade that is no WebSocket handshake is refused", async (t) => {
  const { url, bridge } = await serveUpgrades(t);
  const refused = assert.rejects(bridge, /handshake failed/);
  const [response] = await once(
    get(url.replace("ws:", "http:"), { headers: { connection: "upgrade", upgrade: "websocket" } }),
    "response",
  );
  assert.equal(response.resume().statusCode, 400);
  await refused;
});
