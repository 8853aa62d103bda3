import assert from "node:assert/strict";
import { mkdir, readdir, readFile, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { Links } from "../../../src/auth/oauth/caller/links.ts";
import { TokenExchange } from "../../../src/auth/oauth/caller/token-exchange.ts";
import { Vault } from "../../../src/auth/oauth/storage/vault.ts";
import { standAlone } from "../../../src/cluster/alone.ts";
import { emptyState, oauthRig, optionsFor } from "./rig.ts";

// The fixtures are what a release has written. Add new ones, and never change these.
const fixture = (name) => readFile(new URL(`fixtures/${name}`, import.meta.url), "utf8");
const { version: _, ...STORED } = JSON.parse(await fixture("credentials-v1.json"));
const SERVER = "https://crm.example/mcp";
const ID = "726a775b0116ca436b5614ae135a9a12";
const ALICE_ID = "9ed1705a45521f54fa71f562176055d1";

const replicas = () => ({ ...standAlone("replica"), shared: true });

async function opened(options?, logs?) {
  const vault = new Vault(optionsFor(SERVER, logs, options));
  await vault.reload();
  return vault;
}

test("a file in format 1 is found and read", async (t) => {
  const folder = await emptyState(t);
  await mkdir(folder, { recursive: true });
  await writeFile(join(folder, `${ID}.json`), await fixture("credentials-v1.json"));
  assert.deepEqual((await opened()).stored, STORED);
  assert.equal((await opened({ url: new URL("https://crm.example/other") })).grant, undefined);
  assert.equal((await opened({ oauth: { clientId: "other" } })).grant, undefined);
});

test("an encrypted record in format 1 opens with its key, and with no other", async () => {
  const cluster = replicas();
  const sealed = (await fixture("credentials-v1.sealed.txt")).trim();
  await cluster.records.put(`credentials:${ID}`, sealed, 600_000);
  assert.deepEqual((await opened({ cluster, credentialsKey: "fixture key" })).stored, STORED);

  const logs = [];
  const stranger = await opened({ cluster, credentialsKey: "another key" }, logs);
  assert.equal(stranger.grant, undefined);
  assert.match(logs.join(), /credentialsKey does not open them/);
  await stranger.locked(() => stranger.save({ grants: [], unmet: {} }));
  assert.equal(await cluster.records.get(`credentials:${ID}`), sealed);
});

test("a caller's own file in format 1 is found for that caller alone", async (t) => {
  const folder = await emptyState(t);
  await mkdir(folder, { recursive: true });
  await writeFile(join(folder, `${ALICE_ID}.json`), await fixture("credentials-v1.json"));
  assert.deepEqual((await opened({ caller: "alice" })).stored, STORED);
  for (const caller of ["bob", undefined]) assert.equal((await opened({ caller })).grant, undefined);
});

test("a login link's record in format 1 opens with the link's id", async () => {
  const { records } = replicas();
  await records.put("login-link:fixture", (await fixture("login-link-v1.sealed.txt")).trim(), 600_000);
  const link = { server: "crm", caller: "alice", proof: "jwt", step: "new", expiresAt: 1 };
  assert.deepEqual(await new Links(records).read("fixture"), link);
});

test("a caller's JWT that another replica stored in format 1 is the one that is exchanged", async (t) => {
  const { issuer, server } = await oauthRig(t);
  const cluster = replicas();
  const sealed = (await fixture("caller-jwt-v1.sealed.txt")).trim();
  await cluster.records.put(`credentials:${ALICE_ID}:jwt`, sealed, 600_000);
  // The record's key holds the server's URL, which must be the fixture's.
  const url = Object.defineProperty(new URL(server.url), "href", { value: SERVER });
  const oauth = { grant: "token_exchange" };
  const logins = new TokenExchange(
    optionsFor(SERVER, [], { url, cluster, oauth, credentialsKey: "fixture key" }),
  );
  await assert.rejects(logins.credentials("alice").authorization(), /invalid_client/);
  assert.equal(issuer.seen.tokenRequests[0].get("subject_token"), "the-jwt");
});

test("a login leaves one file, which only its owner can read", async (t) => {
  const { folder, logIn, file } = await oauthRig(t);
  await logIn();
  assert.equal((await readdir(folder)).length, 1);
  assert.equal((await stat(await file())).mode & 0o777, 0o600);
  assert.equal((await stat(folder)).mode & 0o777, 0o700);
});

for (const [kind, text, warning] of [
  ["damaged", '{"version":1,"grants":[{"accessToken":"hidden', /they are damaged/],
  ["newer", '{"version":2,"hidden":true}', /format 2, and this release reads format 1/],
]) {
  test(`a ${kind} file is reported, and only a login replaces it`, async (t) => {
    const { logs, bridge, logIn, file } = await oauthRig(t);
    await logIn();
    await writeFile(await file(), text);
    const { call } = bridge();
    await assert.rejects(call(), { reason: "login_required" });
    assert.match(logs.join(), warning);
    assert.doesNotMatch(logs.join(), /hidden/);
    assert.equal(await readFile(await file(), "utf8"), text);
    await logIn();
    assert.equal(await call(), 200);
  });
}

test("a state folder that cannot be used is named in the error", async (t) => {
  const { folder, logIn } = await oauthRig(t);
  await writeFile(dirname(folder), "");
  await assert.rejects(logIn(), { reason: "store_unavailable", message: /credentials for crm in .*ENOTDIR/ });
});

test("replicas without a key keep credentials out of the shared store, and say so", async (t) => {
  const { logs, logIn, file } = await oauthRig(t);
  const cluster = replicas();
  const put = t.mock.method(cluster.records, "put");
  await logIn({ cluster });
  assert.equal(put.mock.callCount(), 0);
  assert.match(await readFile(await file(), "utf8"), /access-/);
  assert.match(logs.join(), /Without credentialsKey, replicas do not share/);
});

test("a rotated token that the store did not take is still the one that is used", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  const options = { cluster: replicas(), credentialsKey: "key" };
  await logIn(options);
  t.mock.method(options.cluster.records, "put", () => Promise.reject(new Error("away")));
  const { call } = bridge(options);
  for (let round = 1; round <= 2; round++) {
    issuer.expireAccessTokens();
    assert.equal(await call(), 200);
    assert.equal(issuer.refreshes(), round);
  }
});

test("two servers of one replica that share credentials refresh once", async (t) => {
  const { issuer, bridge, logIn } = await oauthRig(t);
  const options = { cluster: replicas(), credentialsKey: "key" };
  await logIn(options);
  issuer.expireAccessTokens();
  assert.deepEqual(await Promise.all([bridge(options).call(), bridge(options).call()]), [200, 200]);
  assert.equal(issuer.refreshes(), 1);
});
