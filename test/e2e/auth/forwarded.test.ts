// Servers that authenticate their own users, behind `forwardHeaders`.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, describe, test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as LegacyClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as LegacyHttp } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { UnsecuredJWT } from "jose";
import { keyOf, seatOf } from "../../../src/upstream/seats.ts";
import { bridgeFor, configFile, runBridge } from "../../cli/rig.ts";
import { fromFile, refusal } from "../../config/rig.ts";
import type { Wire } from "../../servers/conformance/fixture.ts";
import { serveOnHttp } from "../../servers/puppet/http.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { redirectFrom } from "../../support/authorization-server.ts";
import { startBridge } from "../../support/bridge.ts";
import { bearer, monitor, startFleet, stopNow } from "../../support/fleet.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { MODERN, modernClient } from "../../support/modern-client.ts";
import { startOwnOAuthServer } from "../../support/own-oauth-server.ts";
import { until } from "../../support/polling.ts";
import { startProtectedServer } from "../../support/protected-server.ts";
import { startRemoteCounter } from "../../support/remote-counter.ts";
import { startRoundRobin } from "../../support/round-robin.ts";
import { textOf } from "../../support/scenes.ts";
import { exchange, initialize, openSession } from "../../support/session-client.ts";
import { newStateHome } from "../../support/state-directory.ts";
import { WITH_TASKS } from "../../support/task-client.ts";

const INFO = { name: "test-client", version: "1.0.0" };
const capabilities = { elicitation: { form: {} } };
const YES = { action: "accept", content: { word: "yes" } };
const forwardHeaders = ["Authorization"];

/** What an application gives an official client for OAuth. Its browser agrees at once. */
function oauthProvider() {
  const redirectUrl = "http://127.0.0.1:1/callback";
  const saved = {};
  const slot = (name) => (value) => void Object.assign(saved, { [name]: value });
  return {
    saved,
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
    clientInformation: () => saved.client,
    saveClientInformation: slot("client"),
    tokens: () => saved.tokens,
    saveTokens: slot("tokens"),
    codeVerifier: () => saved.verifier,
    saveCodeVerifier: slot("verifier"),
    redirectToAuthorization: async (url) =>
      slot("code")(new URL(await redirectFrom(url)).searchParams.get("code")),
  };
}

const OFFICIAL = {
  legacy(answer) {
    const client = new LegacyClient(INFO, { capabilities });
    client.setRequestHandler(ElicitRequestSchema, answer);
    return [client, LegacyHttp];
  },
  modern(answer) {
    const client = new Client(INFO, { capabilities, versionNegotiation: { mode: { pin: MODERN } } });
    client.setRequestHandler("elicitation/create", answer);
    return [client, StreamableHTTPClientTransport];
  },
};

async function logIn(t, era, url, answer) {
  const authProvider = oauthProvider();
  const [first, Transport] = OFFICIAL[era](answer);
  const refused = new Transport(new URL(url), { authProvider });
  await assert.rejects(first.connect(refused), /Unauthorized/i);
  await refused.finishAuth(authProvider.saved.code);
  const [client] = OFFICIAL[era](answer);
  await client.connect(new Transport(new URL(url), { authProvider }));
  t.after(() => client.close());
  return async (name) => (await client.callTool({ name, arguments: {} })).content[0].text;
}

