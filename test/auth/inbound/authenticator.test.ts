import assert from "node:assert/strict";
import { test } from "node:test";
import { UnsecuredJWT } from "jose";
import { pino } from "pino";
import { Authenticator } from "../../../src/auth/inbound/authenticator.ts";
import { refusal as configRefusal, top } from "../../config/rig.ts";
import { startAuthorizationServer } from "../../support/authorization-server.ts";

const AUDIENCE = "https://bridge.example/mcp";
const tokens = { ci: "ci-token", backend: "backend-token" };

function authenticator(auth) {
  return new Authenticator(top({ auth }).auth, pino({ level: "silent" }));
}

/** A list of values stands for a repeated header. */
function request(headers = {}, { from = "127.0.0.1", url = "/mcp" } = {}) {
  const pairs = Object.entries({ Host: "127.0.0.1:8808", ...headers });
  return {
    url,
    socket: { remoteAddress: from, localPort: 8808 },
    rawHeaders: pairs.flatMap(([name, values]) => [values].flat().flatMap((value) => [name, value])),
    headers: Object.fromEntries(pairs.map(([name, value]) => [name.toLowerCase(), value])),
  };
}

const bearer = (token, more = {}) => request({ Authorization: `Bearer ${token}`, ...more });

async function refusal(callers, incoming, message, status = 401) {
  const error = await Promise.resolve()
    .then(() => callers.identify(incoming))
    .then(
      (caller) => assert.fail(`${caller} was let in`),
      (error) => error,
    );
  assert.equal(error.status, status);
  assert.match(error.message, message);
  return error.details.headers["WWW-Authenticate"];
}

async function withJwt(t, auth = {}) {
  const idp = await startAuthorizationServer();
  t.after(idp.close);
  const callers = await authenticator({ jwt: { issuer: idp.issuer, audience: AUDIENCE }, ...auth });
  return { idp, callers, sign: (claims = {}) => idp.sign({ aud: AUDIENCE, sub: "42", ...claims }) };
}

test("with nothing configured, everybody is the local caller", async () => {
  const callers = await authenticator({});
  assert.equal(callers.enabled, false);
  assert.equal(callers.identify(bearer("anything")).name, "local");
  assert.equal(callers.metadata(request({}, { url: "/.well-known/oauth-protected-resource" })), undefined);
});

test("a named token identifies its caller at once, and nothing else does", async () => {
  const callers = await authenticator({ tokens });
  assert.equal(callers.identify(bearer("ci-token")).name, "ci");
  assert.equal(callers.identify(request({ authorization: "bearer  backend-token" })).name, "backend");
  assert.equal(await refusal(callers, request(), /required/), 'Bearer realm="mcp-bridge"');
  await refusal(callers, request({ Authorization: "Basic ci-token" }), /required/);
  for (const token of ["ci-toke", "ci-token2", "CI-TOKEN", "ci", ""]) {
    assert.match(await refusal(callers, bearer(token), /not valid$/), /error="invalid_token"/);
  }
});

test("beside tokens, anonymous admits a request with no token, but not one with a wrong token", async () => {
  const callers = await authenticator({ tokens, anonymous: true });
  assert.equal(callers.identify(request()).name, "local");
  assert.equal(callers.identify(bearer("ci-token")).name, "ci");
  await refusal(callers, bearer("wrong"), /not valid/);
});

test("a repeated header is a bad request", async () => {
  const callers = await authenticator({ tokens, callerHeader: "From" });
  for (const incoming of [
    request({ Authorization: ["Bearer ci-token", "Bearer backend-token"] }),
    bearer("ci-token", { From: ["alice", "bob"] }),
  ]) {
    assert.match(await refusal(callers, incoming, /repeated/, 400), /error="invalid_request"/);
  }
});

test("the caller header is believed only from loopback and trusted proxies", async () => {
  const callers = await authenticator({ callerHeader: "X-User", trustedProxies: ["10.1.0.0/16", "fd00::7"] });
  const named = (from) => request({ "x-user": "alice", "X-Forwarded-For": "127.0.0.1" }, { from });
  for (const from of ["127.0.0.2", "::1", "::ffff:127.0.0.1", "10.1.2.3", "::ffff:10.1.2.3", "fd00::7"]) {
    assert.equal(callers.identify(named(from)).name, "alice");
  }
  for (const from of ["10.2.0.1", "::ffff:10.2.0.1", "fd00::8"])
    await refusal(callers, named(from), /believed only/);
  await refusal(callers, request(), /X-User header is required/);
  for (const name of ["", "x".repeat(257)]) await refusal(callers, request({ "X-User": name }), /1 to 256/);
});

