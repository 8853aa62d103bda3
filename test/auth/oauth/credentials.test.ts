import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { logOutOf } from "../../../src/auth/oauth/logout.ts";
import { NO_BROWSER, serve, startAuthorizationServer } from "../../support/authorization-server.ts";
import { beyondLoopback } from "../../support/beyond-loopback.ts";
import { oauthRig, optionsFor } from "./rig.ts";

const LOGIN_REQUIRED = { reason: "login_required", message: /crm needs a login.*"mcp-bridge login"/ };
const OTHER_ISSUER = {
  reason: "upstream_unavailable",
  message: /authorization server is .*, not .*oauth\.issuer/,
};
const METADATA = "/.well-known/oauth-authorization-server";
const interactive = { interactive: true };
const IDLE_BROWSER = `${JSON.stringify(process.execPath)} -e ""`;

const many = (count, call) => Promise.all(Array.from({ length: count }, () => call()));
const scopesAsked = (issuer) => issuer.seen.authorizations.map((query) => query.get("scope"));

test("one login serves all waiting requests, and later ones need no wait", async (t) => {
  const { issuer, server, bridge } = await oauthRig(t);
  const { credentials, call } = bridge(interactive);
  assert.equal(await credentials.state(), "none");
  assert.deepEqual(await many(5, call), Array(5).fill(200));
  assert.deepEqual(
    issuer.seen.authorizations.map((query) => query.get("resource")),
    [server.url],
  );
  assert.equal(issuer.seen.registrations[0].application_type, "native");
  assert.match(credentials.authorization(), /^Bearer access-/);
  assert.equal(await credentials.state(), "logged-in");
});

test("a daemon asks for a login, and takes up its result at the next request", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  t.mock.timers.enable({ apis: ["Date"], now: Date.now() });
  const { call } = bridge();
  for (let round = 0; round < 3; round++) await assert.rejects(call(), LOGIN_REQUIRED);
  assert.deepEqual(issuer.seen.paths, [METADATA]);
  assert.equal(await logIn(), "logged-in");
  assert.equal(await call(), 200);
  assert.equal(await logIn(), "still-valid");
});

for (const options of [{}, interactive]) {
  test(`a 401 without OAuth is reported as it is${options.interactive ? ", with no browser" : ""}`, async (t) => {
    const { server, bridge, logIn } = await oauthRig(t);
    server.behaviour.authorizationServer = undefined;
    assert.equal(await bridge(options).call(), 401);
    await assert.rejects(logIn(), /HTTP 401 but offers no OAuth/);
  });
}

test("a plain 403 starts no OAuth", async (t) => {
  const { issuer, bridge } = await oauthRig(t);
  const { credentials } = bridge(interactive);
  assert.equal(await credentials.recover({ status: 403, challenge: "Bearer", attempt: 1 }), false);
  assert.deepEqual(issuer.seen.paths, []);
});

test("processes that share a rotating refresh token refresh once, and all go on", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  await logIn();
  const bridges = [bridge(), bridge(), bridge()];
  for (const { call } of bridges) await call();
  for (let round = 1; round <= 3; round++) {
    issuer.expireAccessTokens();
    const statuses = await Promise.all(bridges.map(({ call }) => many(3, call)));
    assert.deepEqual(statuses.flat(), Array(9).fill(200));
    assert.equal(issuer.refreshes(), round);
  }
});

test("a token is refreshed before it expires, so the server never refuses it", async (t) => {
  const { issuer, server, bridge, logIn } = await oauthRig(t);
  await logIn();
  server.seen.length = 0;
  t.mock.timers.enable({ apis: ["Date"], now: Date.now() + 3_590_000 });
  issuer.expireAccessTokens();
  assert.deepEqual(await many(3, bridge().call), [200, 200, 200]);
  assert.deepEqual([issuer.refreshes(), server.seen.length], [1, 3]);
});