for (const replicas of [1, 2]) {
  describe(`a v1 SDK server with its own OAuth, behind ${replicas === 1 ? "one bridge" : "replicas"}`, () => {
    let server: Wire, fleet: Wire, bridges: Wire, front: Wire, stopMonitor: Wire;
    const as = (token, options) => modernClient(front.url, { capabilities, ...bearer(token), ...options });

    before(async () => {
      server = await startOwnOAuthServer();
      const crm = { url: server.url, forwardHeaders };
      const config = {
        logLevel: "trace",
        credentialsKey: "key",
        mcpServers: { crm: { ...crm, taskAfterMs: 0 } },
      };
      fleet = replicas > 1 ? await startFleet(replicas, { config }) : undefined;
      bridges = fleet?.bridges ?? [await startBridge({ config })];
      stopMonitor = fleet && (await monitor(fleet.redis));
      front = await startRoundRobin(bridges.map(({ url }) => url));
      server.publishAt(front.url);
    });

    after(async () => {
      const seen = JSON.stringify([await stopMonitor?.(), bridges.map(({ logs }) => logs)]);
      await Promise.all([front.stop(), fleet?.stop() ?? stopNow(bridges[0]), server.close()]);
      assert.deepEqual(
        server.state.issued.filter((token) => seen.includes(token)),
        [],
        "tokens in a log or in Redis",
      );
    });

    test("the official legacy client logs in, and its session and its open question outlast a refresh", async (t) => {
      const { refreshes } = Object.assign(server.state, { user: "lea" });
      const call = await logIn(t, "legacy", front.url, () => {
        server.expireTokens();
        return YES;
      });
      assert.equal(await call("count"), "lea 1");
      server.expireTokens();
      assert.equal(await call("count"), "lea 2");
      assert.equal(await call("ask"), "lea 3 yes");
      assert.equal(await call("count"), "lea 4");
      assert.ok(server.state.refreshes >= refreshes + 2);
    });

    test("the official modern client logs in, and its parked call outlasts a refresh", async (t) => {
      const { refreshes } = Object.assign(server.state, { user: "max" });
      const call = await logIn(t, "modern", front.url, () => {
        server.expireTokens();
        return YES;
      });
      assert.equal(await call("count"), "max 1");
      assert.equal(await call("ask"), "max 2 yes");
      server.expireTokens();
      assert.match(await call("count"), /^max \d$/);
      assert.equal(server.state.refreshes, refreshes + 2);
    });

    test("the server's 401 and its documents reach clients on every transport", async () => {
      const challenge = `resource_metadata="${front.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")}"`;
      for (const { status, headers } of [await as("wrong").callTool("count"), await initialize(front.url)]) {
        assert.equal(status, 401);
        assert.ok(headers["www-authenticate"].includes(challenge));
      }
      for (const wire of ["sse", "websocket"])
        assert.equal((await legacySession(wire, bridges[0].url, bearer("wrong"))).greeting.status, 401);
      const document = async (path) => (await fetch(new URL(`/.well-known/${path}`, front.url))).json();
      assert.equal((await document("oauth-protected-resource/mcp/crm")).resource, front.url);
      assert.equal((await document("oauth-authorization-server")).issuer, new URL("/", server.url).href);
      assert.match((await document("oauth-nothing")).error.message, /No such path/);
    });

    test("a handle is of no use with another user's token, and still serves its owner", async () => {
      const [ann, eve] = ["ann", "eve"].map(server.tokenFor);
      const session = await openSession(front.url, bearer(ann));
      const borrowed = { ...session.headers, ...bearer(eve).headers };
      for (const verb of ["GET", "DELETE"])
        assert.equal((await exchange(front.url, verb, borrowed)).status, 404);
      assert.equal(textOf(await session.callTool("count")), "ann 1");

      const { requestState, inputRequests } = (await as(ann).callTool("ask")).result;
      const retry = {
        name: "ask",
        arguments: {},
        requestState,
        inputResponses: { [Object.keys(inputRequests)[0]]: YES },
      };
      assert.match((await as(eve).request("tools/call", retry)).error.message, /unknown/);
      assert.equal(textOf(await as(eve).callTool("count")), "eve 1");
      assert.equal(textOf(await as(ann).request("tools/call", retry)), "ann 1 yes");
    });

    test("a task follows a refresh, and the expired token gains nothing from the new one", async () => {
      const old = server.tokenFor("tom");
      const { taskId } = (await as(old, WITH_TASKS).callTool("ask")).result;
      const inputRequests = await until(
        async () => (await as(old, WITH_TASKS).request("tasks/get", { taskId })).result.inputRequests,
      );
      server.expireTokens();
      assert.equal((await as(old, WITH_TASKS).request("tasks/get", { taskId })).status, 401);
      const client = as(server.tokenFor("tom"), WITH_TASKS);
      const get = async () => (await client.request("tasks/get", { taskId })).result;
      const listen = await client.listen({ taskIds: [taskId] });
      assert.deepEqual(listen.acknowledged.params.notifications.taskIds, [taskId]);
      listen.close();
      await client.request("tasks/update", {
        taskId,
        inputResponses: { [Object.keys(inputRequests)[0]]: YES },
      });
      await until(async () => (await get()).status === "completed");
      assert.deepEqual([(await get()).taskId, textOf(await get())], [taskId, "tom 1 yes"]);
      for (const _ of bridges) assert.equal((await as(old, WITH_TASKS).callTool("count")).status, 401);
    });

    test("an HTTP+SSE client gets the 401 for its POST, and goes on with a new token", async () => {
      const session = await legacySession("sse", () => front.url, bearer(server.tokenFor("sue")));
      assert.equal(textOf(await session.callTool("count", {})), "sue 1");
      server.expireTokens();
      assert.equal((await session.callTool("count", {})).status, 401);
      assert.equal(textOf(await session.callTool("count", {}, bearer(server.tokenFor("sue")))), "sue 2");
      await session.close();
    });

    test("the page is for admins alone, and the doctor takes the 401 for a sign of life", async (t) => {
      const refused = await fetch(new URL("/ui/data", bridges[0].url));
      assert.equal(refused.status, 403);
      assert.match(
        (await refused.json()).error.message,
        /no admin\. Have a proxy name one in auth\.callerHeader/,
      );
      const file = configFile(t, { mcpServers: { crm: { url: server.url, forwardHeaders } } });
      const { code, stdout } = await runBridge(["doctor", "--config", file]);
      assert.deepEqual([code, /crm +ok.*per-caller/.test(stdout)], [0, true]);
    });
  });
}

