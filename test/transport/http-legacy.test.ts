import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { callAgent, streamAgent } from "../../src/transport/http-client/agent.ts";
import { until } from "../support/polling.ts";
import { connect, event, openEvents, remote, sendJson, serveHttp, serveSession } from "./rig.ts";

const ok = ({ message }, response) => sendJson(response, { id: message.id, result: {} });
const trace = (requests) => requests.map(({ method, message }) => message.method ?? method);
const gets = (requests) => requests.filter(({ method }) => method === "GET");

async function session(t, handle, get, options) {
  const server = await serveSession(t, handle, get);
  const client = await connect(t, remote(server.url), options);
  await client.handshake();
  return { ...server, ...client };
}

test("the GET stream is open before the first call, and closing sends DELETE", async (t) => {
  let stream = null;
  const get = (_request, response) => setTimeout(() => (stream = openEvents(response)), 50);
  const handle = (request, response) => {
    stream.write(event({ id: "q", method: "roots/list" }));
    ok(request, response);
  };
  const credentials = { authorization: () => "Bearer t" };
  const { call, channel, requests, seen } = await session(t, handle, get, { credentials });
  await call("ping");
  await until(() => requests.length === 5);
  await channel.close();
  assert.deepEqual(trace(requests), [
    "initialize",
    "notifications/initialized",
    "GET",
    "ping",
    "POST",
    "DELETE",
  ]);
  assert.deepEqual(seen.requests, [{ method: "roots/list", related: undefined }]);
  for (const { headers } of requests.slice(1)) {
    const sent = [headers["mcp-session-id"], headers["mcp-protocol-version"], headers.authorization];
    assert.deepEqual(sent, ["s1", "2025-06-18", "Bearer t"]);
  }
  await until(() => stream.closed);
});

test("a session's open stream is not among the connections that calls search for a free one", async (t) => {
  const { call, url, requests } = await session(t, ok, (_request, response) => openEvents(response));
  await call("ping");
  const running = (agent) => agent.stats[new URL(url).origin].running;
  assert.deepEqual([gets(requests).length, running(streamAgent), running(callAgent)], [1, 1, 0]);
});

test("calls go on if the GET stream is refused, has no route or sends no head", async (t) => {
  for (const status of [405, 404, 401, undefined]) {
    const { call, seen } = await session(
      t,
      ok,
      (_request, response) => status && response.writeHead(status).end(),
    );
    assert.deepEqual([await call("ping"), seen.closed], [{ result: {} }, []]);
  }
});

test("the GET stream is reopened from its last event, or afresh if that is forgotten", async (t) => {
  const answers = [
    (response) => openEvents(response).end(`id: e1\n${event({ method: "a" })}`),
    (response) => response.writeHead(503).end(),
    (response) => response.writeHead(400).end("Invalid event ID"),
    (response) => openEvents(response).write(event({ method: "b" })),
  ];
  const { seen, requests } = await session(t, ok, (_request, response) => answers.shift()(response));
  await until(() => seen.notifications.length === 2);
  assert.deepEqual(
    gets(requests).map(({ headers }) => headers["last-event-id"]),
    [undefined, "e1", "e1", undefined],
  );
});

test("a GET stream whose heartbeats stop is replaced, and one that never had any is not", async (t) => {
  const [beating, quiet] = await Promise.all(
    [1, 2].map(() => session(t, ok, (_request, response) => openEvents(response))),
  );
  await until(() => gets(beating.requests).length + gets(quiet.requests).length === 2);
  await Promise.all([beating.call("ping"), quiet.call("ping"), sleep(600)]);
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const stream = gets(beating.requests)[0].response;
  stream.write(": beat\n\n");
  gets(quiet.requests)[0].response.write(event({ method: "a" }));
  await Promise.all([beating.call("ping"), quiet.call("ping")]);
  t.mock.timers.tick(35_000);
  t.mock.timers.tick(1000);
  t.mock.timers.reset();
  await until(() => gets(beating.requests).length === 2 && stream.closed);
  assert.equal(gets(quiet.requests).length, 1);
});

test("a broken stream is resumed after its retry time, and its messages stay related", async (t) => {
  const times = [];
  const handle = (_request, response) => {
    times.push(performance.now());
    openEvents(response).write("id: e1\nretry: 300\ndata:\n\n", () => response.destroy());
  };
  const get = ({ headers }, response) => {
    if (headers["last-event-id"] !== "e1") return response.writeHead(405).end();
    times.push(performance.now());
    openEvents(response).end(event({ method: "log" }) + event({ id: 2, result: { done: true } }));
  };
  const { call, seen } = await session(t, handle, get);
  assert.deepEqual(await call("tools/call"), { result: { done: true } });
  assert.deepEqual(seen.notifications, [{ method: "log", related: "2" }]);
  assert.ok(times.length === 2 && times[1] - times[0] > 250);
});

test("resumption gives up for good, and the call is never sent again", async (t) => {
  const cases = [
    [503, 5, "upstream_closed"],
    [405, 1, "upstream_closed"],
    [404, 1, "session_expired"],
  ];
  const check = async ([status, attempts, reason]) => {
    const { call, requests } = await session(
      t,
      (_request, response) => openEvents(response).end("id: e1\ndata:\n\n"),
      ({ headers }, response) => response.writeHead(headers["last-event-id"] ? status : 405).end(),
    );
    assert.deepEqual((await call("tools/call")).error.data, { reason, retryable: false });
    assert.deepEqual(trace(requests).slice(3, 4 + attempts), ["tools/call", ...Array(attempts).fill("GET")]);
  };
  await Promise.all(cases.map(check));
});

