// Authorization servers as they are found in the field.

import assert from "node:assert/strict";
import { createPublicKey, generateKeyPairSync, hash, X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { decodeJwt, decodeProtectedHeader } from "jose";
import { serve, startAuthorizationServer } from "../../support/authorization-server.ts";
import { beyondLoopback } from "../../support/beyond-loopback.ts";
import { oauthRig } from "./rig.ts";

const METADATA = "/.well-known/oauth-authorization-server";
const ROBOT = { grant: "client_credentials", clientId: "robot" };

const status = (status, body?) => (body ? Response.json(body, { status }) : new Response("<p>", { status }));
const answerAt = (issuer, at, answer) => {
  issuer.behaviour.intercept = (path) => (path === at ? answer() : undefined);
};

async function freePort() {
  const { origin, close } = await serve(() => {});
  close();
  return Number(new URL(origin).port);
}

for (const [fault, path, answer, message] of [
  ["502 for the metadata", METADATA, () => status(502), /HTTP 502/],
  ["429 for the metadata", METADATA, () => status(429), /HTTP 429/],
  ["a firewall's 403 for the metadata", METADATA, () => status(403), /cannot be loaded/],
  ["a maintenance page for the metadata", METADATA, () => status(200), /cannot be loaded/],
  ["404 in JSON for the token", "/token", () => status(404, { error: "not_found" }), /HTTP 404/],
  ["invalid_grant with a 500", "/token", () => status(500, { error: "invalid_grant" }), /HTTP 500/],
  ["a code of the provider's own", "/token", () => status(400, { error: "try_later" }), /needs a login/],
]) {
  test(`${fault} during a refresh is retryable, and keeps the login`, async (t) => {
    const { issuer, bridge, logIn } = await oauthRig(t);
    await logIn();
    issuer.expireAccessTokens();
    issuer.seen.paths.length = 0;
    answerAt(issuer, path, answer);
    await assert.rejects(bridge().call(), { message, retryable: true });
    assert.equal(issuer.seen.paths.includes("/token"), path === "/token");
    issuer.behaviour.intercept = () => undefined;
    assert.equal(await bridge().call(), 200);
    assert.equal(issuer.seen.authorizations.length, 1);
  });
}

test("a server that is its own issuer gets no refresh token at a guessed address", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  const url = new URL(`${issuer.issuer}/mcp`);
  issuer.behaviour.metadata = { issuer: `${issuer.issuer}/` };
  issuer.behaviour.redirect = { iss: `${issuer.issuer}/` };
  answerAt(issuer, "/mcp", () => status(401));
  await logIn({ url });
  answerAt(issuer, METADATA, () => status(404));
  const { credentials } = bridge({ url });
  const refusal = { status: 401, sent: await credentials.authorization(), attempt: 1 };
  await assert.rejects(credentials.recover(refusal), /metadata cannot be loaded/);
  assert.equal(issuer.refreshes(), 0);
});

test("a mistyped secret costs no login, and opens no browser", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  issuer.clients.set("bridge", { secret: "right" });
  const oauth = { issuer: issuer.issuer, clientId: "bridge", clientSecret: "right" };
  await logIn({ oauth });
  issuer.expireAccessTokens();
  const mistyped = bridge({ interactive: true, oauth: { ...oauth, clientSecret: "wrong" } });
  await assert.rejects(mistyped.call(), /invalid_client.*oauth\.clientSecret/);
  assert.equal(await bridge({ oauth }).call(), 200);
  assert.equal(issuer.seen.authorizations.length, 1);
});

for (const answer of [502, 200]) {
  test(`metadata is found behind a gateway that answers ${answer} for unknown paths`, async (t) => {
    const { issuer, logIn } = await oauthRig(t);
    const metadata = await (await fetch(issuer.issuer + METADATA)).json();
    const pages = {
      [METADATA]: () => status(answer),
      "/.well-known/openid-configuration": () => status(200, metadata),
    };
    issuer.behaviour.intercept = (path) => pages[path]?.();
    assert.equal(await logIn(), "logged-in");
  });
}