test("a credential that the server refuses holds nothing and evicts nobody", async (t) => {
  const server = await startOwnOAuthServer();
  t.after(server.close);
  const limits = { sessions: 1, clientSessions: 1 };
  const { url } = await bridgeFor(t, {
    config: { limits, mcpServers: { crm: { url: server.url, forwardHeaders } } },
  });
  server.publishAt(url);
  const session = await openSession(url, bearer(server.tokenFor("ann")));
  assert.equal(textOf(await session.callTool("count")), "ann 1");
  for (const token of ["a", "b", "c"]) {
    assert.equal((await initialize(url, bearer(token))).status, 401);
    assert.equal((await modernClient(url, bearer(token)).callTool("count")).status, 401);
  }
  assert.equal(textOf(await session.callTool("count")), "ann 2");
});

test("a legacy client's session outlasts both its replica and a refresh", async (t) => {
  const server = await startOwnOAuthServer();
  const config = { credentialsKey: "key", mcpServers: { crm: { url: server.url, forwardHeaders } } };
  const fleet = await startFleet(2, { config });
  t.after(() => Promise.all([fleet.stop(), server.close()]));
  const [first, second] = fleet.bridges;
  server.publishAt(first.url);
  const session = await legacySession("streamable", first.url, bearer(server.tokenFor("ann")));
  assert.equal(textOf(await session.callTool("count", {})), "ann 1");
  await first.stop();
  server.expireTokens();
  const refreshed = { url: second.url, ...bearer(server.tokenFor("ann")) };
  assert.equal(textOf(await session.callTool("count", {}, refreshed)), "ann 2");
});

