// A team behind two replicas, with oidc-provider, a real browser, and the official clients and servers of both eras.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { createClient } from "@keyv/redis";
import * as v2 from "@modelcontextprotocol/client";
import { auth as v1Auth } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client as V1Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as V1Transport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema, ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";
import { serve } from "../../support/authorization-server.ts";
import { startBridge } from "../../support/bridge.ts";
import { startBrowser } from "../../support/browser.ts";
import { signIn, startIdentityProvider, TOKEN_EXCHANGE } from "../../support/identity-provider.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { runLogout, startFront } from "../../support/logins.ts";
import { connectOfficialClient, modernClient } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";
import { startProtectedServer } from "../../support/protected-server.ts";
import { startRedis } from "../../support/redis.ts";

const ERAS = ["modern", "legacy"];
const SECRET = "the bridge's+secret";
const capabilities = { elicitation: { url: {} } };

const [front, redis, browser] = await Promise.all([startFront(2), startRedis(), startBrowser()]);
const audience = front.url;
const registered = {
  client_id: "bridge",
  client_secret: SECRET,
  grant_types: ["authorization_code", TOKEN_EXCHANGE],
  redirect_uris: [`${front.origin}/oauth/signed-in`],
};
const company = await startIdentityProvider([registered], audience);
const vendor = await startIdentityProvider();
const servers = [];
const mcpServers = {};
for (const era of ERAS) {
  const [own, exchanged] = [
    await startProtectedServer(vendor, era),
    await startProtectedServer(company, era),
  ];
  servers.push(own, exchanged);
  mcpServers[`own-${era}`] = { url: own.url, oauth: { identity: "caller" } };
  const oauth = { grant: "token_exchange", clientId: "bridge", clientSecret: SECRET };
  mcpServers[`exchanged-${era}`] = { url: exchanged.url, oauth };
}
const config = {
  publicUrl: front.origin,
  redis: redis.url,
  credentialsKey: "a-key-that-the-replicas-share",
  logLevel: "trace",
  auth: {
    jwt: {
      issuer: company.issuer,
      audience,
      clientId: "bridge",
      clientSecret: SECRET,
      signInParams: { scope: "openid read" },
    },
    tokens: { ci: "the-token-of-ci" },
  },
  mcpServers,
  merged: { all: { servers: ["*"] } },
};
const monitor = await createClient({ url: redis.url }).connect();
const commands = [];
await monitor.monitor((command) => commands.push(command));
const replicas = await Promise.all([startBridge({ config }), startBridge({ config })]);
front.leadTo(replicas);
const landing = await serve((_request, reply) => reply.end("Back at the client"));

after(async () => {
  await Promise.all([browser.close(), ...replicas.map((replica) => replica.stop())]);
  monitor.destroy();
  await Promise.all([front.stop(), redis.stop()]);
  for (const party of [company, vendor, landing, ...servers]) party.close();
});

/** Gets a JWT for the bridge as an official client does: it discovers the issuer, registers, and opens the browser. */
async function signInToBridge(auth, serverUrl, page, name) {
  const kept = {};
  const provider = {
    redirectUrl: landing.origin,
    clientMetadata: {
      redirect_uris: [landing.origin],
      application_type: "native",
      token_endpoint_auth_method: "none",
      scope: "read",
    },
    redirectToAuthorization: (url) => page.goto(url.href),
  };
  for (const part of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
    provider[part] = () => kept[part];
    provider[`save${part[0].toUpperCase()}${part.slice(1)}`] = (value) =>
      void Object.assign(kept, { [part]: value });
  }
  await auth(provider, { serverUrl, scope: "read" });
  await signIn(page, name);
  const query = new URL(page.url()).searchParams;
  await auth(provider, { serverUrl, authorizationCode: query.get("code"), iss: query.get("iss") });
  return kept.tokens.access_token;
}