for (const [decodesBasic, requests] of [
  [true, 1],
  [false, 2],
]) {
  test(`a secret with reserved characters works where Basic is ${decodesBasic ? "" : "not "}decoded`, async (t) => {
    const { issuer, bridge } = await oauthRig(t);
    issuer.behaviour.decodesBasic = decodesBasic;
    issuer.clients.set("robot", { secret: "ab+c/d=" });
    assert.equal(
      await bridge({ oauth: { ...ROBOT, issuer: issuer.issuer, clientSecret: "ab+c/d=" } }).call(),
      200,
    );
    assert.equal(issuer.seen.tokenRequests.length, requests);
  });
}

test("tokenAuthMethod picks another method than the metadata's, and the refusal names it", async (t) => {
  const { issuer, bridge } = await oauthRig(t);
  issuer.clients.set("robot", { secret: "s" });
  issuer.behaviour.intercept = (path, form) =>
    path === "/token" && !form.has("client_secret") ? status(401) : undefined;
  const oauth = { ...ROBOT, issuer: issuer.issuer, clientSecret: "s" };
  await assert.rejects(bridge({ oauth }).call(), /invalid_client.*oauth\.tokenAuthMethod/);
  assert.equal(await bridge({ oauth: { ...oauth, tokenAuthMethod: "client_secret_post" } }).call(), 200);
});

for (const tokens of [
  { refresh_token: null },
  { refresh_token: "" },
  { scope: null, id_token: null, expires_in: null },
  { scope: ["read"], expires_in: "3600", token_type: undefined },
  { expires_in: "soon", token_type: "user" },
]) {
  test(`a token reply with ${JSON.stringify(tokens)} serves, and leaves a refresh token`, async (t) => {
    const { issuer, bridge, logIn, file } = await oauthRig(t);
    await logIn();
    issuer.behaviour.tokens = tokens;
    issuer.expireAccessTokens();
    assert.equal(await bridge().call(), 200);
    const [grant] = JSON.parse(await readFile(await file(), "utf8")).grants;
    assert.deepEqual([grant.refreshToken.startsWith("refresh-"), grant.scope], [true, "read"]);
  });
}

test("a token reply may be a form, and a refusal may come with HTTP 200", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  answerAt(issuer, "/token", () => status(200, { ok: false, error: "bad_verification_code" }));
  await assert.rejects(logIn(), /answered "bad_verification_code"/);
  answerAt(issuer, "/token", () => new Response("access_token=from-a-form&token_type=bearer"));
  await logIn();
  assert.equal(await bridge().credentials.authorization(), "Bearer from-a-form");
});

test("nulls, lists and gaps in metadata and in a registration do no harm", async (t) => {
  const { issuer, server, bridge } = await oauthRig(t);
  server.behaviour.metadata = { resource: [`${issuer.issuer}/other`, server.url], scopes_supported: null };
  issuer.behaviour.metadata = {
    scopes_supported: null,
    revocation_endpoint: "",
    response_types_supported: undefined,
  };
  issuer.clients.set("bare", {});
  answerAt(issuer, "/register", () =>
    status(200, { client_id: "bare", client_secret: null, logo_uri: null }),
  );
  assert.equal(await bridge({ interactive: true }).call(), 200);
});

test("a token request follows a redirect within its origin, and no other", async (t) => {
  const { issuer, logIn } = await oauthRig(t);
  const other = await startAuthorizationServer();
  t.after(other.close);
  issuer.behaviour.metadata = { token_endpoint: `${issuer.issuer}/moved` };
  answerAt(issuer, "/moved", () => Response.redirect(`${other.issuer}/token`, 307));
  await assert.rejects(logIn(), /HTTP 307/);
  assert.deepEqual(other.seen.paths, []);
  answerAt(issuer, "/moved", () => Response.redirect(`${issuer.issuer}/token`, 307));
  assert.equal(await logIn(), "logged-in");
});

test("redirectUri is sent as it is written, and one without a port gets callbackPort", async (t) => {
  const port = await freePort();
  for (const [oauth, sent] of [
    [{ redirectUri: `http://localhost:${port}/callback` }, `http://localhost:${port}/callback`],
    [{ redirectUri: `http://localhost:${port}` }, `http://localhost:${port}`],
    [{ redirectUri: "http://localhost/cb", callbackPort: port }, `http://localhost:${port}/cb`],
    [{ callbackPort: port }, `http://127.0.0.1:${port}/callback`],
  ]) {
    const { issuer, logIn } = await oauthRig(t);
    issuer.clients.set("bridge", { redirectUris: [sent] });
    assert.equal(await logIn({ oauth: { clientId: "bridge", ...oauth } }), "logged-in");
  }
});