test("where tokens are required, naming a person is no way around them", async () => {
  const callers = await authenticator({ tokens, callerHeader: "X-User" });
  await refusal(callers, request({ "X-User": "alice" }), /token is required/);
  assert.equal(callers.identify(bearer("backend-token", { "X-User": "alice" })).name, "backend/alice");
  assert.equal(callers.identify(bearer("backend-token")).name, "backend");
});

test("no name that a person or a JWT subject can have is another caller's", async (t) => {
  const all = { ...tokens, "backend/alice": "odd-token" };
  const { idp, callers, sign } = await withJwt(t, { tokens: all, callerHeader: "X-User", anonymous: true });
  const names = [
    "alice",
    "local",
    "ci",
    "backend/alice",
    "backend%2Falice",
    "local/ci",
    `${idp.issuer}#alice`,
  ];
  const credentials = [...Object.values(all), ...(await Promise.all(names.map((sub) => sign({ sub }))))];
  const holders = [{}, ...credentials.map((token) => ({ Authorization: `Bearer ${token}` }))];
  const people = [{}, ...names.map((name) => ({ "X-User": name }))];
  const requests = holders.flatMap((holder) => people.map((person) => request({ ...holder, ...person })));
  const identified = await Promise.all(requests.map((incoming) => callers.identify(incoming)));
  assert.equal(new Set(identified).size, requests.length);
});

test("a JWT's caller is its issuer and subject, so a refreshed token is the same caller", async (t) => {
  const { idp, callers, sign } = await withJwt(t);
  assert.equal((await callers.identify(bearer(await sign({ jti: "1" })))).name, `${idp.issuer}#42`);
  assert.equal((await callers.identify(bearer(await sign({ jti: "2" })))).name, `${idp.issuer}#42`);
  assert.equal(idp.seen.paths.filter((path) => path === "/jwks").length, 1);
});

test("a JWT needs the issuer's signature, the audience, a subject and an expiry", async (t) => {
  const { idp, callers, sign } = await withJwt(t);
  const other = await withJwt(t);
  const unsigned = new UnsecuredJWT({ iss: idp.issuer, aud: AUDIENCE, sub: "42" }).setExpirationTime("1h");
  for (const [token, problem] of [
    [await other.sign({ iss: idp.issuer }), /did not sign/],
    [unsigned.encode(), /did not sign/],
    ["not.a.jwt", /did not sign/],
    [await sign({ iss: other.idp.issuer }), /iss claim is not accepted/],
    [await sign({ aud: "https://other.example" }), /aud claim is not accepted/],
    [await sign({ exp: undefined }), /exp claim is missing/],
    [await sign({ exp: 1 }), /expired/],
    [await sign({ nbf: 9e9 }), /nbf claim/],
    [await sign({ sub: undefined }), /sub claim is missing/],
    [await sign({ sub: 42 }), /no subject/],
  ]) {
    await refusal(callers, bearer(token), problem);
  }
});

test("a JWT without a kid is tried against each key that could have signed it", async (t) => {
  const [{ idp, callers, sign }, earlier, foreign] = await Promise.all([withJwt(t), withJwt(t), withJwt(t)]);
  const keysOf = async ({ issuer }) => (await (await fetch(`${issuer}/jwks`)).json()).keys;
  const keys = [...(await keysOf(earlier.idp)), ...(await keysOf(idp))];
  idp.behaviour.intercept = (path) => (path === "/jwks" ? Response.json({ keys }) : undefined);
  for (const token of [await earlier.sign({ iss: idp.issuer }), await sign()]) {
    assert.equal((await callers.identify(bearer(token))).name, `${idp.issuer}#42`);
  }
  await refusal(callers, bearer(await sign({ exp: 1 })), /expired/);
  await refusal(callers, bearer(await foreign.sign({ iss: idp.issuer })), /did not sign/);
});