test("an outage of the authorization server costs no login", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  await logIn();
  t.mock.timers.enable({ apis: ["Date"], now: Date.now() + 3_590_000 });
  issuer.behaviour.intercept = (path) =>
    path === "/token" ? new Response("<p>", { status: 503 }) : undefined;
  const { call } = bridge(interactive);
  assert.equal(await call(), 200);
  issuer.expireAccessTokens();
  await assert.rejects(call(), { reason: "upstream_unavailable", message: /HTTP 503/ });
  issuer.behaviour.intercept = () => undefined;
  t.mock.timers.tick(2000);
  assert.equal(await call(), 200);
  assert.equal(issuer.seen.authorizations.length, 1);
});

test("a revoked grant asks for a login, and the refusal's words stay out of the log", async (t) => {
  const { issuer, logs, bridge, logIn } = await oauthRig(t);
  await logIn();
  issuer.revokeEverything();
  const { credentials, call } = bridge();
  await assert.rejects(call(), LOGIN_REQUIRED);
  assert.equal(await credentials.state(), "expired");
  assert.match(logs.join(), /invalid_grant/);
  for (const secret of issuer.seen.secrets) assert.ok(!logs.join().includes(secret));
  assert.equal(await logIn(), "logged-in");
  assert.equal(await call(), 200);
});

test("a log line names the server only as its logger does", async (t) => {
  const { issuer, logs, bridge } = await oauthRig(t);
  await bridge(interactive).call();
  issuer.expireAccessTokens();
  await bridge().call();
  issuer.revokeEverything();
  await assert.rejects(bridge().call(), LOGIN_REQUIRED);
  assert.match(logs.join(), /Waiting for a login.*Obtained.*refresh was refused/s);
  for (const line of logs) assert.deepEqual(line.match(/"server":"\w+"/g), ['"server":"crm"']);
});

test("a server that refuses every token gets one refresh and no second login", async (t) => {
  const { issuer, server, bridge } = await oauthRig(t);
  const { call } = bridge(interactive);
  await call();
  server.behaviour.refusesAll = true;
  for (let round = 0; round < 4; round++) assert.equal(await call(), 401);
  assert.deepEqual([issuer.refreshes(), issuer.seen.authorizations.length], [1, 1]);
});

test("a step-up keeps the earlier scopes and the configured ones", async (t) => {
  const { issuer, bridge } = await oauthRig(t);
  const { call } = bridge({ interactive: true, oauth: { scope: "profile" } });
  assert.deepEqual([await call("read"), await call("write"), await call("read")], [200, 200, 200]);
  assert.deepEqual(scopesAsked(issuer), ["profile read", "profile read write"]);
});

test("the scope that a daemon lacked is what the next login asks for", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  await logIn();
  const { call } = bridge();
  await assert.rejects(call("write"), LOGIN_REQUIRED);
  assert.equal(await call("read"), 200);
  assert.equal(await logIn(), "logged-in");
  assert.equal(await call("write"), 200);
  assert.deepEqual(scopesAsked(issuer), ["read", "read write"]);
});

test("another issuer gets a client of its own, and each issuer's grant is kept", async (t) => {
  const { issuer, server, bridge } = await oauthRig(t);
  const next = await startAuthorizationServer();
  t.after(next.close);
  const { call } = bridge(interactive);
  for (const current of [issuer, next, issuer]) {
    server.behaviour.authorizationServer = current;
    assert.equal(await call(), 200);
  }
  for (const { seen } of [issuer, next])
    assert.deepEqual([seen.registrations.length, seen.tokenRequests.length], [1, 1]);
});