/** An official client. It accepts every URL question, and keeps the links. */
async function connect(t, era, server, jwt) {
  const url = `${front.url}/${server}`;
  const headers = { authorization: `Bearer ${jwt}` };
  const heard = { links: [], changes: 0 };
  const accept = ({ params }) => {
    heard.links.push(params.url);
    return { action: "accept" };
  };
  const changed = () => void heard.changes++;
  let client: v2.Client | V1Client;
  if (era === "modern") {
    client = await connectOfficialClient(url, {
      capabilities,
      headers,
      prepare: (made) => made.setRequestHandler("elicitation/create", accept),
    });
    client.setNotificationHandler("notifications/tools/list_changed", changed);
  } else {
    client = new V1Client({ name: "test-client", version: "1.0.0" }, { capabilities });
    client.setRequestHandler(ElicitRequestSchema, accept);
    client.setNotificationHandler(ToolListChangedNotificationSchema, changed);
    await client.connect(new V1Transport(new URL(url), { requestInit: { headers } }));
  }
  t.after(() => client.close());
  return {
    client,
    heard,
    tools: async () => (await client.listTools()).tools.map(({ name }) => name),
    call: async (name) => (await client.callTool({ name, arguments: {} })).content[0].text,
  };
}

async function person(t, name, era, server) {
  const page = await browser.newPerson();
  t.after(() => page.close());
  const jwt = await signInToBridge(era === "modern" ? v2.auth : v1Auth, `${front.url}/${server}`, page, name);
  const connection = await connect(t, era, server, jwt);
  if (era === "modern") await connection.client.listen({ toolsListChanged: true });
  return { ...connection, page, heading: () => page.getByRole("heading").textContent() };
}

for (const serverEra of ERAS) {
  test(`two people connect to a ${serverEra} server as themselves, and one who opens the other's link gets nowhere`, async (t) => {
    const server = `own-${serverEra}`;
    const ann = await person(t, `ann-${serverEra}`, "modern", server);
    const ben = await person(t, `ben-${serverEra}`, "legacy", server);
    for (const { tools } of [ann, ben]) assert.deepEqual(await tools(), ["connect"]);

    for (const [owner, other, account] of [
      [ann, ben, "ann@vendor"],
      [ben, ann, "ben@vendor"],
    ]) {
      const calling = owner.call("whoami");
      const link = await until(() => owner.heard.links[0]);
      assert.ok(link.startsWith(front.origin));
      const issued = vendor.grantTypes.length;
      assert.equal((await other.page.goto(link)).status(), 403);
      assert.equal(await other.heading(), "This link is for someone else");
      assert.deepEqual([await owner.tools(), vendor.grantTypes.length], [["connect"], issued]);

      await owner.page.goto(link);
      await signIn(owner.page, account);
      assert.equal(await owner.heading(), `Connected to ${server}`);
      assert.equal(await calling, account);
      await until(() => owner.heard.changes > 0);
      assert.deepEqual(await owner.tools(), ["read", "write", "whoami"]);
      await owner.page.goto(link);
      assert.equal(await owner.heading(), "This link has been used already");
    }

    await vendor.expireAccessTokens();
    for (let turn = 0; turn < 2; turn++) {
      assert.deepEqual([await ann.call("whoami"), await ben.call("whoami")], ["ann@vendor", "ben@vendor"]);
    }
    assert.deepEqual((await ben.client.listPrompts()).prompts, []);

    const lastToken = servers[2 * ERAS.indexOf(serverEra)].seen
      .findLast(({ authorization }) => authorization)
      .authorization.slice(7);
    assert.equal((await vendor.introspect(lastToken)).subject, "ben@vendor");
    const caller = `${company.issuer}#ben-${serverEra}`;
    const { code, output } = await runLogout(replicas[0].configFile, [
      "--server",
      server,
      "--caller",
      caller,
    ]);
    assert.deepEqual([code, await vendor.introspect(lastToken)], [0, undefined], output);
    assert.deepEqual(
      [await ben.tools(), await ben.tools(), await ann.call("whoami")],
      [["connect"], ["connect"], "ann@vendor"],
    );

    const again = ben.call("whoami");
    await ben.page.goto(await until(() => ben.heard.links[1]));
    assert.equal(await again, "ben@vendor");
  });

  test(`a ${serverEra} server sees each caller by its exchanged JWT, on whichever replica`, async (t) => {
    const server = `exchanged-${serverEra}`;
    const names = ERAS.map((era) => `${era}-client`);
    const people = await Promise.all(
      ERAS.map(async (era, at) => connect(t, era, server, await company.jwtOf(names[at]))),
    );
    company.refusedSubjects.add("banned");
    const as = (token) =>
      modernClient(`${front.url}/${server}`, { headers: { authorization: `Bearer ${token}` } });
    assert.match((await as(await company.jwtOf("banned")).callTool("whoami")).error.message, /invalid_grant/);
    assert.match((await as("the-token-of-ci").callTool("whoami")).error.message, /this caller has none/);

    for (let turn = 0; turn < 3; turn++) {
      for (const [at, { call }] of people.entries()) assert.equal(await call("whoami"), names[at]);
      await company.expireAccessTokens();
    }
    assert.equal(await people[0].call("write"), "write done");
  });
}