test("a verified JWT is remembered, but not past its expiry or for long", async (t) => {
  const { idp, callers, sign } = await withJwt(t);
  t.mock.timers.enable({ apis: ["Date"], now: 1e12 });
  const brief = bearer(await sign({ exp: 1e9 + 60 }));
  const lasting = bearer(await sign());
  await Promise.all([callers.identify(brief), callers.identify(lasting)]);
  // A minute, and the leeway.
  t.mock.timers.tick(64_999);
  assert.equal(callers.identify(brief).name, `${idp.issuer}#42`);
  t.mock.timers.tick(1);
  await refusal(callers, brief, /expired/);

  idp.behaviour.intercept = (path) => (path === "/jwks" ? Response.json({ keys: [] }) : undefined);
  t.mock.timers.tick(900_000);
  await refusal(callers, lasting, /did not sign/);
});

test("a remembered JWT is refused as expired even while the issuer is away", async (t) => {
  const { idp, callers, sign } = await withJwt(t);
  t.mock.timers.enable({ apis: ["Date"], now: 1e12 });
  const brief = bearer(await sign({ exp: 1e9 + 60 }));
  await callers.identify(brief);
  idp.behaviour.intercept = () => new Response("Down", { status: 503 });
  t.mock.timers.tick(900_000);
  await refusal(callers, brief, /expired/);
});

for (const [outage, response] of [
  ["an error status", () => new Response("Down", { status: 500 })],
  ["a page that is no JSON", () => new Response("<html>")],
  ["a document that is no key set", () => Response.json({})],
]) {
  test(`${outage} from the issuer is a 503 that passes, and brings no storm of requests`, async (t) => {
    const { idp, callers, sign } = await withJwt(t);
    t.mock.timers.enable({ apis: ["Date"], now: Date.now() });
    const incoming = bearer(await sign());
    idp.behaviour.intercept = (path) => (path === "/jwks" ? response() : undefined);
    for (let round = 0; round < 5; round++) {
      await assert.rejects(callers.identify(incoming), { status: 503, message: /signing keys/ });
    }
    assert.equal(idp.seen.paths.filter((path) => path === "/jwks").length, 1);
    idp.behaviour.intercept = () => undefined;
    t.mock.timers.tick(1000);
    assert.equal((await callers.identify(incoming)).name, `${idp.issuer}#42`);
  });
}

test("jwksUri takes the place of discovery, which believes only the issuer's own metadata", async (t) => {
  const { idp, callers, sign } = await withJwt(t);
  idp.behaviour.metadata = { issuer: "https://other.example" };
  await assert.rejects(callers.identify(bearer(await sign())), {
    status: 503,
    message: /set auth.jwt.jwksUri/,
  });
  const direct = await authenticator({
    jwt: { issuer: "idp", audience: AUDIENCE, jwksUri: `${idp.issuer}/jwks` },
  });
  assert.equal((await direct.identify(bearer(await sign({ iss: "idp" })))).name, "idp#42");
});

test("the 401 names the metadata, whose resource is one that the client accepts", async (t) => {
  const { idp, callers } = await withJwt(t);
  const forwarded = { "X-Forwarded-Host": "bridge.example", "X-Forwarded-Proto": "https" };
  for (const [headers, from, origin, resource] of [
    [{}, "127.0.0.1", "http://127.0.0.1:8808", "http://127.0.0.1:8808/mcp/files"],
    [{ Host: "bridge.example" }, "10.0.0.1", "https://bridge.example", AUDIENCE],
    [forwarded, "127.0.0.1", "https://bridge.example", AUDIENCE],
    [forwarded, "10.0.0.1", "http://127.0.0.1:8808", "http://127.0.0.1:8808/mcp/files"],
    [{ Host: 'a", scope="all' }, "10.0.0.1", "http://localhost:8808", "http://localhost:8808/mcp/files"],
  ]) {
    const url = "/.well-known/oauth-protected-resource/mcp/files";
    assert.equal(
      await refusal(callers, request(headers, { from, url: "/mcp/files?x=1" }), /required/),
      `Bearer realm="mcp-bridge", resource_metadata="${origin}${url}"`,
    );
    assert.deepEqual(callers.metadata(request(headers, { from, url })), {
      resource,
      authorization_servers: [idp.issuer],
      bearer_methods_supported: ["header"],
    });
  }
  assert.equal(callers.metadata(request({}, { url: "/.well-known/oauth-protected-resources" })), undefined);
});