test("a configured client's secret is not stored, and goes to no second issuer unasked", async (t) => {
  const { issuer, server, bridge, logIn, file } = await oauthRig(t);
  const next = await startAuthorizationServer();
  t.after(next.close);
  issuer.clients.set("bridge", { secret: "configured-secret" });
  const oauth = { clientId: "bridge", clientSecret: "configured-secret" };
  // A stored login vouches for its issuer, as one from release 0.1.0 does.
  await logIn({ oauth: { ...oauth, issuer: issuer.issuer } });
  const { call } = bridge({ interactive: true, oauth });
  assert.equal(await call(), 200);
  issuer.expireAccessTokens();
  assert.equal(await call(), 200);
  assert.deepEqual([issuer.seen.registrations.length, issuer.refreshes()], [0, 1]);
  assert.doesNotMatch(await readFile(await file(), "utf8"), /configured-secret/);

  server.behaviour.authorizationServer = next;
  await assert.rejects(call(), OTHER_ISSUER);
  await assert.rejects(logIn({ oauth }), OTHER_ISSUER);
  assert.deepEqual(next.seen.paths, [METADATA, METADATA]);

  next.clients.set("bridge", { secret: "configured-secret" });
  const moved = { oauth: { ...oauth, issuer: next.issuer } };
  assert.equal(await logIn(moved), "logged-in");
  assert.equal(await logOutOf(optionsFor(server.url, [], moved)), "forgotten");
  assert.deepEqual(
    [issuer, next].map(({ seen }) => seen.paths.includes("/revoke")),
    [false, true],
  );
});

const { privateKey } = generateKeyPairSync("ed25519", {
  privateKeyEncoding: { type: "pkcs8", format: "pem" },
});
for (const [what, own] of [
  ["a secret for logins", { clientSecret: "s" }],
  ["a secret for client credentials", { grant: "client_credentials", clientSecret: "s" }],
  [
    "an assertion for another audience",
    { grant: "client_credentials", privateKey, assertionAudience: "idp" },
  ],
]) {
  test(`${what} goes to no issuer that only the server has named`, async (t) => {
    const { issuer, bridge, logIn } = await oauthRig(t);
    const oauth = { clientId: "robot", ...own };
    const message = new RegExp(`its authorization server is "${issuer.issuer}".*oauth\\.issuer`);
    await assert.rejects(bridge({ interactive: true, oauth }).call(), { message });
    await assert.rejects(logIn({ oauth }), { message });
    assert.deepEqual(issuer.seen.paths, [METADATA, METADATA]);
  });
}

test("metadataUrl says where a secret may go, as issuer does", async (t) => {
  const { issuer, bridge } = await oauthRig(t);
  issuer.clients.set("robot", { secret: "s" });
  const oauth = { grant: "client_credentials", clientId: "robot", clientSecret: "s" };
  assert.equal(await bridge({ oauth: { ...oauth, metadataUrl: issuer.issuer + METADATA } }).call(), 200);
});

for (const grant of ["authorization_code", "client_credentials"]) {
  test(`with oauth.issuer, a process that remembers nothing uses no other issuer for ${grant}`, async (t) => {
    const { issuer, server, bridge, logIn } = await oauthRig(t);
    const other = await startAuthorizationServer();
    t.after(other.close);
    issuer.clients.set("robot", { secret: "robot-secret" });
    const oauth = { grant, issuer: issuer.issuer, clientId: "robot", clientSecret: "robot-secret" };
    server.behaviour.authorizationServer = other;
    await assert.rejects(bridge({ interactive: true, oauth }).call(), OTHER_ISSUER);
    await assert.rejects(logIn({ oauth }), OTHER_ISSUER);
    assert.deepEqual(other.seen.paths, [METADATA, METADATA]);
    server.behaviour.authorizationServer = issuer;
    assert.equal(await bridge({ interactive: true, oauth }).call(), 200);
  });
}

test("a server without resource metadata is named as the resource all the same", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  // As in 2025-03-26, the server is its own authorization server.
  const resource = `${issuer.issuer}/mcp`;
  const url = new URL(`${resource}?key=hunter2`);
  issuer.behaviour.intercept = (path) => (path === "/mcp" ? new Response(null, { status: 401 }) : undefined);
  issuer.clients.set("robot", { secret: "robot-secret" });
  await logIn({ url });
  const { credentials } = bridge({ url });
  await credentials.recover({ status: 401, sent: await credentials.authorization(), attempt: 1 });
  await logIn({
    url,
    oauth: {
      grant: "client_credentials",
      issuer: issuer.issuer,
      clientId: "robot",
      clientSecret: "robot-secret",
    },
  });
  assert.equal(issuer.seen.authorizations[0].get("resource"), resource);
  assert.deepEqual(
    issuer.seen.tokenRequests.map((form) => [form.get("grant_type"), form.get("resource")]),
    ["authorization_code", "refresh_token", "client_credentials"].map((grant) => [grant, resource]),
  );
});