test("a redirect port that is taken is named, with its settings", async (t) => {
  const { issuer, logIn } = await oauthRig(t);
  const oauth = { redirectUri: `${issuer.issuer}/callback` };
  await assert.rejects(logIn({ oauth }), /port \d+ .*EADDRINUSE.*oauth\.redirectUri/);
});

test("authorizationParams and tokenParams are sent, and a login without a refresh token names them", async (t) => {
  const { issuer, logs, logIn } = await oauthRig(t);
  issuer.behaviour.metadata = { scopes_supported: ["offline_access"] };
  issuer.behaviour.tokens = { refresh_token: null };
  const authorizationParams = { access_type: "offline", prompt: "" };
  await logIn({ oauth: { authorizationParams, tokenParams: { audience: "a&b" } } });
  const [query] = issuer.seen.authorizations;
  assert.deepEqual(
    [query.get("access_type"), query.get("scope"), query.has("prompt")],
    ["offline", "read offline_access", false],
  );
  assert.equal(issuer.seen.tokenRequests[0].get("audience"), "a&b");
  assert.match(logs.join(), /no refresh token.*oauth\.authorizationParams/);
});

test("a provider that declares no PKCE needs assumePkce, and gets a challenge all the same", async (t) => {
  const { issuer, logIn } = await oauthRig(t);
  issuer.behaviour.metadata = { code_challenge_methods_supported: undefined };
  await assert.rejects(logIn(), /does not declare PKCE.*oauth\.assumePkce/);
  assert.equal(await logIn({ oauth: { assumePkce: true } }), "logged-in");
  assert.equal(issuer.seen.authorizations[0].get("code_challenge_method"), "S256");
});

test("a refusal of resource names the provider's code and the setting, which leaves it out", async (t) => {
  const { issuer, server, bridge, logIn } = await oauthRig(t);
  const error_description = "AADSTS901002: The 'resource' request parameter is not supported. hunter2";
  issuer.behaviour.intercept = (path, form) =>
    path === "/token" && form.has("resource")
      ? status(400, { error: "invalid_request", error_description })
      : undefined;
  await assert.rejects(logIn(), /"invalid_request: AADSTS901002"; set oauth\.resource/);
  issuer.behaviour.redirect = { code: "", error: "invalid_target", error_description: "AADSTS9010010: No" };
  await assert.rejects(logIn(), /invalid_target: AADSTS9010010.*oauth\.resource/);

  issuer.behaviour.redirect = {};
  const oauth = { resource: false };
  await logIn({ oauth });
  const { credentials } = bridge({ oauth });
  assert.ok(await credentials.recover({ status: 401, sent: await credentials.authorization(), attempt: 1 }));
  assert.equal(issuer.seen.authorizations.at(-1).has("resource"), false);
  assert.equal(issuer.seen.tokenRequests.at(-1).get("scope"), "read");

  server.behaviour.metadata = { resource: "api://crm" };
  issuer.behaviour.intercept = () => undefined;
  await assert.rejects(logIn(), /another resource, "api:\/\/crm".*oauth\.resource/);
  await logIn({ oauth: { resource: "api://crm" } });
  assert.equal(issuer.seen.tokenRequests.at(-1).get("resource"), "api://crm");
});

test("an assertion names its key by certificate and keyId, and the refusal of a bare one names both", async (t) => {
  const { issuer, bridge } = await oauthRig(t);
  const privateKey = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({
    type: "pkcs8",
    format: "pem",
  });
  const certificate = await readFile(new URL("fixtures/certificate.pem", import.meta.url), "utf8");
  issuer.clients.set("robot", { publicKey: createPublicKey(privateKey) });
  const assertions = [];
  issuer.behaviour.intercept = (path, form) => {
    if (path !== "/token") return undefined;
    assertions.unshift(form.get("client_assertion"));
    const error = { error: "invalid_client", error_description: "AADSTS700027: No certificate was named" };
    return decodeProtectedHeader(assertions[0]).x5t ? undefined : status(401, error);
  };
  const oauth = { ...ROBOT, issuer: issuer.issuer, privateKey };
  await assert.rejects(bridge({ oauth }).call(), /AADSTS700027.*oauth\.certificate.*oauth\.keyId/);
  assert.equal(await bridge({ oauth: { ...oauth, certificate, keyId: "k1" } }).call(), 200);
  const { x5t, kid } = decodeProtectedHeader(assertions[0]);
  assert.deepEqual([x5t, kid], [hash("sha1", new X509Certificate(certificate).raw, "base64url"), "k1"]);
  await assert.rejects(bridge({ oauth: { ...oauth, assertionAudience: "elsewhere" } }).call());
  assert.equal(decodeJwt(assertions[0]).aud, "elsewhere");
});

