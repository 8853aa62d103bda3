import assert from "node:assert/strict";
import { createServer } from "node:http";
import { describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { WebSocketServer } from "ws";
import { encode } from "../../src/protocol/json/bytes.ts";
import { Fields } from "../../src/protocol/json/fields.ts";
import { notification } from "../../src/protocol/message.ts";
import { until } from "../support/polling.ts";
import { command, connect, listen, MIB, openEvents, remote, serveHttp } from "./rig.ts";
import { scriptedServer } from "./scripted-server.mjs";

const TRANSPORTS = {
  stdio: () => command(fileURLToPath(new URL("scripted-server.mjs", import.meta.url))),

  async http(t) {
    const receive = scriptedServer(() => server.closeAllConnections());
    const { url, server } = await serveHttp(t, ({ method, message, text }, response) => {
      if (method !== "POST") return response.writeHead(405).end();
      if (message.method && message.id) openEvents(response);
      else response.writeHead(202).end();
      receive(text, (data) => response.write(`data: ${data}\n\n`));
    });
    return remote(url);
  },

  async sse(t) {
    let stream = null;
    const receive = scriptedServer(() => stream.end());
    const { url } = await serveHttp(t, ({ method, url, text }, response) => {
      if (method === "GET") {
        stream = openEvents(response);
        stream.write("event: endpoint\ndata: /messages?session=1\n\n");
      } else if (url === "/messages?session=1") {
        response.writeHead(202).end("Accepted");
        receive(text, (data) => stream.write(`event: message\r\ndata: ${data}\r\n\r\n`));
      } else response.writeHead(405).end();
    });
    return remote(url);
  },

  async websocket(t) {
    const server = createServer();
    new WebSocketServer({ server }).on("connection", (socket) => {
      const receive = scriptedServer(() => socket.terminate());
      socket.on("message", (data) => receive(String(data), (text) => socket.send(text)));
    });
    return remote(`ws://${await listen(t, server)}`);
  },
};

for (const [kind, targetOf] of Object.entries(TRANSPORTS)) {
  describe(`a server over ${kind}`, () => {
    async function open(t, options = {}) {
      const client = await connect(t, await targetOf(t), options);
      assert.ok((await client.handshake()).result);
      return client;
    }

    test("names its transport, and carries bytes untouched", async (t) => {
      const { channel, peer } = await open(t);
      const json = encode('{"z":9007199254740993,"a":1.10,"text":"é\u2028😀\\u00e9\\n"}');
      assert.equal((await peer.request("echo", Fields.parse(json))).result.json, json);
      assert.equal(channel.kind, kind);
    });

    test("gives each of many concurrent requests its own reply", async (t) => {
      const { call } = await open(t);
      const sent = Array.from({ length: 100 }, (_, n) => ({ n }));
      const replies = await Promise.all(sent.map((params) => call("echo", params)));
      assert.deepEqual(
        replies.map(({ result }) => result),
        sent,
      );
    });

    test("passes an error on as it was sent", async (t) => {
      const error = { code: -32042, message: "No", data: { why: [1] } };
      assert.deepEqual(await (await open(t)).call("error", error), { error });
    });

    test("delivers progress in order, before the reply", async (t) => {
      const steps = [];
      const notify = ({ params }) => steps.push([params.value("progressToken"), params.number("progress")]);
      await (await open(t)).call("progress", { steps: 50, _meta: { progressToken: "t" } }, { notify });
      assert.deepEqual(
        steps,
        Array.from({ length: 50 }, (_, n) => ["t", n + 1]),
      );
    });

    test("answers a question whose id equals that of a request of ours", async (t) => {
      const { call, seen } = await open(t);
      await call("ask");
      await call("ask");
      assert.deepEqual((await call("ask")).result, { result: { roots: [] } });
      assert.deepEqual(seen.requests[0], {
        method: "roots/list",
        related: kind === "http" ? "2" : undefined,
      });
    });

    test("tells the server of notifications and of a cancellation", async (t) => {
      const { call, peer } = await open(t);
      const controller = new AbortController();
      const options = { signal: controller.signal, notify: () => controller.abort() };
      const { error } = await call("hang", { _meta: { progressToken: 1 } }, options);
      assert.equal(error.data.reason, "cancelled");
      peer.notify(notification("notifications/roots/list_changed"));
      const received = async () => (await call("notifications")).result.notifications;
      await until(async () => (await received()).length === 3);
      assert.deepEqual(
        (await received()).find(({ params }) => params),
        {
          method: "notifications/cancelled",
          params: { requestId: 2 },
        },
      );
    });

    test("carries 12 MiB each way", async (t) => {
      const text = "é€".repeat((12 * MIB) / 5);
      assert.ok((await (await open(t)).call("echo", { text })).result.text === text);
    });

    test("fails only the call whose response is over the limit", async (t) => {
      const { call } = await open(t, { limits: { responseBytes: 100_000 } });
      for (const size of [100_001, MIB]) {
        const replies = await Promise.all([
          call("idFirst", { size }),
          call("idLast", { size }),
          call("idLast", { size: 99_000 }),
        ]);
        const outcomes = replies.map(({ result, error }) => result?.text.length ?? error.data.reason);
        assert.deepEqual(outcomes, ["response_too_large", "response_too_large", 99_000]);
      }
    });

    test("leaves nobody waiting on a question that is over the limit", async (t) => {
      const { call } = await open(t, { limits: { responseBytes: 100_000 } });
      const { result, error } = await call("ask", { size: MIB });
      assert.equal((result?.error ?? error).data.reason, "response_too_large");
    });

    test("skips noise, and logs little of it and none of its text", async (t) => {
      const { call, counts, logs } = await open(t);
      const noise = [
        "Welcome, hunter2",
        "42",
        '{"jsonrpc":"2.0","id":',
        "[]",
        '{"id":$ID,"error":"hunter2"}',
      ];
      const lines = [...noise, ...noise, '{"jsonrpc":"2.0","id":$ID,"result":{"ok":true}}'];
      assert.deepEqual(await call("raw", { lines }), { result: { ok: true } });
      assert.equal(counts.noise, 10);
      assert.equal(logs.length, 5);
      assert.doesNotMatch(JSON.stringify(logs), /hunter2/);
    });

    test("fails only the call whose response is broken", async (t) => {
      const { call } = await open(t);
      for (const line of [
        '{"jsonrpc":"2.0","id":$ID,"result":{"n":NaN}}',
        '{"result":{"n":NaN},"jsonrpc":"2.0","id":$ID}',
        '{"jsonrpc":"2.0","id":$ID,"result":null}',
      ]) {
        assert.equal((await call("raw", { lines: [line] })).error.data.reason, "upstream_invalid");
      }
      assert.deepEqual(await call("echo", { a: 1 }), { result: { a: 1 } });
    });

    test("takes a batch apart", async (t) => {
      const { call, seen } = await open(t);
      const lines = ['[{"jsonrpc":"2.0","method":"a"},7,{"jsonrpc":"2.0","id":$ID,"result":{}}]'];
      assert.deepEqual(await call("raw", { lines }), { result: {} });
      assert.equal(seen.notifications[0].method, "a");
    });

    test("fails a call for good when the server goes away", async (t) => {
      const { error } = await (await open(t)).call("quit");
      assert.deepEqual([error.data.reason, error.data.retryable], ["upstream_closed", false]);
      assert.match(error.message, /"crm"/);
    });

    test("closes twice over, and is silent afterwards", async (t) => {
      const { channel, call, seen } = await open(t);
      await call("echo", { a: 1 });
      await Promise.all([channel.close(), channel.close()]);
      channel.send(notification("late"));
      await channel.close();
      assert.deepEqual(seen.closed, []);
    });
  });
}