test("a named authorization server without metadata has not declared PKCE", async (t) => {
  const { issuer, logIn } = await oauthRig(t);
  issuer.behaviour.intercept = (path) =>
    path === METADATA ? new Response("No", { status: 404 }) : undefined;
  await assert.rejects(logIn(), /does not declare PKCE/);
  assert.deepEqual([issuer.seen.registrations, issuer.seen.authorizations], [[], []]);
});

for (const [kind, path] of [
  ["authorization", "/authorize"],
  ["registration", "/register"],
]) {
  test(`the ${kind} endpoint is not used over plain HTTP beyond loopback`, async (t) => {
    const { issuer, logIn } = await oauthRig(t);
    issuer.behaviour.metadata = { [`${kind}_endpoint`]: beyondLoopback(issuer.issuer) + path };
    await assert.rejects(logIn(), new RegExp(`the ${kind} endpoint is neither HTTPS nor on loopback`));
    assert.deepEqual(issuer.seen.paths, [METADATA]);
  });
}

test("a server on plain HTTP beyond loopback that publishes nothing offers no OAuth", async (t) => {
  const { logIn } = await oauthRig(t);
  const posts = [];
  const server = await serve(({ method, url }, reply) => {
    if (method === "POST") posts.push(url);
    reply.writeHead(url === "/mcp" ? 401 : 404).end();
  });
  t.after(server.close);
  await assert.rejects(logIn({ url: new URL("/mcp", beyondLoopback(server.origin)) }), /offers no OAuth/);
  assert.deepEqual(posts, ["/mcp"]);
});

test("a registered confidential client refreshes with its secret", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  issuer.behaviour.metadata = { token_endpoint_auth_methods_supported: ["client_secret_post"] };
  await logIn();
  issuer.expireAccessTokens();
  assert.equal(await bridge().call(), 200);
  assert.match(issuer.seen.tokenRequests[1].get("client_secret"), /^secret-/);
});

test("client credentials need no person and no store", async (t) => {
  const { issuer, folder, bridge, logIn } = await oauthRig(t);
  issuer.clients.set("robot", { secret: "robot-secret" });
  const oauth = {
    grant: "client_credentials",
    issuer: issuer.issuer,
    clientId: "robot",
    clientSecret: "robot-secret",
  };
  const { call } = bridge({ oauth });
  assert.deepEqual(await many(3, call), [200, 200, 200]);
  issuer.expireAccessTokens();
  assert.deepEqual([await call("read"), await call("write")], [200, 200]);
  assert.deepEqual(
    issuer.seen.tokenRequests.map((form) => form.get("scope")),
    ["read", "read", "read write"],
  );
  assert.equal(await logIn({ oauth }), "client-credentials");
  await assert.rejects(readFile(folder), { code: "ENOENT" });

  await assert.rejects(bridge({ oauth: { ...oauth, clientSecret: "mistyped" } }).call(), {
    message: /^OAuth toward crm failed: the authorization server answered "invalid_client"; check oauth/,
  });
});

for (const [type, options, format] of [
  ["ec", { namedCurve: "P-384" }, "sec1"],
  ["rsa", { modulusLength: 2048 }, "pkcs1"],
  ["ed25519", {}, "pkcs8"],
]) {
  test(`private_key_jwt signs with an ${type} key in ${format} form`, async (t) => {
    const { issuer, bridge } = await oauthRig(t);
    const { publicKey, privateKey } = generateKeyPairSync(type, options);
    issuer.clients.set("robot", { publicKey });
    const pem = privateKey.export({ type: format, format: "pem" });
    assert.equal(
      await bridge({ oauth: { grant: "client_credentials", clientId: "robot", privateKey: pem } }).call(),
      200,
    );
  });
}

