// Logins against oidc-provider, in a real browser.

import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { after, test } from "node:test";
import { startBrowser } from "../../support/browser.ts";
import { signIn, startIdentityProvider } from "../../support/identity-provider.ts";
import { oauthRig } from "./rig.ts";

const SECRET = "ab+c/d= %e";
const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
const person = {
  application_type: "native",
  redirect_uris: ["http://localhost/callback"],
  grant_types: ["authorization_code", "refresh_token"],
};
const robot = { grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };
const issuer = await startIdentityProvider([
  { ...person, client_id: "basic", client_secret: SECRET },
  { ...person, client_id: "post", client_secret: SECRET, token_endpoint_auth_method: "client_secret_post" },
  { ...robot, client_id: "robot", client_secret: SECRET },
  {
    ...robot,
    client_id: "signer",
    token_endpoint_auth_method: "private_key_jwt",
    jwks: { keys: [{ ...publicKey.export({ format: "jwk" }), kid: "k1" }] },
  },
]);
const browser = await startBrowser();
after(async () => {
  await browser.close();
  issuer.close();
});

async function rig(t) {
  const rig = await oauthRig(t);
  rig.server.behaviour.authorizationServer = issuer;
  issuer.grantTypes.length = 0;
  return rig;
}

const registered = { clientSecret: SECRET, redirectUri: "http://localhost/callback" };
for (const [client, own] of [
  ["that registers itself", {}],
  ["with a secret in Basic authentication", { ...registered, clientId: "basic" }],
  ["with a secret in the form", { ...registered, clientId: "post", tokenAuthMethod: "client_secret_post" }],
]) {
  test(`a client ${client} logs in, refreshes twice and steps up`, async (t) => {
    const { bridge, logIn } = await rig(t);
    const oauth = { issuer: issuer.issuer, ...own };
    const page = await browser.newPerson();
    await logIn({ oauth }, async (url) => {
      await page.goto(url.href);
      await signIn(page, "alice");
    });
    const { call } = bridge({ oauth });
    for (let round = 0; round < 2; round++) {
      await issuer.expireAccessTokens();
      assert.equal(await call(), 200);
    }
    assert.deepEqual(issuer.grantTypes, ["authorization_code", "refresh_token", "refresh_token"]);

    await assert.rejects(call("write"), { reason: "login_required" });
    await logIn({ oauth }, async (url) => void (await page.goto(url.href)));
    assert.equal(await call("write"), 200);
  });
}

for (const [proof, oauth] of [
  ["a secret", { clientId: "robot", clientSecret: SECRET }],
  [
    "a key",
    { clientId: "signer", keyId: "k1", privateKey: privateKey.export({ type: "pkcs8", format: "pem" }) },
  ],
]) {
  test(`client credentials work with ${proof}`, async (t) => {
    const { bridge } = await rig(t);
    assert.equal(
      await bridge({ oauth: { grant: "client_credentials", issuer: issuer.issuer, ...oauth } }).call(),
      200,
    );
    assert.deepEqual(issuer.grantTypes, ["client_credentials"]);
  });
}