for (const era of ERAS) {
  test(`a ${era} client of a merged endpoint connects to each server apart`, async (t) => {
    const cyd = await person(t, `cyd-${era}`, era, "all");
    const ownTools = async () => (await cyd.tools()).filter((name) => /^own.*(connect|whoami)/.test(name));
    assert.deepEqual(await ownTools(), ["own-modern__connect", "own-legacy__connect"]);
    assert.equal(await cyd.call("exchanged-legacy__whoami"), `cyd-${era}`);
    for (const [at, server] of ["own-modern", "own-legacy"].entries()) {
      const calling = cyd.call(`${server}__connect`);
      await cyd.page.goto(await until(() => cyd.heard.links[at]));
      if (at === 0) await signIn(cyd.page, "cyd@vendor");
      assert.match(await calling, /You are logged in/);
      await until(async () => cyd.heard.changes > at && (await ownTools()).includes(`${server}__whoami`));
      assert.equal(await cyd.call(`${server}__whoami`), "cyd@vendor");
    }
  });
}

test("a legacy session goes on with a new JWT that reaches it through another replica", async (t) => {
  const [owner, other] = replicas.map(({ url }) => `${url}/exchanged-legacy`);
  const withJwt = async () => ({ headers: { authorization: `Bearer ${await company.jwtOf("dee")}` } });
  const session = await legacySession("streamable", owner, await withJwt());
  t.after(() => session.close());
  await company.expireAccessTokens();
  const { result } = await session.callTool("whoami", {}, { url: other, ...(await withJwt()) });
  assert.equal(result.content[0].text, "dee");
});

test("a token's holder connects through the form in a real browser", async (t) => {
  const ci = await connect(t, "modern", "own-modern", "the-token-of-ci");
  const page = await browser.newPerson();
  const calling = ci.call("connect");
  await page.goto(await until(() => ci.heard.links[0]));
  await page.getByLabel("Token").fill("the-token-of-ci");
  await page.getByRole("button", { name: "Continue" }).click();
  await signIn(page, "robot@vendor");
  assert.match(await calling, /You are logged in/);
  assert.equal(await ci.call("whoami"), "robot@vendor");
});

test("no caller's JWT has reached a server, and no token a log or Redis", () => {
  const sent = new Set(
    servers.flatMap(({ seen }) => seen.flatMap(({ authorization }) => authorization?.slice(7) ?? [])),
  );
  const kept = JSON.stringify([commands, replicas.map(({ logs }) => logs)]);
  assert.ok(sent.size > 8 && commands.length > 100);
  assert.doesNotMatch([...sent, kept].join(), /eyJ[\w-]+\.eyJ/);
  for (const token of [...sent, SECRET, "the-token-of-ci"]) assert.ok(!kept.includes(token));
});
