import assert from "node:assert/strict";
import { test } from "node:test";
import { connect, openEvents, remote, sendJson, serveHttp } from "./rig.ts";

const page = (status, body, headers?) => (response) => response.writeHead(status, headers).end(body);
const error = (code, message) => (response, id) => sendJson(response, { id, error: { code, message } });
const methods = (requests) => requests.map(({ method, message }) => message.method ?? method);

/** A session "s1", after its handshake. `refuses` picks the requests from then on that get `refuse`. */
async function session(t, refuses, refuse, options?) {
  let sessions = 0;
  let armed = false;
  const server = await serveHttp(t, (request, response) => {
    const { id, method } = request.message;
    if (armed && refuses(request.headers["mcp-session-id"], method)) return refuse(response, id);
    if (id === undefined) return response.writeHead(request.method === "GET" ? 405 : 202).end();
    if (method === "initialize") response.setHeader("mcp-session-id", `s${++sessions}`);
    sendJson(response, { id, result: { protocolVersion: "2025-11-25" } });
  });
  const client = await connect(t, remote(server.url), options);
  await client.handshake();
  await client.call("ping");
  armed = true;
  server.requests.length = 0;
  return { ...server, ...client };
}

const REFUSALS = {
  "401 with words": [page(401, "Unauthorized: Session not found"), true],
  "401 with a challenge": [page(401, "", { "www-authenticate": "Bearer" }), true],
  "403": [page(403, "No"), false],
  "400 in another language": [page(400, "Sitzung abgelaufen"), false],
  "410": [page(410, ""), false],
  "500": [page(500, "NullPointerException"), false],
  "503": [page(503, "Try later"), false],
  "200 with an error": [error(-32603, "No such client"), false],
  "200 with invalid params": [error(-32602, "Bad session"), false],
  "200 with a stream of no message": [
    (response) => openEvents(response).end('data: {"error":"Gone"}\n\n'),
    false,
  ],
};

for (const [name, [refuse, retryable]] of Object.entries(REFUSALS)) {
  test(`${name} for one session alone means that it is lost`, async (t) => {
    const { call, closed, requests } = await session(t, (id) => id === "s1", refuse);
    assert.deepEqual((await call("tools/call")).error.data, { reason: "session_expired", retryable });
    assert.equal((await closed()).reason, "session_expired");
    const count = (method) => methods(requests).filter((sent) => sent === method).length;
    assert.deepEqual([count("tools/call"), count("DELETE")], [1, count("initialize")]);
  });
}

for (const [name, refuses] of Object.entries({
  "one call": (_id, method) => method === "tools/call",
  "every request, in an outage": () => true,
  "calls and pings, in any session": (_id, method) => method === "tools/call" || method === "ping",
})) {
  test(`a refusal of ${name} leaves the session as it is`, async (t) => {
    for (const status of [400, 401, 500]) {
      const { call, seen } = await session(t, refuses, page(status, "No"));
      assert.deepEqual((await call("tools/call")).error.data, {
        reason: "upstream_http",
        retryable: false,
        status,
      });
      assert.deepEqual(seen.closed, []);
    }
  });
}

test("a lost session starts no login", async (t) => {
  const credentials = { authorization() {}, recover: () => assert.fail("It asked for credentials") };
  const { call } = await session(t, (id) => id === "s1", page(401, "Gone"), { credentials });
  assert.equal((await call("tools/call")).error.data.reason, "session_expired");
});

test("an error that blames the request, or a rate limit, costs no ping", async (t) => {
  for (const refuse of [error(-32602, "Unknown tool"), page(429, "")]) {
    const { call, requests } = await session(t, () => true, refuse);
    await call("tools/call");
    assert.deepEqual(methods(requests), ["tools/call"]);
  }
});
