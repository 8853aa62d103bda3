import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { brotliCompressSync, createGzip, deflateRawSync, deflateSync, gzipSync } from "node:zlib";
import undiciClock from "undici/lib/util/timers.js";
import { BridgeError } from "../../src/protocol/errors.ts";
import { Remote } from "../../src/transport/remote.ts";
import { ServerInbox } from "../../src/transport/server-inbox.ts";
import { until } from "../support/polling.ts";
import {
  closedPort,
  connect,
  event,
  MIB,
  MODERN_META,
  openEvents,
  remote,
  sendJson,
  serveHttp,
} from "./rig.ts";

const PARAMS = { _meta: MODERN_META };
const ok = ({ message }, response) => sendJson(response, { id: message.id, result: {} });

async function callOnce(t, handle, options = {}) {
  const { url, requests } = await serveHttp(t, handle);
  const { call } = await connect(t, remote(`${url}?key=hunter2`, { "X-Key": "hunter2" }), options);
  const reply = await call("tools/list", PARAMS);
  assert.doesNotMatch(JSON.stringify(reply), /hunter2/);
  return { ...reply, requests };
}

test("a modern request mirrors its body into headers, beside the user's own", async (t) => {
  const { url, requests } = await serveHttp(t, ok);
  const target = remote(url, { "X-Team": "a", "MCP-Protocol-Version": "1999" });
  const { call } = await connect(t, target);
  await call("tools/call", { name: "é\r\nx: y", ...PARAMS }, { headers: { "mcp-param-region": "eu" } });
  const { host, connection, "content-length": length, ...headers } = requests[0].headers;
  assert.deepEqual(headers, {
    accept: "application/json, text/event-stream",
    "accept-encoding": "gzip",
    "content-type": "application/json",
    "mcp-method": "tools/call",
    "mcp-name": `=?base64?${Buffer.from("é\r\nx: y").toString("base64")}?=`,
    "mcp-param-region": "eu",
    "mcp-protocol-version": "2026-07-28",
    "user-agent": "mcp-bridge",
    "x-team": "a",
  });
});

test("cancelling a modern request closes its POST, and sends nothing", async (t) => {
  const { url, requests } = await serveHttp(t, () => {});
  const { call, channel } = await connect(t, remote(url));
  const controller = new AbortController();
  void call("tools/call", PARAMS, { signal: controller.signal });
  await until(() => requests.length === 1);
  controller.abort();
  await once(requests[0].response, "close");
  await channel.close();
  assert.equal(requests.length, 1);
});

test("a JSON-RPC error is the response, whatever its status and id", async (t) => {
  const error = { code: -32022, message: "No", data: { supported: ["x"] } };
  for (const [status, id] of [
    [400, 1],
    [404, null],
    [500, undefined],
    [400, "server-error"],
    [200, null],
  ]) {
    const reply = await callOnce(t, (_request, response) => sendJson(response, { id, error }, status));
    assert.deepEqual(reply.error, error);
  }
});

test("any other page is one error that names the server and the status", async (t) => {
  for (const [status, type, body] of [
    [403, "application/json", '{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"hunter2"}}'],
    [502, "text/html", "<h1>hunter2</h1>"],
    [200, "text/html", "<h1>Sign in</h1>"],
    [429, "application/json", '{"error":{"code":429,"message":"Quota"}}'],
    [302, "text/plain", ""],
    [202, "text/plain", ""],
  ]) {
    const { error } = await callOnce(t, (_, response) =>
      response.writeHead(status, { "content-type": type }).end(body),
    );
    assert.deepEqual(error.data, { reason: "upstream_http", retryable: status === 429, status });
    assert.match(error.message, new RegExp(`"crm" answered with HTTP ${status}`));
  }
});

test("JSON that holds no response to the request is invalid", async (t) => {
  const { error } = await callOnce(t, (_request, response) => sendJson(response, { id: 99, result: {} }));
  assert.equal(error.data.reason, "upstream_invalid");
});

test("a body that comes a byte at a time is read in order", async (t) => {
  const sent = { text: Array.from({ length: 500 }, (_, at) => `é${at}`).join() };
  const { result } = await callOnce(t, ({ message }, response) => {
    const body = Buffer.from(JSON.stringify({ jsonrpc: "2.0", id: message.id, result: sent }));
    for (const byte of body) response.write(Buffer.of(byte));
    response.end();
  });
  assert.deepEqual(result, sent);
});