test("required scopes are in the metadata and in each challenge, and a token without one gets a 403", async (t) => {
  const { idp, sign } = await withJwt(t);
  const callers = authenticator({
    jwt: { issuer: idp.issuer, audience: AUDIENCE, scopes: ["mcp", "tools"] },
  });
  const metadata = callers.metadata(request({}, { url: "/.well-known/oauth-protected-resource/mcp" }));
  assert.deepEqual(metadata.scopes_supported, ["mcp", "tools"]);
  assert.match(await refusal(callers, request(), /required/), /scope="mcp tools"/);
  const challenge = await refusal(
    callers,
    bearer(await sign({ scope: "mcp" })),
    /lacks the scope tools$/,
    403,
  );
  assert.match(challenge, /error="insufficient_scope".*scope="mcp tools"/);
  for (const claims of [{ scope: "tools x mcp" }, { scp: "mcp tools" }, { scp: ["mcp", "tools"] }])
    assert.equal((await callers.identify(bearer(await sign(claims)))).name, `${idp.issuer}#42`);
});

test("any one of several audiences will do, and the metadata names the one that was asked for", async (t) => {
  const { idp, sign } = await withJwt(t);
  const callers = authenticator({ jwt: { issuer: idp.issuer, audience: ["api://bridge", AUDIENCE] } });
  for (const aud of ["api://bridge", AUDIENCE])
    assert.ok(await callers.identify(bearer(await sign({ aud }))));
  await refusal(callers, bearer(await sign({ aud: "api://other" })), /aud claim/);
  const asked = request({ Host: "bridge.example" }, { url: "/.well-known/oauth-protected-resource/mcp/a" });
  assert.equal(callers.metadata(asked).resource, AUDIENCE);
});

test("the issuer's clock may be off by the leeway, and no more", async (t) => {
  const { idp, sign } = await withJwt(t);
  const callers = authenticator({ jwt: { issuer: idp.issuer, audience: AUDIENCE, leewayMs: 60_000 } });
  const now = Math.floor(Date.now() / 1000);
  assert.ok(await callers.identify(bearer(await sign({ nbf: now + 30, exp: now - 10 }))));
  await refusal(callers, bearer(await sign({ exp: now - 61 })), /expired/);
  await refusal(callers, bearer(await sign({ nbf: now + 600 })), /nbf/);
});

test("an issuer or keys on plain HTTP beyond loopback need allowHttp", () => {
  const load = (jwt) => top({ auth: { jwt: { audience: AUDIENCE, ...jwt } } });
  const [plain, secure] = ["http://idp.example", "https://idp.example"];
  for (const jwt of [
    { issuer: plain },
    { issuer: secure, jwksUri: plain },
    { issuer: plain, jwksUri: secure, clientId: "c" },
  ]) {
    assert.match(
      configRefusal(() => load(jwt)),
      /auth\.jwt.* plain HTTP.*allowHttp/,
    );
    load({ ...jwt, allowHttp: true });
  }
  load({ issuer: plain, jwksUri: secure });
});

test("a caller's tokens may overlap, and an update withdraws the old one", async () => {
  const callers = authenticator({ tokens: { ci: ["old", "new"] } });
  const ci = callers.identify(bearer("old"));
  assert.equal(callers.identify(bearer("new")), ci);
  callers.update(top({ auth: { tokens: { ci: "new" } } }).auth);
  assert.equal(await callers.standing(bearer("old"), ci), "withdrawn");
  assert.equal(await callers.standing(bearer("new"), ci), "valid");
});

test("a remembered JWT is checked again under new settings", async (t) => {
  const { idp, callers, sign } = await withJwt(t);
  const sent = bearer(await sign());
  const caller = await callers.identify(sent);
  assert.equal(await callers.standing(bearer(await sign({ exp: 1 })), caller), "expired");
  callers.update(top({ auth: { jwt: { issuer: idp.issuer, audience: "other" } } }).auth);
  assert.equal(await callers.standing(sent, caller), "withdrawn");
});
