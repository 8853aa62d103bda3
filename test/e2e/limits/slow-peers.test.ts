import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { pipeline } from "node:stream";
import { json } from "node:stream/consumers";
import { after, before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startBridge } from "../../support/bridge.ts";
import { type Fleet, startFleet, stopNow } from "../../support/fleet.ts";
import { reportOf } from "../../support/ledger.ts";
import { legacySession, TRANSPORTS } from "../../support/legacy-session.ts";
import { eventually } from "../../support/polling.ts";
import { greeting, sendHttp } from "../../support/session-client.ts";
import { post, socketTo, unread } from "../../support/unread.ts";
import { as, auth, heap, KIB, ledger, legacy, MIB, modern, overloaded, refused, SLOW } from "./rig.ts";

describe("peers that do not keep up, with a heap of 64 MB", SLOW, () => {
  /** Four times the heap, and it never ends by itself. */
  const FLOOD = { progress: 8000, progressBytes: 32 * KIB, held: true };
  let fleet: Fleet;
  before(async () => {
    const limits = { bufferedBytes: 256 * KIB, heldBytes: 64 * MIB };
    fleet = await startFleet(2, { config: { auth, limits, mcpServers: { legacy, modern } }, env: heap(64) });
    for (const server of ["legacy", "modern"])
      await fleet.clients(server)[0].callTool("write", { key: "claim" });
  });
  after(() => fleet.stop());

  for (const [where, at] of Object.entries({ "its own replica": 0, "another replica": 1 })) {
    test(`a modern reader that stops on ${where} is cut off, and its call cancelled`, async () => {
      const key = `stopped-${at}`;
      const response = await unread(fleet.urls("modern")[at], { key, ...FLOOD });
      reportOf(await fleet.clients("modern")[at].callTool("write", { key: "beside" }));
      await ledger.saw("cancelled", key);
      await assert.rejects(response.toArray(), { code: "ECONNRESET" });
      await fleet.bridges[at].waitForLog(({ cause }) => /cut off.*reads too slowly/.test(cause));
    });

    test(`a slow reader on ${where} gets a result far larger than bufferedBytes`, async () => {
      const chunks = [];
      for await (const chunk of await unread(fleet.urls("modern")[at], {
        key: "slow",
        bytes: 8 * MIB,
        progress: 1,
      })) {
        if (chunks.push(chunk) % 10 === 0) await sleep(20);
      }
      assert.ok(Buffer.concat(chunks).includes("é".repeat(4 * MIB)));
    });

    test(`a legacy reader that stops on ${where} is cut off, and its session goes on`, async () => {
      const key = `deaf-${at}`;
      const session = await legacySession("streamable", fleet.urls("legacy")[0]);
      const params = {
        name: "write",
        arguments: { key, ...FLOOD, progress: 3000, held: false },
        _meta: { progressToken: 1 },
      };
      const body = JSON.stringify({ jsonrpc: "2.0", id: key, method: "tools/call", params });
      const response = await session.http("POST", body, {}, fleet.urls("legacy")[at]);
      await ledger.saw("effect", key);
      await assert.rejects(response.toArray(), { code: "ECONNRESET" });
      reportOf(await session.callTool("write", { key: "next" }));
      await session.close();
    });
  }

  test("an HTTP+SSE reader that stops is cut off, and its call cancelled", async () => {
    const key = "unheard";
    const url = fleet.urls("modern")[0].replace("/mcp", "/sse");
    const stream = await sendHttp(url, {});
    await once(stream, "readable");
    const [query] = /\?sessionId=.+/.exec(stream.read());
    const send = async (message) => {
      const body = JSON.stringify({ jsonrpc: "2.0", ...message });
      return (await sendHttp(url + query, { method: "POST" }, body)).resume().statusCode;
    };
    await send({ id: 1, method: "initialize", params: greeting() });
    const params = { name: "write", arguments: { key, ...FLOOD }, _meta: { progressToken: 1 } };
    assert.equal(await send({ id: 2, method: "tools/call", params }), 202);
    reportOf(await fleet.clients("modern")[0].callTool("write", { key: "beside" }));
    await ledger.saw("cancelled", key);
    await assert.rejects(stream.toArray(), { code: "ECONNRESET" });
    assert.equal(await send({ id: 3, method: "ping" }), 404);
  });

  test("a WebSocket that stops reading is closed, and its call cancelled", async () => {
    const session = await legacySession("websocket", fleet.urls("modern")[0]);
    session.socket.pause();
    const params = { name: "write", arguments: { key: "paused", ...FLOOD }, _meta: { progressToken: 1 } };
    const call = session.request("tools/call", params);
    await ledger.saw("cancelled", "paused");
    session.socket.resume();
    assert.deepEqual(await call, { cut: true });
  });

  test("results that a caller leaves unread count against that caller alone", async () => {
    const responses = [];
    do
      responses.push(
        await unread(fleet.urls("modern")[0], { key: "hoard", bytes: 12 * MIB }, as("hoarder").headers),
      );
    while (responses.at(-1).statusCode === 200 && responses.length < 10);
    overloaded(await json(responses.at(-1)), "heldBytesPerCaller");
    reportOf(await fleet.clients("modern")[0].callTool("write", { key: "beside" }));
    for (const response of responses) response.destroy();
    const client = fleet.clients("modern", as("hoarder"))[0];
    await eventually(async () => reportOf(await client.callTool("write", { key: "forgiven" })));
  });

  test("bodies that never end count against their caller alone", async () => {
    const posts = Array.from({ length: 5 }, () => post(fleet.urls("modern")[0], {}, as("dawdler").headers));
    for (const { outgoing } of posts) outgoing.write(" ".repeat(7 * MIB));
    overloaded(await json(await Promise.race(posts.map(({ response }) => response))), "heldBytesPerCaller");
    reportOf(await fleet.clients("modern")[0].callTool("write", { key: "beside" }));
    for (const { outgoing } of posts) outgoing.destroy();
  });

  test("requests to a server that has stopped reading are refused, unrun", async () => {
    const [client] = fleet.clients("legacy", as("frozen"));
    const { pid } = reportOf(await client.callTool("write", { key: "first" }));
    const keys = Array.from({ length: 16 }, (_, at) => `queued-${at}`);
    process.kill(pid, "SIGSTOP");
    const calls = keys.map((key) => client.callTool("write", { key, padding: "x".repeat(256 * KIB) }));
    const first = await Promise.race(calls).finally(() => process.kill(pid, "SIGCONT"));
    refused(first, /"legacy" is not reading its requests/);
    for (const [at, { result, error }] of (await Promise.all(calls)).entries()) {
      assert.ok(result || error.data.retryable);
      assert.equal(ledger.entries("began", keys[at]).length, result ? 1 : 0);
    }
  });
});