test("a refused connection is retryable, and the channel goes on", async (t) => {
  const { call, seen } = await connect(t, remote(`http://127.0.0.1:${await closedPort()}/?key=hunter2`));
  const { error } = await call("tools/list", PARAMS);
  assert.equal(error.message, 'The server "crm" cannot be reached (ECONNREFUSED)');
  assert.deepEqual([error.data, seen.closed], [{ reason: "upstream_unavailable", retryable: true }, []]);
});

test("a header that cannot be sent fails the request, and is not quoted", async (t) => {
  const { url, requests } = await serveHttp(t, ok);
  const { error } = await (await connect(t, remote(url, { "X-Key": "hunter2\r\nx: y" }))).call("m", PARAMS);
  assert.doesNotMatch(error.message, /hunter2/);
  assert.equal(requests.length, 0);
});

test("a failure after the request was written is final, and a modern stream is not resumed", async (t) => {
  for (const handle of [
    (_request, response) => response.destroy(),
    (_request, response) => response.writeHead(200).write("{", () => response.destroy()),
    (_request, response) => openEvents(response).end("id: 1\ndata:\n\n"),
  ]) {
    const { error, requests } = await callOnce(t, handle);
    assert.deepEqual([error.data, requests.length], [{ reason: "upstream_closed", retryable: false }, 1]);
  }
});

test("a call may be silent for an hour, before its head and after", async (t) => {
  const { url, requests } = await serveHttp(t, () => {});
  const { call, seen } = await connect(t, remote(url));
  const reply = call("tools/call", PARAMS);
  // undici's timers start at one tick of its clock, and fire at a later one.
  const passAnHour = () => [0, 3_600_000].map((ms) => undiciClock.tick(ms));
  await until(() => requests.length === 1);
  passAnHour();
  const stream = openEvents(requests[0].response);
  stream.write(event({ method: "log" }));
  await Promise.race([reply, until(() => seen.notifications.length === 1 || stream.closed)]);
  passAnHour();
  stream.end(event({ id: 1, result: {} }));
  assert.deepEqual(await reply, { result: {} });
});

test("a subscription whose heartbeats stop fails, and a call goes on", async (t) => {
  const { url, requests } = await serveHttp(t, (_request, response) => openEvents(response));
  const { call, seen } = await connect(t, remote(url));
  const [listening, calling] = ["subscriptions/listen", "tools/call"].map((method) => call(method, PARAMS));
  await until(() => requests.length === 2);
  for (const { response } of requests) response.write(event({ method: "a" }));
  await until(() => seen.notifications.length === 2);
  await sleep(600);
  t.mock.timers.enable({ apis: ["setTimeout"] });
  for (const { response } of requests) response.write(": beat\n\n");
  const clock = setInterval(() => t.mock.timers.tick(35_000), 20);
  assert.equal((await listening.finally(() => clearInterval(clock))).error.data.reason, "upstream_closed");
  t.mock.timers.reset();
  requests.find(({ message }) => message.id === 2).response.end(event({ id: 2, result: {} }));
  assert.deepEqual(await calling, { result: {} });
});

test("a stream that stays open after its response is closed", async (t) => {
  const { requests } = await callOnce(t, (_, response) =>
    openEvents(response).write(event({ id: 1, result: {} })),
  );
  await until(() => requests[0].response.closed);
});

test("307 is followed on the same origin only, and not for ever", async (t) => {
  const redirect = (location) => (request, response) =>
    request.url === "/mcp/" ? ok(request, response) : response.writeHead(307, { location }).end("Moved");
  const followed = await callOnce(t, redirect("/mcp/"));
  assert.deepEqual([followed.result, followed.requests[1].headers["x-key"]], [{}, "hunter2"]);

  const elsewhere = await serveHttp(t, ok);
  assert.match(
    (await callOnce(t, redirect(elsewhere.url))).error.message,
    /307, a redirect to another origin/,
  );
  assert.equal(elsewhere.requests.length, 0);
  assert.match((await callOnce(t, redirect("/again"))).error.message, /307 too many times/);
});

test("303 is followed with a GET, and what fails after it is never retryable", async (t) => {
  const seeOther = (then) => (request, response) =>
    request.method === "POST" ? response.writeHead(303, { location: "/answer" }).end() : then(response);
  const followed = await callOnce(
    t,
    seeOther((response) => sendJson(response, { id: 1, result: {} })),
  );
  assert.deepEqual([followed.result, followed.requests[1].text], [{}, ""]);
  const { error } = await callOnce(
    t,
    seeOther((response) => response.writeHead(429).end()),
  );
  assert.equal(error.data.retryable, false);
});

