// How large a message and its parts may be.
import assert from "node:assert/strict";
import { json } from "node:stream/consumers";
import { describe, test } from "node:test";
import { say } from "../../servers/conformance/fixture.ts";
import { serveOnHttp } from "../../servers/puppet/http.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { serveOnSse, serveOnWebSocket } from "../../servers/puppet/streams.ts";
import { clientOf } from "../../support/fleet.ts";
import { park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { TRANSPORTS } from "../../support/legacy-session.ts";
import { textOf } from "../../support/scenes.ts";
import { post } from "../../support/unread.ts";
import { as, capped, KIB, MIB, puppetOn, refused, SLOW, suiteBridge } from "./rig.ts";

describe("the size of a message, by default and with a heap of 256 MB", SLOW, () => {
  const { bridge, session } = suiteBridge(256);

  for (const framing of ["a length", "chunks"]) {
    test(`requestBytes is exact for a modern request with ${framing}`, async () => {
      const send = async (size) => {
        const { outgoing, body, response } = post(
          `${bridge().url}/legacy`,
          { key: "big" },
          { connection: "keep-alive" },
        );
        if (framing === "chunks") outgoing.flushHeaders();
        outgoing.end(body.padEnd(size));
        return { status: (await response).statusCode, ...(await json(await response)) };
      };
      reportOf(await send(8 * MIB));
      const over = await send(8 * MIB + 1);
      assert.equal(over.status, 413);
      refused(over, /8388608 bytes \(limits.requestBytes\)/);
    });
  }

  for (const transport of TRANSPORTS) {
    test(`requestBytes holds on legacy ${transport}, and the session goes on`, async (t) => {
      const client = await session(t, transport, "modern");
      const send = (size) => client.callTool("write", { key: "big", padding: "x".repeat(size) });
      reportOf(await send(8 * MIB - 200));
      refused(await send(8 * MIB), /limits.requestBytes/);
      reportOf(await send(1));
    });
  }

  for (const server of ["legacy", "modern"]) {
    test(`responseBytes fails only the call that a ${server} server answers at too great a length`, async () => {
      const client = clientOf(bridge(), server);
      const under = await client.callTool("write", { key: "big", bytes: 64 * MIB - 400 });
      assert.equal(Buffer.byteLength(under.result.content[0].text), 64 * MIB - 400);
      const over = await client.callTool("write", { key: "big", bytes: 64 * MIB });
      refused(over, /67108864 bytes \(limits.responseBytes\)/);
      assert.equal(reportOf(await client.callTool("write", { key: "next" })).pid, reportOf(under).pid);
    });

    test(`a ${server} server's message may be nested 65,536 deep`, async () => {
      const client = clientOf(bridge(), server);
      const under = await client.callTool("write", { key: "deep", depth: 65_534 });
      assert.ok(under.text.includes("[".repeat(65_534)));
      const signal = AbortSignal.timeout(20_000);
      refused(await client.callTool("write", { key: "deep", depth: 65_535 }, { signal }), /65536 levels/);
    });
  }

  test("a client's message may be nested 512 deep, even one that is parked", async () => {
    const client = clientOf(bridge(), "legacy");
    // The message, its params and its arguments are three.
    const nested = (depth) => JSON.parse("[".repeat(depth - 3) + "]".repeat(depth - 3));
    reportOf(await client.request("tools/call", await park(client, "deep", { nested: nested(512) })));
    refused(await client.callTool("write", { key: "deep", nested: nested(513) }), /more than 512 levels/);
    refused(
      await client.request("tools/call", {}, { body: `{"params":${"[".repeat(8 * MIB - 10)}` }),
      /512 levels/,
    );
  });

  test("a batch may hold 1,000 messages", async (t) => {
    const client = await session(t, "streamable", "modern", { greeting: { protocolVersion: "2025-03-26" } });
    const send = async (length) => {
      const batch = Array.from({ length }, (_, at) => ({ jsonrpc: "2.0", id: `b${at}`, method: "ping" }));
      return json(await client.http("POST", JSON.stringify(batch), { accept: "application/json" }));
    };
    assert.equal((await send(1000)).length, 1000);
    refused(await send(1001), /1000 messages at most/);
  });

  test("a client's capabilities may take 64 KiB, and a caller's name 256 bytes", async () => {
    const list = (options) => clientOf(bridge(), "modern").request("tools/list", {}, options);
    const capabilities = (size) => ({ x: "x".repeat(size - '{"x":""}'.length) });
    assert.ok((await list({ capabilities: capabilities(64 * KIB) })).result);
    refused(await list({ capabilities: capabilities(64 * KIB + 1) }), /larger than 65536 bytes/);
    assert.ok((await list(as("x".repeat(256)))).result);
    refused(await list(as("x".repeat(257))), /1 to 256 bytes/);
  });

  test("a listen may name 10,000 resources", async () => {
    const client = clientOf(bridge(), "legacy");
    const filter = (length) => ({ resourceSubscriptions: Array.from({ length }, (_, at) => `test://${at}`) });
    const listen = await client.listen(filter(10_000));
    assert.equal(listen.acknowledged.params.notifications.resourceSubscriptions.length, 10_000);
    listen.close();
    refused(await client.request("subscriptions/listen", { notifications: filter(10_001) }), /10000 names/);
  });

  test("a listen may name 10,000 tasks", async () => {
    const client = clientOf(bridge(), "legacy", { capabilities: WITH_TASKS });
    const filter = (length) => ({ taskIds: Array.from({ length }, (_, at) => `task-${at}`) });
    const listen = await client.listen(filter(10_000));
    assert.equal(listen.status, 200);
    listen.close();
    const over = await client.request("subscriptions/listen", { notifications: filter(10_001) });
    refused(over, /"taskIds" may hold 10000 names/);
  });

  test("a request's id and method may take 1 KiB, and the params of initialize 64 KiB", async (t) => {
    const list = (size) => clientOf(bridge(), "modern").request("tools/list", {}, { id: "x".repeat(size) });
    const room = KIB - '""tools/list'.length;
    assert.ok((await list(room)).result);
    refused(await list(room + 1), /1024 bytes/);
    const greet = (size) => session(t, "streamable", "modern", { greeting: { padding: "x".repeat(size) } });
    assert.ok((await greet(64 * KIB - 200)).greeting.result);
    refused((await greet(64 * KIB)).greeting, /65536 bytes/);
  });
});

describe("what a server sends, with a heap of 64 MB", { ...SLOW, concurrency: 3 }, () => {
  for (const [over, serve] of Object.entries({
    stdio: serveOnStdio,
    "Streamable HTTP": serveOnHttp,
    "HTTP+SSE": serveOnSse,
    WebSocket: serveOnWebSocket,
  })) {
    test(`responseBytes is exact on ${over}, and a message larger than the heap is not taken in`, async (t) => {
      const { server, bridge } = await puppetOn(t, serve, { limits: { responseBytes: MIB } });
      async function answer(size) {
        const calling = clientOf(bridge, "puppet").callTool("job");
        const { id, write } = await server.next("job");
        const message = (text) => JSON.stringify({ jsonrpc: "2.0", id, result: say(text) });
        write(message("x".repeat(size - message("").length)), true);
        return calling;
      }
      assert.ok(textOf(await answer(MIB)).length > MIB - 100);
      for (const size of [MIB + 1, 80 * MIB])
        refused(await answer(size), /1048576 bytes \(limits.responseBytes\)/);
      assert.match(textOf(await clientOf(bridge, "puppet").callTool("where")), /^legacy/);
    });
  }

  test("a tool may mirror 128 arguments, nested 32 deep, and with more it runs unchecked", async (t) => {
    const mirrored = (header) => ({ type: "string", "x-mcp-header": header });
    const nest = (depth, leaf, wrap) => (depth === 0 ? leaf : wrap(nest(depth - 1, leaf, wrap)));
    const wide = (length) => ({
      name: `wide${length}`,
      schema: { properties: { ...Array.from({ length }, (_, at) => mirrored(`H${at}`)) } },
      args: { 0: "x" },
    });
    const deep = (depth) => ({
      name: `deep${depth}`,
      schema: nest(depth, mirrored("H"), (a) => ({ properties: { a } })),
      args: nest(depth, "x", (a) => ({ a })),
    });
    const [under, over] = [
      [wide(128), deep(32)],
      [wide(129), deep(33)],
    ];
    const tools = [...under, ...over].map(({ name, schema }) => ({
      name,
      inputSchema: { type: "object", ...schema },
    }));
    const on = { "tools/call": (call) => call.say("ran") };
    const client = clientOf((await puppetOn(t, serveOnStdio, {}, { tools, on })).bridge, "puppet");
    for (const { name, args } of under)
      refused(await client.callTool(name, args), /mcp-param-h0? is missing/i);
    for (const { name, args } of over) assert.equal(textOf(await client.callTool(name, args)), "ran");
  });

  test("200 lines of a server's stderr are logged in ten seconds, of 8 KiB each, and the rest counted", async (t) => {
    const bridge = await capped(t, {});
    const complain = async (stderr) =>
      reportOf(await clientOf(bridge, "legacy").callTool("write", { key: "stderr", stderr }));
    await complain([8 * KIB, 8 * KIB + 1, 80 * MIB, ...Array(198).fill(1)]);
    const { lines } = await bridge.waitForLog(({ msg }) => /stderr out of the log/.test(msg));
    assert.equal(lines, 1);
    await complain([2]);
    await bridge.waitForLog(({ msg }) => msg === "!!");
    assert.deepEqual(
      bridge.logs.filter(({ stream }) => stream === "stderr").map(({ msg }) => msg),
      [
        "!".repeat(8 * KIB),
        ...Array(2).fill("(a line of more than 8192 bytes)"),
        ...Array(197).fill("!"),
        "!!",
      ],
    );
  });
});