for (const [fault, change, message, tokenRequests = 0] of [
  [
    "another issuer's answer",
    { redirect: { iss: "http://other", error: "trust-me" } },
    /Issuer mismatch(?!.*trust)/,
  ],
  ["a person's refusal", { redirect: { code: "", error: "access_denied" } }, /access_denied/],
  ["an issuer without PKCE", { metadata: { code_challenge_methods_supported: undefined } }, /PKCE/],
  ["an endpoint that is no web page", { metadata: { authorization_endpoint: "file:///a" } }, /neither HTTPS/],
  ["no way to register", { metadata: { registration_endpoint: undefined } }, /set oauth.clientId/],
  ["a token with a line break", { tokens: { access_token: "a\r\nX: y" } }, /does not fit/, 1],
  ["a malformed token response", { tokens: { access_token: 5 } }, /malformed/, 1],
]) {
  test(`${fault} fails the login, which is not tried again at once`, async (t) => {
    const { issuer, bridge } = await oauthRig(t);
    Object.assign(issuer.behaviour, change);
    const { call } = bridge(interactive);
    await assert.rejects(call(), { reason: "login_required", message });
    const requests = issuer.seen.paths.length;
    await assert.rejects(call(), { message });
    assert.deepEqual([issuer.seen.paths.length, issuer.seen.tokenRequests.length], [requests, tokenRequests]);
  });
}

test("metadata for another resource, or without end, is refused", async (t) => {
  const { issuer, server, bridge } = await oauthRig(t);
  server.behaviour.metadata = { resource: `${issuer.issuer}/mcp` };
  await assert.rejects(bridge(interactive).call(), /for another resource/);
  server.behaviour.metadata = { padding: "x".repeat(2 << 20) };
  await assert.rejects(bridge(interactive).call(), /is over \d+ bytes/);
  assert.equal(issuer.seen.authorizations.length, 0);
});

test("a redirect with the wrong state is turned away, and the login goes on", async (t) => {
  const { logIn } = await oauthRig(t);
  const statuses = [];
  const outcome = await logIn({}, async (url, callback) => {
    for (const query of ["code=x", "code=x&state=guess", "error=access_denied"]) {
      statuses.push((await fetch(`${callback.redirectUri}?${query}`)).status);
    }
    await fetch(url);
  });
  assert.deepEqual([outcome, statuses], ["logged-in", [400, 400, 400]]);
});

test("a login that nobody completes in time says so", async (t) => {
  const { logIn } = await oauthRig(t);
  const deadline = new AbortController();
  const { timeout } = AbortSignal;
  t.mock.method(AbortSignal, "timeout", (ms) => (ms === 600_000 ? deadline.signal : timeout(ms)));
  await assert.rejects(
    logIn({}, async () => deadline.abort()),
    /nobody logged in within 10 minutes/,
  );
});

test("with no browser to open, the call names the login command", async (t) => {
  const { bridge } = await oauthRig(t);
  for (const browser of [NO_BROWSER, "no-such-browser"]) {
    process.env.BROWSER = browser;
    await assert.rejects(bridge(interactive).call(), LOGIN_REQUIRED);
  }
});

test("a waiting request goes on when another process logs in, and fails when the bridge stops", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  process.env.BROWSER = IDLE_BROWSER;
  const registration = () =>
    new Promise((resolve) => {
      issuer.behaviour.intercept = (path) => void (path === "/register" && resolve());
    });

  const stopping = bridge(interactive);
  const failing = assert.rejects(stopping.call(), LOGIN_REQUIRED);
  await registration();
  stopping.credentials.close();
  await failing;

  const waiting = bridge(interactive).call();
  await registration();
  await logIn();
  assert.equal(await waiting, 200);
});