test("a modern server sees the latest token of clients of both eras", async (t) => {
  const valid = new Set(["ann-1", "bob-1"]);
  const introspect = (token) =>
    valid.has(token) ? { subject: token, scope: "read", resource: server.url } : undefined;
  const server = await startProtectedServer({ issuer: "http://127.0.0.1:1", introspect });
  t.after(server.close);
  const { url } = await bridgeFor(t, {
    config: { mcpServers: { crm: { url: server.url, forwardHeaders } } },
  });
  const session = await openSession(url, bearer("ann-1"));
  assert.equal(textOf(await session.callTool("whoami")), "ann-1");
  assert.equal(textOf(await modernClient(url, bearer("bob-1")).callTool("whoami")), "bob-1");
  const stepUp = await modernClient(url, bearer("bob-1")).callTool("write");
  assert.deepEqual(
    [stepUp.status, /insufficient_scope/.test(stepUp.headers["www-authenticate"])],
    [403, true],
  );
  valid.add("ann-2").delete("ann-1");
  assert.equal((await session.callTool("whoami")).status, 401);
  Object.assign(session.headers, bearer("ann-2").headers);
  assert.equal(textOf(await session.callTool("whoami")), "ann-2");
});

test("beside auth, each value of a header has its own session and cache, and the bridge's token stays behind", async (t) => {
  const list = (message) =>
    message.reply({ tools: [{ name: message.headers["x-tenant"] ?? "none", inputSchema: {} }] });
  const puppet = new Puppet({ on: { "tools/list": list } });
  const remote = await serveOnHttp(puppet);
  t.after(remote.stop);
  const crm = { ...remote.settings, forwardHeaders: ["X-Tenant"], headers: { "X-User": "${caller}" } };
  const config = {
    auth: { tokens: { ci: "secret" } },
    access: [{ callers: ["ci"], servers: ["crm"] }],
    mcpServers: { crm },
  };
  const { url } = await bridgeFor(t, { config });
  const tenants = ["a", "b", undefined, "a"];
  const lists = tenants.map((tenant) =>
    modernClient(url, bearer("secret")).request("tools/list", {}, { headers: { "x-tenant": tenant } }),
  );
  assert.deepEqual(
    (await Promise.all(lists)).map(({ result }) => result.tools[0].name),
    ["a", "b", "none", "a"],
  );
  for (const { headers } of puppet.received.entries)
    assert.deepEqual([headers.authorization, headers["x-user"]], [undefined, "ci"]);
});

/** A server that takes any token, on any session. */
async function carelessServer(t, era = "legacy") {
  const puppet = new Puppet({ era });
  const remote = await serveOnHttp(puppet);
  t.after(remote.stop);
  return { puppet, crm: { ...remote.settings, forwardHeaders } };
}

const jwtOf = (sub) => bearer(new UnsecuredJWT({ iss: "idp", sub, jti: randomUUID() }).encode());

for (const era of ["legacy", "modern"]) {
  test(`a session on a ${era} server follows a JWT's subject alone, after a restart too`, async (t) => {
    const { crm } = await carelessServer(t, era);
    const options = { config: { mcpServers: { crm } }, env: { XDG_STATE_HOME: newStateHome() } };
    const first = await bridgeFor(t, options);
    const session = await legacySession("streamable", first.url, jwtOf("ann"));
    async function assertOnlyAnn({ url }) {
      const statuses = [];
      for (const token of [jwtOf("eve"), bearer("opaque"), jwtOf("ann")])
        statuses.push((await session.request("tools/list", {}, { url, ...token })).status);
      assert.deepEqual(statuses, [404, 404, 200]);
    }
    await assertOnlyAnn(first);
    await first.stop();
    await assertOnlyAnn(await bridgeFor(t, options));
  });
}

