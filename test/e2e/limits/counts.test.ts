// How many of a thing a session or a call may have, and how many are remembered.

import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { clientOf, scrape } from "../../support/fleet.ts";
import { park, reportOf } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { MODERN } from "../../support/modern-client.ts";
import { ASKABLE, accept, retryOf } from "../../support/questions.ts";
import { openSession } from "../../support/session-client.ts";
import { capped, ledger, MIB, puppetOn, refused, SLOW, suiteBridge } from "./rig.ts";

describe("what a session or a call may have, by default and with a heap of 256 MB", SLOW, () => {
  const { bridge, session } = suiteBridge(256);

  for (const server of ["legacy", "modern"]) {
    test(`a legacy session may have 1,024 subscriptions on a ${server} server, of 4,096 characters`, async (t) => {
      const client = await session(t, "websocket", server);
      const subscribe = (uri) => client.request("resources/subscribe", { uri });
      refused(await subscribe("x".repeat(4097)), /4096 characters/);
      const uris = Array.from({ length: 1024 }, (_, at) => `test://${at}`.padEnd(at ? 0 : 4096, "x"));
      for (const { result } of await Promise.all(uris.map(subscribe))) assert.deepEqual(result, {});
      refused(await subscribe("test://more"), /1024 resources at most/);
    });
  }

  for (const [heldBytes, room] of [
    [2048, 64],
    [256, 16],
  ]) {
    test(`with ${heldBytes} MiB to hold, ${room} MiB of outcomes are kept for a repeated retry, and one that is dropped does not run again`, async (t) => {
      const client = clientOf(await capped(t, { limits: { heldBytes: heldBytes * MIB } }, 256), "legacy");
      const retries = [];
      for (const [key, bytes] of Object.entries({ oldest: 1, large: (room - 1) * MIB, last: MIB })) {
        retries.push(await park(client, `kept-${room}-${key}`, { bytes }));
        reportOf(await client.request("tools/call", retries.at(-1)));
        const repeated = await client.request("tools/call", retries[0]);
        if (key === "last") refused(repeated, /has expired/);
        else reportOf(repeated);
      }
      assert.equal(ledger.entries("began", `kept-${room}-oldest`).length, 1);
    });
  }

  test("the last 1,000 events are kept for a legacy client that resumes", async (t) => {
    const client = await session(t, "streamable", "legacy");
    const params = {
      name: "write",
      arguments: { key: "events", progress: 1100 },
      _meta: { progressToken: 1 },
    };
    const body = JSON.stringify({ jsonrpc: "2.0", id: "events", method: "tools/call", params });
    const ids = async (response) => (await text(await response)).match(/(?<=^id: ).+/gm);
    const sent = await ids(client.http("POST", body));
    assert.deepEqual(
      await ids(client.http("GET", undefined, { "last-event-id": sent[0] })),
      sent.slice(-1000),
    );
  });

  test("a modern server may put a legacy client's call off 16 times", async (t) => {
    const client = await session(t, "websocket", "modern");
    const [under, over] = await Promise.all(
      [16, 17].map((silences) => client.callTool("write", { key: "silent", silences })),
    );
    reportOf(under);
    refused(over, /after 16 rounds/);
  });

  test("a legacy client is put 64 rounds of questions, and 256 at once", async (t) => {
    const client = await session(t, "websocket", "modern");
    const ask = (questions, together) => client.callTool("ask", { key: "many", questions, together });
    assert.equal(reportOf(await ask(64, 1)).answers.length, 64);
    refused(await ask(65, 1), /after 64 rounds/);
    assert.equal(reportOf(await ask(256, 256)).answers.length, 256);
    refused(await ask(257, 257), /more than 256 questions/);
  });

  test("a legacy server may have 256 questions open on a call", async () => {
    const client = clientOf(bridge(), "legacy");
    async function ask(together) {
      const params = { name: "ask", arguments: { key: "many", questions: 1, together } };
      let { result } = await client.request("tools/call", params);
      while (result.requestState)
        ({ result } = await client.request("tools/call", retryOf(params, { result })));
      return result;
    }
    assert.equal((await ask(256)).structuredContent.answers.length, 256);
    assert.equal((await ask(257)).isError, true);
    assert.equal((await scrape(bridge()))("questions_total", "refused"), 1);
  });
});

describe("what is kept for later, with a heap of 64 MB", { ...SLOW, concurrency: 3 }, () => {
  test("a direct pipe may have 1,000 questions open, and an answer makes room", async (t) => {
    const { server, bridge } = await puppetOn(t, serveOnStdio);
    const old = await openSession(bridge.url);
    const stream = await old.open("tools/call", { name: "job" });
    const call = await server.next("job");
    const [first] = Array.from({ length: 1000 }, (_, at) => call.elicit(`Number ${at + 1}`));
    refused(await call.elicit("Too many").answer, /1000 questions open/);
    await old.send({ id: (await stream.next("elicitation/create")).id, result: accept("first") });
    assert.deepEqual((await first.answer).result, accept("first"));
    call.elicit("One more");
    await stream.events.first(({ params }) => params?.message === "One more");
    assert.equal(stream.events.entries.filter(({ method }) => method === "elicitation/create").length, 1001);
  });

  test("the outcomes of 10,000 retries are kept, and not those of 11,000", async (t) => {
    const bridge = await capped(t, { limits: { heldBytes: 1024 * MIB } });
    // A WebSocket takes modern requests too, and this many of them far sooner.
    const socket = await legacySession("websocket", `${bridge.url}/legacy`);
    t.after(() => socket.close());
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": MODERN,
      "io.modelcontextprotocol/clientCapabilities": ASKABLE,
    };
    const params = { name: "ask", arguments: { key: "rounds", questions: 12_000 }, _meta };
    const oldest = retryOf(params, await socket.request("tools/call", params));
    const outcome = await socket.request("tools/call", oldest);
    let latest = outcome;
    async function retry(times) {
      for (let at = 0; at < times; at++) latest = await socket.request("tools/call", retryOf(params, latest));
    }
    await retry(9999);
    assert.deepEqual((await socket.request("tools/call", oldest)).result, outcome.result);
    await retry(1000);
    refused(await socket.request("tools/call", oldest), /has expired/);
  });
});