for (const transport of TRANSPORTS) {
  test(
    `a client on ${transport} that is 50 MiB behind and reads on gets all its results`,
    SLOW,
    async (t) => {
      const bridge = await startBridge({ config: { mcpServers: { modern } } });
      t.after(() => stopNow(bridge));
      const url = await throttled(t, `${bridge.url}/modern`, 100e6 / 8);
      const session = await legacySession(transport, url);
      t.after(() => session.close(true));
      const calls = Array.from({ length: 10 }, () =>
        session.callTool("write", { key: "steady", bytes: 5 * MIB }),
      );
      for (const outcome of await Promise.all(calls)) reportOf(outcome);
      reportOf(await session.callTool("write", { key: "next" }));
    },
  );
}

/** The same URL behind a proxy, each of whose connections passes responses on at this rate. */
async function throttled(t, url: string, bytesPerSecond: number): Promise<string> {
  const proxy = createServer((client) => {
    const bridge = socketTo(url);
    pipeline(client, bridge, () => {});
    async function* pace(chunks) {
      for await (const chunk of chunks) yield sleep((1000 * chunk.length) / bytesPerSecond, chunk);
    }
    pipeline(bridge, pace, client, () => {});
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  t.after(() => proxy.close());
  return url.replace(/:\d+/, `:${proxy.address().port}`);
}