test("a redirect may lead to the HTTPS form of its origin, and to no other", () => {
  const server = new Remote(remote("http://a.test/mcp"), new ServerInbox({}));
  const follows = (from, to) => server.resolve(to, new URL(from)) !== undefined;
  assert.ok(follows("http://a.test/mcp", "https://a.test/mcp"));
  for (const to of ["http://a.test/", "https://a.test:8443/", "https://b.a.test/"])
    assert.ok(!follows("https://a.test", to));
  assert.ok(!follows("http://a.test:8080", "https://a.test"));
});

test("Retry-After reaches the client as a delay, and only a rate limit is retryable", async (t) => {
  const refusal = { code: -32000, message: "Quota" };
  const refused = async (status, retryAfter, error?) => {
    const { data } = (
      await callOnce(t, (_, response) =>
        sendJson(response.setHeader("retry-after", retryAfter), { error }, status),
      )
    ).error;
    return [data.retryable, data.retryAfterMs, data.refusal];
  };
  assert.deepEqual(await refused(429, "1.5", refusal), [true, 1500, refusal]);
  assert.deepEqual(await refused(429, "Thu, 01 Jan 2015 00:00:00 GMT"), [true, 0, undefined]);
  assert.deepEqual(await refused(429, "soon"), [true, undefined, undefined]);
  assert.deepEqual(await refused(503, "7"), [false, 7000, undefined]);
});

test("the encodings that fetch undoes are undone, alone or stacked", async (t) => {
  for (const [encoding, encode] of [
    ["X-GZIP", gzipSync],
    ["deflate", deflateSync],
    ["deflate", deflateRawSync],
    ["gzip, br", (text) => brotliCompressSync(gzipSync(text))],
    ["identity", String],
  ]) {
    const { result } = await callOnce(t, (_, response) =>
      response
        .writeHead(200, { "content-encoding": encoding })
        .end(encode('{"jsonrpc":"2.0","id":1,"result":{}}')),
    );
    assert.deepEqual(result, {}, encoding);
  }
});

test("gzip is read, in a body and as events arrive", async (t) => {
  const result = { text: "é".repeat(MIB) };
  const head = (type) => ({ "content-type": type, "content-encoding": "gzip" });
  for (const handle of [
    (_, response) =>
      response.writeHead(200, head("application/json")).end(gzipSync(event({ id: 1, result }).slice(6))),
    (_, response) => {
      const gzip = createGzip();
      gzip.pipe(response.writeHead(200, head("text/event-stream")));
      gzip.write(event({ id: 1, result }));
      gzip.flush();
    },
  ]) {
    assert.ok((await callOnce(t, handle)).result.text === result.text);
  }
  const broken = await callOnce(t, (_, response) =>
    response.writeHead(200, head("application/json")).end("plain"),
  );
  assert.equal(broken.error.data.reason, "upstream_invalid");
});

test("the limit holds after decompression, and for a body or an event that never ends", async (t) => {
  const filler = "x".repeat(2 * MIB);
  for (const handle of [
    (_, response) => response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(filler)),
    (_, response) => response.writeHead(200).write(filler),
    (_, response) => openEvents(response).write(`data: ${filler}`),
  ]) {
    const { error } = await callOnce(t, handle, { limits: { responseBytes: MIB } });
    assert.equal(error.data.reason, "response_too_large");
  }
});

const guarded = (request, response) =>
  request.headers.authorization === "Bearer new"
    ? ok(request, response)
    : response.writeHead(401, { "www-authenticate": "Bearer realm=x" }).end();

test("a refused request is sent again with the recovered credentials", async (t) => {
  const refusals = [];
  const credentials = {
    authorization: async () => ["Bearer old", "Bearer stale", "Bearer new"][refusals.length],
    recover: async (refusal) => refusals.push(refusal) > 0,
  };
  assert.deepEqual((await callOnce(t, guarded, { credentials })).result, {});
  assert.deepEqual(refusals[1], {
    status: 401,
    challenge: "Bearer realm=x",
    sent: "Bearer stale",
    attempt: 2,
  });
});

test("credentials that give up, or fail, end the request", async (t) => {
  const login = () => {
    throw new BridgeError("login_required", "Log in");
  };
  for (const [credentials, reason] of [
    [{ authorization() {}, recover: async () => false }, "upstream_http"],
    [{ authorization() {}, recover: async () => login() }, "login_required"],
    [{ authorization: login }, "login_required"],
  ]) {
    assert.equal((await callOnce(t, guarded, { credentials })).error.data.reason, reason);
  }
});

test("the user's Authorization header wins over the credentials", async (t) => {
  const { url } = await serveHttp(t, guarded);
  const credentials = { authorization: () => "Bearer old" };
  const { call } = await connect(t, remote(url, { Authorization: "Bearer new" }), { credentials });
  assert.deepEqual(await call("m", PARAMS), { result: {} });
});