test("metadata that names another issuer is refused, even the configured one, until metadataUrl trusts it", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  const named = `${issuer.issuer}/other`;
  issuer.behaviour.metadata = { issuer: named };
  issuer.behaviour.redirect = { iss: named };
  const metadataUrl = issuer.issuer + METADATA;
  for (const oauth of [{}, { issuer: named }]) {
    await assert.rejects(logIn({ oauth }), {
      message: new RegExp(`another issuer.*oauth.metadataUrl to "${metadataUrl}"`),
    });
  }
  await logIn({ oauth: { metadataUrl } });
  issuer.expireAccessTokens();
  assert.equal(await bridge({ oauth: { metadataUrl } }).call(), 200);
});

test("oauth.issuer picks among the authorization servers that a server lists", async (t) => {
  const { issuer, server, logIn } = await oauthRig(t);
  server.behaviour.metadata = { authorization_servers: [`${issuer.issuer}/first`, issuer.issuer] };
  assert.equal(await logIn({ oauth: { issuer: issuer.issuer } }), "logged-in");
});

test("a token endpoint on plain HTTP beyond loopback needs allowHttp", async (t) => {
  const { issuer, logIn } = await oauthRig(t);
  issuer.behaviour.metadata = { token_endpoint: `${beyondLoopback(issuer.issuer)}/token` };
  await assert.rejects(logIn(), /token endpoint is neither HTTPS.*oauth\.allowHttp/);
  assert.equal(await logIn({ oauth: { allowHttp: true } }), "logged-in");
});

test("metadata on plain HTTP beyond loopback needs allowHttp, even behind a redirect", async (t) => {
  const { issuer, server, logIn } = await oauthRig(t);
  const plain = beyondLoopback(issuer.issuer);
  server.behaviour.metadata = { authorization_servers: [plain] };
  await assert.rejects(logIn(), /metadata at "http:.*" is neither HTTPS.*oauth\.allowHttp/);
  assert.deepEqual(issuer.seen.paths, []);

  server.behaviour.metadata = {};
  const metadata = await (await fetch(issuer.issuer + METADATA)).json();
  const redirectTo = (origin) => {
    const pages = {
      [METADATA]: () => Response.redirect(`${origin}/moved`),
      "/moved": () => status(200, metadata),
    };
    issuer.behaviour.intercept = (path) => pages[path]?.();
  };
  redirectTo(plain);
  await assert.rejects(logIn(), /does not declare PKCE/);
  assert.ok(!issuer.seen.paths.includes("/moved"));
  assert.equal(await logIn({ oauth: { allowHttp: true } }), "logged-in");
  redirectTo(issuer.issuer);
  assert.equal(await logIn({ caller: "another" }), "logged-in");
});

for (const [what, start, most] of [
  ["metadata", METADATA, 5],
  ["a token request", "/hop/0", 3],
]) {
  test(`${what} may be redirected ${most} times, and no more`, async (t) => {
    const { issuer, logIn } = await oauthRig(t);
    const metadata = await (await fetch(issuer.issuer + METADATA)).json();
    if (start !== METADATA) issuer.behaviour.metadata = { token_endpoint: issuer.issuer + start };
    const redirected = (times) => {
      const hops = [start, ...Array.from({ length: times - 1 }, (_, at) => `/hop/${at + 1}`)];
      const places = [...hops, start === METADATA ? "/moved" : "/token"];
      issuer.behaviour.intercept = (path) => {
        if (path === "/moved") return status(200, metadata);
        return hops.includes(path)
          ? Response.redirect(issuer.issuer + places[hops.indexOf(path) + 1], 307)
          : undefined;
      };
      return logIn();
    };
    await assert.rejects(redirected(most + 1), new RegExp(`redirected more than ${most} times`));
    assert.equal(await redirected(most), "logged-in");
  });
}