test("a parked call and a task follow a JWT's subject alone, even if the server takes any token", async (t) => {
  const { crm } = await carelessServer(t);
  const { url } = await bridgeFor(t, { config: { mcpServers: { crm: { ...crm, taskAfterMs: 0 } } } });
  const as = (sub, options = { capabilities }) => modernClient(url, { ...options, ...jwtOf(sub) });
  const { requestState, inputRequests } = (await as("ann").callTool("ask")).result;
  const retry = {
    name: "ask",
    arguments: {},
    requestState,
    inputResponses: { [Object.keys(inputRequests)[0]]: YES },
  };
  assert.match((await as("eve").request("tools/call", retry)).error.message, /unknown/);
  assert.equal(textOf(await as("ann").request("tools/call", retry)), "yes");

  const { taskId } = (await as("ann", WITH_TASKS).callTool("slow")).result;
  assert.match((await as("eve", WITH_TASKS).request("tasks/cancel", { taskId })).error.message, /unknown/);
  assert.equal((await as("ann", WITH_TASKS).request("tasks/get", { taskId })).result.status, "working");
  await as("ann", WITH_TASKS).request("tasks/cancel", { taskId });
});

test("a task that another replica takes up follows a JWT's subject alone", async (t) => {
  const remote = await startRemoteCounter();
  const config = { credentialsKey: "key", mcpServers: { crm: { url: remote.url, forwardHeaders } } };
  const fleet = await startFleet(2, { config });
  t.after(() => fleet.stop().then(remote.stop));
  const [first, second] = fleet.bridges;
  const as = (sub, { url }) => modernClient(url, { ...WITH_TASKS, ...jwtOf(sub) });
  const { taskId } = (await as("ann", first).callTool("job", { key: "job", held: true })).result;
  await first.stop();
  assert.match((await as("eve", second).request("tasks/get", { taskId })).error.message, /unknown/);
  assert.equal((await as("ann", second).request("tasks/get", { taskId })).result.status, "working");
});

test("without auth, each key is a caller of its own for the server and for a rule that names it", async (t) => {
  const { puppet, crm } = await carelessServer(t, "modern");
  const seat = seatOf("local", keyOf("local", bearer("key-1").headers));
  const access = [
    { callers: [seat], servers: ["crm"] },
    { callers: ["*/*"], servers: ["crm"] },
    { callers: ["local"], servers: ["crm"], tools: ["none"] },
  ];
  const mcpServers = { crm: { ...crm, headers: { "X-User": "${caller}" } } };
  const { url } = await bridgeFor(t, { config: { access, mcpServers } });
  assert.ok((await modernClient(url, bearer("key-1")).callTool("where")).result);
  assert.match((await modernClient(url, bearer("key-2")).callTool("where")).error.message, /Unknown tool/);
  const users = new Set(puppet.received.entries.map(({ headers }) => headers["x-user"]));
  assert.equal(users.size, 2);
});

test("settings that would leak or cannot work stop the start, and the server is never merged", () => {
  const crm = { url: "https://crm.example/mcp", forwardHeaders };
  const load = (top, own) =>
    fromFile({ ...top, mcpServers: { crm: { ...crm, ...own }, other: { command: "x" } } });
  for (const [top, own, problem] of [
    [{ auth: { tokens: { ci: "t" } } }, {}, /own tokens would reach the server/],
    [
      { auth: { jwt: { issuer: "https://idp.example", audience: "a" } } },
      {},
      /own tokens would reach the server/,
    ],
    [{ redis: "redis://127.0.0.1" }, {}, /needs credentialsKey/],
    [{}, { url: "wss://crm.example" }, /needs a "url" with http/],
    [{}, { sessions: "shared" }, /must be per-caller/],
    [{}, { headers: { Authorization: "x" } }, /set too/],
    [{}, { forwardHeaders: ["Mcp-Session-Id"] }, /cannot be forwarded/],
  ])
    assert.match(
      refusal(() => load(top, own)),
      problem,
    );
  const { merges, warnings } = load({ merge: true, merged: { dev: { servers: ["*"] } } });
  assert.deepEqual(
    Array.from(merges.values(), ({ servers }) => servers),
    [["other"], ["other"]],
  );
  assert.match(warnings.join(), /"crm" has forwardHeaders/);
});
