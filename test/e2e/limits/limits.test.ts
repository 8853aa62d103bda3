import assert from "node:assert/strict";
import { once } from "node:events";
import { json, text } from "node:stream/consumers";
import { after, before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { say } from "../../servers/conformance/fixture.ts";
import { serveOnHttp } from "../../servers/puppet/http.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { serveOnSse, serveOnWebSocket } from "../../servers/puppet/streams.ts";
import { type Bridge, startBridge } from "../../support/bridge.ts";
import { clientOf, type Fleet, gaugeReaches, scrape, startFleet, stopNow } from "../../support/fleet.ts";
import { createLedger, park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession, TRANSPORTS } from "../../support/legacy-session.ts";
import { MODERN, MODERN_META, modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { ASKABLE, accept, retryOf } from "../../support/questions.ts";
import { textOf } from "../../support/scenes.ts";
import { greeting, openSession, sendHttp } from "../../support/session-client.ts";
import { post, unread } from "../../support/unread.ts";

const KIB = 1024;
const MIB = 1024 * KIB;
const SLOW = { timeout: 240_000 };
const auth = { callerHeader: "x-person", anonymous: true };
const as = (person) => ({ headers: { "x-person": person } });
const heap = (megabytes) => ({ NODE_OPTIONS: `--max-old-space-size=${megabytes}` });

const ledger = createLedger();
after(ledger.remove);
const legacy = ledger.server("legacy", { asks: ["ask"] });
const modern = ledger.server("modern");

async function capped(t, config) {
  const bridge = await startBridge({
    config: { auth, mcpServers: { legacy, modern }, ...config },
    env: heap(64),
  });
  t.after(() => stopNow(bridge));
  return bridge;
}

function refused({ error }, pattern) {
  assert.match(error?.message ?? "It was not refused", pattern);
}

function overloaded(outcome, limit) {
  refused(outcome, new RegExp(`limit ${limit} \\(`));
  // A call finds no room to park only once it has begun, so it must not be sent again.
  const begun = limit.startsWith("parked");
  assert.deepEqual(outcome.error.data, { reason: begun ? "no_room" : "overloaded", retryable: !begun });
}

describe("the default limits, with a heap of 256 MB", SLOW, () => {
  let bridge: Bridge;
  before(async () => {
    bridge = await startBridge({ config: { auth, mcpServers: { legacy, modern } }, env: heap(256) });
  });
  after(() => stopNow(bridge));
  const session = async (t, transport, server, options?) => {
    const opened = await legacySession(transport, `${bridge.url}/${server}`, options);
    t.after(() => opened.close());
    return opened;
  };

  for (const framing of ["a length", "chunks"]) {
    test(`requestBytes is exact for a modern request with ${framing}`, async () => {
      const send = async (size) => {
        const { outgoing, body, response } = post(
          `${bridge.url}/legacy`,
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
      const client = clientOf(bridge, server);
      const under = await client.callTool("write", { key: "big", bytes: 64 * MIB - 400 });
      assert.equal(Buffer.byteLength(under.result.content[0].text), 64 * MIB - 400);
      const over = await client.callTool("write", { key: "big", bytes: 64 * MIB });
      refused(over, /67108864 bytes \(limits.responseBytes\)/);
      assert.equal(reportOf(await client.callTool("write", { key: "next" })).pid, reportOf(under).pid);
    });

    test(`a ${server} server's message may be nested 65,536 deep`, async () => {
      const client = clientOf(bridge, server);
      const under = await client.callTool("write", { key: "deep", depth: 65_534 });
      assert.ok(under.text.includes("[".repeat(65_534)));
      const signal = AbortSignal.timeout(20_000);
      refused(await client.callTool("write", { key: "deep", depth: 65_535 }, { signal }), /65536 levels/);
    });
  }

  test("a client's message may be nested 512 deep, even one that is parked", async () => {
    const client = clientOf(bridge, "legacy");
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
    const list = (options) => clientOf(bridge, "modern").request("tools/list", {}, options);
    const capabilities = (size) => ({ x: "x".repeat(size - '{"x":""}'.length) });
    assert.ok((await list({ capabilities: capabilities(64 * KIB) })).result);
    refused(await list({ capabilities: capabilities(64 * KIB + 1) }), /larger than 65536 bytes/);
    assert.ok((await list(as("x".repeat(256)))).result);
    refused(await list(as("x".repeat(257))), /1 to 256 bytes/);
  });

  test("a listen may name 10,000 resources", async () => {
    const client = clientOf(bridge, "legacy");
    const filter = (length) => ({ resourceSubscriptions: Array.from({ length }, (_, at) => `test://${at}`) });
    const listen = await client.listen(filter(10_000));
    assert.equal(listen.acknowledged.params.notifications.resourceSubscriptions.length, 10_000);
    listen.close();
    refused(await client.request("subscriptions/listen", { notifications: filter(10_001) }), /10000 names/);
  });

  test("a listen may name 10,000 tasks", async () => {
    const client = clientOf(bridge, "legacy", { capabilities: WITH_TASKS });
    const filter = (length) => ({ taskIds: Array.from({ length }, (_, at) => `task-${at}`) });
    const listen = await client.listen(filter(10_000));
    assert.equal(listen.status, 200);
    listen.close();
    const over = await client.request("subscriptions/listen", { notifications: filter(10_001) });
    refused(over, /"taskIds" may hold 10000 names/);
  });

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

  test("a request's id and method may take 1 KiB, and the params of initialize 64 KiB", async (t) => {
    const list = (size) => clientOf(bridge, "modern").request("tools/list", {}, { id: "x".repeat(size) });
    const room = KIB - '""tools/list'.length;
    assert.ok((await list(room)).result);
    refused(await list(room + 1), /1024 bytes/);
    const greet = (size) => session(t, "streamable", "modern", { greeting: { padding: "x".repeat(size) } });
    assert.ok((await greet(64 * KIB - 200)).greeting.result);
    refused((await greet(64 * KIB)).greeting, /65536 bytes/);
  });

  test("outcomes are kept for a repeated retry up to 64 MiB, and one that is dropped does not run again", async () => {
    const client = clientOf(bridge, "legacy");
    const retries = [];
    for (const [key, bytes] of Object.entries({ oldest: 1, large: 63 * MIB, last: MIB })) {
      retries.push(await park(client, `kept-${key}`, { bytes }));
      reportOf(await client.request("tools/call", retries.at(-1)));
      const repeated = await client.request("tools/call", retries[0]);
      if (key === "last") refused(repeated, /has expired/);
      else reportOf(repeated);
    }
    assert.equal(ledger.entries("began", "kept-oldest").length, 1);
  });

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
    const client = clientOf(bridge, "legacy");
    async function ask(together) {
      const params = { name: "ask", arguments: { key: "many", questions: 1, together } };
      let { result } = await client.request("tools/call", params);
      while (result.requestState)
        ({ result } = await client.request("tools/call", retryOf(params, { result })));
      return result;
    }
    assert.equal((await ask(256)).structuredContent.answers.length, 256);
    assert.equal((await ask(257)).isError, true);
    assert.equal((await scrape(bridge))("questions_total", "refused"), 1);
  });
});

describe("more limits, with a heap of 64 MB", { ...SLOW, concurrency: 3 }, () => {
  async function puppetOn(t, serve, config = {}, script = {}) {
    const server = new Puppet(script);
    const { settings, stop } = await serve(server);
    const bridge = await capped(t, { ...config, mcpServers: { puppet: settings } });
    t.after(stop);
    return { server, bridge };
  }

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
    const bridge = await capped(t, {});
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

  test("a collected task is kept until half of heldBytes is in use, and one that is not collected beyond", async (t) => {
    const bridge = await capped(t, {
      limits: { heldBytes: 8 * MIB, heldBytesPerCaller: 8 * MIB },
      mcpServers: { tasks: { ...legacy, taskAfterMs: 1 } },
    });
    const client = clientOf(bridge, "tasks", { capabilities: WITH_TASKS });
    const get = (taskId) => client.request("tasks/get", { taskId });
    async function finish(key, bytes) {
      const { taskId } = (await client.callTool("write", { key, bytes, held: true })).result;
      ledger.release(key);
      await ledger.saw("effect", key);
      // The server's reply to this is behind the task's result.
      await client.request("acme/unknown");
      return taskId;
    }
    const awaited = await finish("awaited", MIB);
    const collected = await finish("collected", MIB);
    assert.equal((await get(collected)).result.status, "completed");
    await finish("under-half", 2 * MIB - 64 * KIB);
    assert.equal((await get(collected)).result.status, "completed");
    await finish("over-half", 64 * KIB);
    refused(await get(collected), /has expired/);
    assert.equal((await get(awaited)).result.status, "completed");
  });
});

describe("a limit of 4, of which a caller has half", { ...SLOW, concurrency: 3 }, () => {
  let taken = 0;

  async function hold(client, more = {}) {
    const key = `held-${++taken}`;
    const call = client.callTool("write", { key, held: true, ...more });
    let ended = false;
    call.finally(() => (ended = true)).catch(() => {});
    await eventually(() => assert.ok(ended || ledger.entries("began", key).length > 0, key));
    return ended ? call : { free: () => Promise.resolve(ledger.release(key)).then(() => call) };
  }

  /** Each takes one place, and gives either the way to `free` it or the refusal. */
  const takers = {
    calls: (bridge, caller) => hold(clientOf(bridge, "legacy", caller)),
    heldBytes: (bridge, caller) =>
      hold(clientOf(bridge, "legacy", caller), { padding: "x".repeat(MIB - KIB) }),
    sessions: (bridge, caller) =>
      hold(
        clientOf(bridge, "legacy", { ...caller, capabilities: { experimental: { [`kind${taken}`]: {} } } }),
      ),
    async parked(bridge, caller) {
      const client = clientOf(bridge, "legacy", caller);
      const params = { name: "ask", arguments: { key: "parked", questions: 1 } };
      const outcome = await client.request("tools/call", params);
      return outcome.error ? outcome : { free: () => client.request("tools/call", retryOf(params, outcome)) };
    },
    async tasks(bridge, caller) {
      const session = await legacySession("streamable", `${bridge.url}/modern`, caller);
      const outcome = await session.request("tools/call", {
        name: "write",
        arguments: { key: "task" },
        task: {},
      });
      return outcome.error ? outcome : { free: session.close };
    },
    async listeners(bridge, caller) {
      const notifications = { resourceSubscriptions: ["test://a"] };
      const listen = await clientOf(bridge, "legacy", caller).open("subscriptions/listen", { notifications });
      return listen.status === 200 ? { free: listen.close } : listen.done;
    },
    async clientSessions(bridge, caller) {
      const session = await legacySession(TRANSPORTS[++taken % 3], `${bridge.url}/modern`, caller);
      if (!session.greeting.result) return session.greeting;
      await session.listen();
      return { free: session.close };
    },
  };

  for (const [limit, take] of Object.entries(takers)) {
    test(`${limit} refuses by name, and one caller cannot use it up`, async (t) => {
      const bridge = await capped(t, {
        limits: { [limit]: limit === "heldBytes" ? 4 * MIB : 4 },
        timeouts: { queueMs: 200 },
      });
      const places = [];
      for (const person of ["ann", "bob"]) {
        places.push(await take(bridge, as(person)), await take(bridge, as(person)));
        for (const { error } of places) assert.equal(error, undefined);
        if (person === "ann") overloaded(await take(bridge, as(person)), `${limit}PerCaller`);
      }
      const outcome = await take(bridge, as("cy"));
      overloaded(outcome, limit);
      assert.equal(outcome.status, limit === "parked" ? 200 : 503);
      await places[0].free();
      await eventually(async () => assert.equal((await take(bridge, as("ann"))).error, undefined));
    });
  }

  test("one caller's questions from a modern server do not push out another's", async (t) => {
    const bridge = await capped(t, { limits: { parked: 4 } });
    const [ann, bob] = ["ann", "bob"].map((person) => clientOf(bridge, "modern", as(person)));
    const retry = await park(bob, "patient");
    for (let at = 0; at < 10; at++) await ann.callTool("ask", { key: "greedy", questions: 1 });
    assert.deepEqual(reportOf(await bob.request("tools/call", retry)).answers, ["patient 1!"]);
  });

  test("a call that has no room to become a task stays a plain call", async (t) => {
    const bridge = await capped(t, {
      limits: { tasks: 1 },
      mcpServers: { tasks: { ...legacy, taskAfterMs: 1 } },
    });
    const client = clientOf(bridge, "tasks", { capabilities: WITH_TASKS });
    assert.equal((await client.callTool("write", { key: "only", held: true })).result.resultType, "task");
    assert.equal(reportOf(await client.callTool("write", { key: "second", ms: 100 })).key, "second");
  });
});

describe("the timeouts", { ...SLOW, concurrency: 3 }, () => {
  test("startMs and callMs fail a call by name", async (t) => {
    const mute = { command: process.execPath, args: ["-e", "process.stdin.resume()"] };
    const starting = await capped(t, { timeouts: { startMs: 200 }, mcpServers: { mute } });
    refused(await clientOf(starting, "mute").request("tools/list"), /200 ms \(timeouts.startMs\)/);
    const bridge = await capped(t, { timeouts: { callMs: 1000 } });
    for (const server of ["legacy", "modern"]) {
      const client = clientOf(bridge, server);
      await eventually(async () => reportOf(await client.callTool("write", { key: "quick" })));
      refused(await client.callTool("write", { key: `late-${server}`, held: true }), /timeouts.callMs/);
      await ledger.saw("cancelled", `late-${server}`);
    }
  });

  test("parkMs, taskMs and idleMs give back what nobody comes for", async (t) => {
    const timeouts = { parkMs: 300, taskMs: 300, idleMs: 300 };
    const bridge = await capped(t, { timeouts, mcpServers: { legacy: { ...legacy, taskAfterMs: 1 } } });
    await (await legacySession("streamable", `${bridge.url}/legacy`)).close(true);
    await gaugeReaches(bridge, "client_sessions", 0);
    const retry = await park(clientOf(bridge, "legacy", as("ann")), "forgotten");
    const bob = clientOf(bridge, "legacy", { ...as("bob"), capabilities: WITH_TASKS });
    const { taskId } = (await bob.callTool("write", { key: "forgotten", held: true })).result;
    for (const gauge of ["parked_calls", "tasks"]) await gaugeReaches(bridge, gauge, 0);
    await gaugeReaches(bridge, "sessions", 1);
    refused(await clientOf(bridge, "legacy", as("ann")).request("tools/call", retry), /has expired/);
    refused(await bob.request("tasks/get", { taskId }), /has expired/);
  });
});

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

describe("what a client leaves in its sessions, with a heap of 64 MB", { ...SLOW, concurrency: 3 }, () => {
  const padding = "x".repeat(512 * KIB);
  const _meta = { padding };
  const info = (more) => ({ clientInfo: { name: "client", version: "1", ...more } });
  const again = (make) => async (url) => {
    const session = await legacySession("streamable", url);
    return (at) => make(session, at);
  };
  const sessions = (greeting) => (url) => async () =>
    (await legacySession("streamable", url, { greeting })).greeting;

  for (const [what, server, prepare] of [
    [
      "long subscriptions",
      "legacy",
      again((session, at) => session.request("resources/subscribe", { uri: at + padding })),
    ],
    [
      "padded subscriptions",
      "legacy",
      again((session, at) => session.request("resources/subscribe", { uri: `test://resource/${at}`, _meta })),
    ],
    [
      "padded subscriptions",
      "modern",
      again((session, at) => session.request("resources/subscribe", { uri: `test://resource/${at}`, _meta })),
    ],
    ["long client names", "modern", sessions(info({ description: padding }))],
    ["padded handshakes", "modern", sessions({ ...info(), _meta })],
    ["large capabilities", "modern", sessions({ capabilities: { experimental: { padding: { padding } } } })],
    [
      "padded listens",
      "modern",
      (url) => async (at) => {
        const _meta = MODERN_META;
        const params = { notifications: { resourceSubscriptions: [`test://resource/${at}`] }, _meta };
        const body =
          JSON.stringify({ jsonrpc: "2.0", id: at, method: "subscriptions/listen", params }) +
          " ".repeat(512 * KIB);
        const listen = await modernClient(url).open("subscriptions/listen", {}, { body });
        return listen.status === 200 ? { result: listen } : listen.done;
      },
    ],
    [
      "padded parked calls",
      "legacy",
      (url) => () =>
        modernClient(url, {
          capabilities: ASKABLE,
          meta: { "io.modelcontextprotocol/clientInfo": info(_meta).clientInfo },
        }).callTool("ask", { key: "padded", questions: 1 }),
    ],
  ]) {
    test(`${what} toward a ${server} server are refused or let go of`, async (t) => {
      const bridge = await capped(t, { limits: { heldBytes: 16 * MIB } });
      const send = await prepare(`${bridge.url}/${server}`);
      for (let at = 0; at < 200; at++) {
        const { result, error } = await send(at);
        assert.ok(result ?? error, `The bridge died at number ${at}`);
        if (error) break;
      }
      reportOf(await clientOf(bridge, server, as("bystander")).callTool("write", { key: "beside" }));
    });
  }

  test("handshakes count under heldBytes until their sessions end", async (t) => {
    const bridge = await capped(t, { limits: { heldBytes: 400 * KIB } });
    const open = () =>
      legacySession("streamable", `${bridge.url}/modern`, {
        greeting: info({ description: "x".repeat(50 * KIB) }),
      });
    const sessions = [await open()];
    while (sessions.at(-1).greeting.result && sessions.length < 6) sessions.push(await open());
    overloaded(sessions.at(-1).greeting, "heldBytesPerCaller");
    await Promise.all(sessions.map((session) => session.close()));
    assert.ok((await open()).greeting.result);
  });
});