test("a request that is accepted with 202 is answered on the GET stream", async (t) => {
  const { call, requests } = await session(
    t,
    ({ message }, response) =>
      response
        .writeHead(202)
        .end(() => gets(requests)[0].response.write(event({ id: message.id, result: {} }))),
    (_request, response) => openEvents(response),
  );
  assert.deepEqual(await call("ping"), { result: {} });
});

test("a cancellation never overtakes its request, and frees its connection", async (t) => {
  const { call, requests } = await session(
    t,
    (request, response) => request.message.method === "ping" && ok(request, response),
  );
  const cancel = async (method, moment) => {
    const controller = new AbortController();
    void call(method, {}, { signal: controller.signal });
    await moment?.();
    controller.abort();
  };
  await cancel("held");
  await call("ping");
  await cancel("sent", () => until(() => requests.length === 5));
  await until(() => requests[4].response.closed);
  assert.deepEqual(trace(requests).slice(3), ["ping", "sent", "notifications/cancelled"]);
});

test("a request that is cancelled before it is written is never sent", async (t) => {
  let authorization = Promise.resolve("Bearer t");
  const credentials = { authorization: () => authorization };
  const { call, requests } = await session(t, ok, undefined, { credentials });
  await call("ping");
  const controller = new AbortController();
  authorization = new Promise((resolve) => setImmediate(resolve, "Bearer t"));
  void call("tools/call", {}, { signal: controller.signal });
  controller.abort();
  await call("ping");
  assert.deepEqual(trace(requests).slice(3), ["ping", "ping"]);
});

test("an expired session fails each request as retryable, and then closes the channel", async (t) => {
  const error = (message, id) => ({ id, error: { code: -32000, message } });
  for (const refuse of [
    (response) => response.writeHead(404).end(),
    (response) => response.writeHead(400).end("Invalid or missing session ID"),
    (response, id) => sendJson(response, error("Bad Request: No valid session ID provided", id), 400),
    (response) => sendJson(response, error("Bad Request: Server not initialized", null), 400),
  ]) {
    const handle = ({ message: { id } }, response) => setTimeout(refuse, id * 10, response, id);
    const { call, closed, channel, requests } = await session(t, handle);
    for (const { error } of await Promise.all([call("a"), call("b"), call("c")])) {
      assert.deepEqual(error.data, { reason: "session_expired", retryable: true });
    }
    assert.equal((await closed()).reason, "session_expired");
    await channel.close();
    assert.ok(!trace(requests).includes("DELETE"));
  }
});

test("requests that were held when the session expired are retryable too", async (t) => {
  const { url } = await serveHttp(t, (request, response) => {
    if (request.message.method === "initialize") ok(request, response.setHeader("mcp-session-id", "s1"));
    else response.writeHead(404).end();
  });
  const { call, handshake } = await connect(t, remote(url));
  await handshake();
  for (const { error } of await Promise.all([call("a"), call("b")])) {
    assert.deepEqual(error.data, { reason: "session_expired", retryable: true });
  }
});

test("a call that was running when the session expired is not retryable", async (t) => {
  const { call } = await session(t, ({ message }, response) =>
    message.method === "slow" ? openEvents(response) : response.writeHead(404).end(),
  );
  const replies = await Promise.all([call("slow"), call("late")]);
  assert.deepEqual(
    replies.map(({ error }) => error.data.retryable),
    [false, true],
  );
});

test("a tool's own error is no expired session", async (t) => {
  for (const [status, error] of [
    [400, { code: -32602, message: "Unknown browser session" }],
    [404, { code: -32601, message: "Method not found" }],
  ]) {
    const { call, seen } = await session(t, ({ message: { id } }, response) =>
      sendJson(response, { id, error }, status),
    );
    assert.deepEqual([await call("tools/call"), seen.closed], [{ error }, []]);
  }
});

test("an idle session's expiry is noticed when its GET stream comes back", async (t) => {
  const answers = [(response) => openEvents(response).end(), (response) => response.writeHead(404).end()];
  const { closed } = await session(t, ok, (_request, response) => answers.shift()(response));
  assert.equal((await closed()).reason, "session_expired");
});

test("without HTTP+SSE either, the answer to initialize is what is reported", async (t) => {
  const { url, requests } = await serveHttp(t, ({ method }, response) =>
    response.writeHead(method === "GET" ? 405 : 404).end(),
  );
  const { error } = await (await connect(t, remote(url))).handshake();
  assert.deepEqual([error.data.status, trace(requests)], [404, ["initialize", "GET"]]);
});

test("an HTTP+SSE endpoint on another origin is not used", async (t) => {
  const elsewhere = await serveHttp(t, ok);
  const { url } = await serveHttp(t, ({ method }, response) =>
    method === "GET"
      ? openEvents(response).write(`event: endpoint\ndata: ${elsewhere.url}\n\n`)
      : response.writeHead(405).end(),
  );
  assert.match((await (await connect(t, remote(url))).handshake()).error.message, /another origin/);
  assert.equal(elsewhere.requests.length, 0);
});
