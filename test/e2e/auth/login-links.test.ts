// Callers' own logins on one bridge: the link, its pages, and logging out.

import assert from "node:assert/strict";
import { readdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { createBridge } from "../../../src/index.ts";
import { runBridge } from "../../cli/rig.ts";
import { redirectFrom, startAuthorizationServer } from "../../support/authorization-server.ts";
import { cookieBrowser, runLogout, startFront } from "../../support/logins.ts";
import { modernClient } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";
import { startProtectedServer } from "../../support/protected-server.ts";
import { openSession } from "../../support/session-client.ts";
import { newStateHome } from "../../support/state-directory.ts";

const TOKENS = { ann: "token-of-ann", ben: "token-of-ben" };
const URL_MODE = { capabilities: { elicitation: { url: {} } } };
const listen = "http://127.0.0.1:0/mcp";
const CALLBACK = "/oauth/callback/";

async function setUp(
  t,
  { auth = { tokens: TOKENS }, crm = {}, era = "modern", timeouts = {}, merged = {} } = {},
) {
  const state = newStateHome();
  process.env.XDG_STATE_HOME = state;
  const [issuer, front] = [await startAuthorizationServer(), await startFront(1)];
  const server = await startProtectedServer(issuer, era);
  const config = {
    publicUrl: front.origin,
    auth,
    timeouts,
    merged,
    mcpServers: { crm: { url: server.url, oauth: { identity: "caller" }, ...crm } },
  };
  const configFile = join(state, "config.json");
  await writeFile(configFile, JSON.stringify(config));
  const bridge = await createBridge({ ...config, listen }, { log: { write() {} } });
  front.leadTo([bridge]);
  t.after(async () => {
    await bridge.close();
    await front.stop();
    server.close();
    issuer.close();
  });

  function as(name, headers = { authorization: `Bearer ${TOKENS[name]}` }) {
    const client = modernClient(front.url, { headers });
    const say = async (tool) => (await client.callTool(tool)).result.content[0].text;
    const link = async (tool = "connect") => (await say(tool)).match(/http\S+/)[0];
    async function logIn(tool?) {
      issuer.behaviour.person = name;
      assert.equal((await cookieBrowser().enter(await link(tool), TOKENS[name])).title, "Connected to crm");
    }
    const tools = async () => (await client.request("tools/list")).result.tools.map(({ name }) => name);
    return { ...client, say, link, logIn, tools };
  }
  const stored = () => readdir(join(state, "mcp-bridge", "credentials")).catch(() => []);
  const reload = (keys) =>
    bridge.reload({ ...config, listen, mcpServers: { crm: { ...config.mcpServers.crm, ...keys } } });
  return {
    issuer,
    server,
    front,
    as,
    stored,
    configFile,
    reload,
    logout: (...args) => runLogout(configFile, args),
  };
}

test("a client without URL mode gets the link in a result, and nothing reaches the server before the login", async (t) => {
  const { as, server } = await setUp(t);
  const ann = as("ann");
  const { result } = await ann.request("tools/list");
  assert.deepEqual(
    [result.tools.map(({ name }) => name), result.ttlMs, result.cacheScope],
    [["connect"], 0, "private"],
  );
  assert.equal((await ann.callTool("read")).result.isError, true);
  const links = await Promise.all([ann.link(), ann.link("read")]);
  const { error } = await ann.request("prompts/get", { name: "any" });
  assert.deepEqual([error.data.reason, error.data.url, links[1]], ["login_required", links[0], links[0]]);
  assert.deepEqual(server.seen, []);

  await ann.logIn();
  assert.deepEqual([await ann.say("whoami"), await as("ben").tools()], ["ann", ["connect"]]);
  assert.match(await ann.say("connect"), /You are logged in/);
});

test("call_read_only_tool names the way to a login, and does not call the tool unknown", async (t) => {
  const { as, front } = await setUp(t, { merged: { find: { servers: ["crm"], search: true } } });
  const { result } = await as("ann").callTool(
    "call_read_only_tool",
    { name: "crm__read" },
    { url: `${front.url}/find` },
  );
  assert.equal(result.content[0].text, "crm needs a login. Run crm__connect with call_tool first");
});

test("the tool policy never hides connect, and holds for the call that goes on after the login", async (t) => {
  const { as, server } = await setUp(t, { crm: { tools: { allow: ["whoami"] } } });
  const [ann, ben] = [as("ann"), as("ben")];
  await ben.logIn();
  assert.match(await ben.say("connect"), /You are logged in/);
  server.seen.length = 0;
  assert.deepEqual(await ann.tools(), ["connect"]);
  const { requestState, inputRequests } = (await ann.callTool("read", {}, URL_MODE)).result;
  await cookieBrowser().enter(inputRequests.connect.params.url, TOKENS.ann);
  const retry = {
    name: "read",
    arguments: {},
    requestState,
    inputResponses: { connect: { action: "accept" } },
  };
  assert.match((await ann.request("tools/call", retry, URL_MODE)).error.message, /Unknown tool/);
  assert.ok(server.seen.every((headers) => headers["mcp-name"] !== "read"));
  assert.deepEqual(await ann.tools(), ["whoami"]);
});

test("a call ends when its question is declined, or its login is refused at the provider", async (t) => {
  const { as, issuer, stored } = await setUp(t);
  const ann = as("ann");
  const { requestState, inputRequests } = (await ann.callTool("read", {}, URL_MODE)).result;
  const answer = (action) =>
    ann.request(
      "tools/call",
      { name: "read", arguments: {}, requestState, inputResponses: { connect: { action } } },
      URL_MODE,
    );
  assert.match((await answer("decline")).result.content[0].text, /did not open the page/);

  const waiting = answer("accept");
  issuer.behaviour.redirect = {
    code: "",
    error: "access_denied",
    error_description: "<script>alert(1)</script>",
  };
  const { html, headers } = await cookieBrowser().enter(inputRequests.connect.params.url, TOKENS.ann);
  assert.match(html, /access_denied: &#60;script&#62;/);
  assert.match(headers.get("content-security-policy"), /default-src 'none'/);
  assert.match((await waiting).result.content[0].text, /login failed/);
  assert.deepEqual(await stored(), []);
});

test("a link refuses a stranger, a wrong token and another site's form, and then still serves its owner", async (t) => {
  const { as, issuer, stored } = await setUp(t);
  const link = await as("ann").link();
  const { open, enter } = cookieBrowser();
  const longest = 32 * 1024 - "token=".length;
  assert.match((await open(link)).html, /<input name="token"/);
  for (const [page, title] of [
    [await enter(link, TOKENS.ben), "This link is for someone else"],
    [await enter(link, "a guess"), "That token is not valid"],

    [
      await enter(link, TOKENS.ann, { headers: { origin: "https://other.example" } }),
      "This form came from another site",
    ],
  ]) {
    assert.deepEqual([page.status, page.title], [403, title]);
  }
  assert.equal((await open(link.slice(0, -1))).title, "This link is not valid");
  assert.deepEqual([issuer.seen.paths, await stored()], [[], []]);
  assert.equal((await enter(link, TOKENS.ann.padEnd(longest + 1))).status, 413);
  assert.equal((await enter(link, TOKENS.ann.padEnd(longest))).status, 200);
  assert.equal((await enter(link, TOKENS.ann)).title, "This link has been used already");
});

test("the provider's answer counts only in the browser that proved itself, at its own address, once", async (t) => {
  const { as, issuer, stored } = await setUp(t);
  const own = cookieBrowser();
  const { location } = await own.enter(await as("ann").link(), TOKENS.ann, { stopAt: issuer.issuer });
  const callback = await redirectFrom(location);
  assert.equal((await cookieBrowser().open(callback)).title, "This login began in another browser");
  assert.equal((await own.open(callback.replace(`${CALLBACK}crm`, `${CALLBACK}other`))).status, 403);
  assert.deepEqual([issuer.seen.tokenRequests, await stored()], [[], []]);
  assert.equal((await own.open(callback)).title, "Connected to crm");
  assert.equal((await own.open(callback)).title, "This link has been used already");
  assert.equal(issuer.seen.registrations[0].redirect_uris[0], callback.split("?")[0]);
});

test("a link or an answer that comes late is refused, and the next call gives a new link", async (t) => {
  const { as, stored } = await setUp(t);
  const { open, enter } = cookieBrowser();
  const { location } = await enter(await as("ben").link(), TOKENS.ben, { stopAt: `${CALLBACK}crm?` });
  const link = await as("ann").link();
  t.mock.timers.enable({ apis: ["Date"], now: Date.now() + 600_001 });
  for (const page of [await enter(link, TOKENS.ann), await open(location)]) {
    assert.deepEqual([page.status, page.title], [410, "This link has expired"]);
  }
  assert.deepEqual(await stored(), []);
  assert.notEqual(await as("ann").link(), link);
});

test("a proxy's header proves a browser, and a token alone cannot prove a person whom it names", async (t) => {
  const { as } = await setUp(t, { auth: { callerHeader: "X-User", tokens: TOKENS } });
  const headers = { authorization: `Bearer ${TOKENS.ann}`, "x-user": "alice" };
  const link = await as("ann/alice", headers).link();
  assert.equal((await cookieBrowser().open(link)).title, "This browser is not known");
  assert.equal((await cookieBrowser().enter(link, TOKENS.ann)).title, "This link is for someone else");
  assert.equal((await cookieBrowser({ ...headers, "x-user": "bob" }).open(link)).status, 403);
  assert.equal((await cookieBrowser(headers).open(link)).title, "Connected to crm");
});

test("an anonymous caller gets no link", async (t) => {
  const { as } = await setUp(t, { auth: { anonymous: true, tokens: TOKENS } });
  assert.match((await as("nobody", {}).callTool("connect")).error.message, /this caller is anonymous/);
});

for (const era of ["modern", "legacy"]) {
  test(`a revoked login or a lacking scope leads to a new link, and affects nobody else on a ${era} server`, async (t) => {
    const { as, issuer, front } = await setUp(t, { era });
    const [ann, ben] = [as("ann"), as("ben")];
    await ann.logIn();
    await ben.logIn();
    issuer.revokeEverything("ann");
    const [lost, name] = await Promise.all([ann.say("whoami"), ben.say("whoami")]);
    assert.match(lost, /needs a login. Open http/);
    assert.deepEqual([name, await ann.tools()], ["ben", ["connect"]]);
    await ann.logIn();
    assert.equal(await ann.say("whoami"), "ann");

    await ben.logIn("write");
    assert.equal(await ben.say("write"), "write done");
    assert.equal(issuer.seen.authorizations.at(-1).get("scope"), "read write");
    issuer.revokeEverything();
    assert.equal((await fetch(`${front.origin}/readyz`)).status, 200);
  });
}

test("logout forgets one caller's login in a running bridge, even if the provider cannot revoke it", async (t) => {
  const { as, issuer, stored, logout } = await setUp(t);
  const [ann, ben] = [as("ann"), as("ben")];
  await ann.logIn();
  await ben.logIn();
  issuer.behaviour.metadata = { revocation_endpoint: undefined };
  assert.match((await logout()).output, /use --caller/);
  assert.match((await logout("--caller", "nobody")).output, /crm: has no login of "nobody"/);
  assert.equal(await ann.say("whoami"), "ann");
  assert.match(
    (await logout("--caller", "ann")).output,
    /crm: logged out. The provider offers no revocation/,
  );
  assert.deepEqual(
    [await ann.tools(), await ben.say("whoami"), (await stored()).length],
    [["connect"], "ben", 1],
  );

  issuer.behaviour.intercept = () => new Response(null, { status: 503 });
  const { code, output } = await logout("--caller", "ben");
  assert.deepEqual([code, await stored()], [1, []]);
  assert.match(output, /forgotten, but could not be revoked.*503/);
});

for (const era of ["modern", "legacy"]) {
  test(`logout closes that caller's stream from a ${era} server, and its listen hears of it and of the next login`, async (t) => {
    const { as, server, logout } = await setUp(t, { era });
    const [ann, ben] = [as("ann"), as("ben")];
    const listens = [];
    for (const person of [ann, ben]) {
      await person.logIn();
      listens.push(await person.listen({ toolsListChanged: true }));
      await until(() => server.streams.size === listens.length);
    }
    const [, bens] = server.streams;
    const changes = () =>
      listens[0].notifications.filter(({ method }) => method.endsWith("list_changed")).length;
    await logout("--caller", "ann");
    await until(() => server.streams.size === 1 && changes() > 0);
    assert.ok(server.streams.has(bens));
    const before = changes();
    await ann.logIn();
    await until(() => server.streams.size === 2 && changes() > before);
    for (const listen of listens) listen.close();
  });
}

test("a listen that began without a login hears of it, and is acknowledged once", async (t) => {
  const { as } = await setUp(t);
  const ann = as("ann");
  const stream = await ann.listen({ toolsListChanged: true });
  await ann.logIn();
  await until(() => stream.notifications.some(({ method }) => method === "notifications/tools/list_changed"));
  assert.equal(await ann.say("whoami"), "ann");
  assert.equal(stream.notifications.filter(({ method }) => method.endsWith("acknowledged")).length, 1);
  stream.close();
});

for (const era of ["modern", "legacy"]) {
  test(`a client of 2025-03-26 initialises before its login, and goes on with a ${era} server after it`, async (t) => {
    const { front } = await setUp(t, { era });
    const headers = { authorization: `Bearer ${TOKENS.ann}` };
    const session = await openSession(front.url, {
      headers,
      revision: "2025-03-26",
      capabilities: URL_MODE.capabilities,
    });
    const stream = await session.get();
    t.after(stream.close);
    assert.deepEqual(
      [session.hello.protocolVersion, session.hello.capabilities.tools],
      ["2025-03-26", { listChanged: true }],
    );
    assert.deepEqual((await session.request("logging/setLevel", { level: "info" })).result, {});
    const { result } = await session.callTool("whoami");
    assert.deepEqual(Object.keys(result), ["content", "isError"]);

    await cookieBrowser().enter(result.content[0].text.match(/http\S+/)[0], TOKENS.ann);
    await stream.next("notifications/tools/list_changed");
    assert.equal((await session.callTool("whoami")).result.content[0].text, "somebody");
  });
}

test("a legacy client that never answers the question with the link holds its call only for parkMs", async (t) => {
  const { front } = await setUp(t, { timeouts: { parkMs: 50 } });
  const session = await openSession(front.url, {
    headers: { authorization: `Bearer ${TOKENS.ann}` },
    ...URL_MODE,
  });
  assert.match((await session.callTool("connect")).error.message, /needs a login.*timeouts\.parkMs/);
});

test("after a reload has changed the JWT issuer, no caller's JWT is exchanged at the earlier one", async (t) => {
  const [earlier, next] = [await startAuthorizationServer(), await startAuthorizationServer()];
  const server = await startProtectedServer(earlier);
  const settingsFor = ({ issuer }) => ({
    listen,
    logLevel: "silent",
    auth: { jwt: { issuer, audience: "bridge" } },
    mcpServers: { crm: { url: server.url, oauth: { grant: "token_exchange", clientId: "bridge" } } },
  });
  const bridge = await createBridge(settingsFor(earlier));
  t.after(() => bridge.close().then(server.close).then(earlier.close).then(next.close));
  bridge.reload(settingsFor(next));
  const authorization = `Bearer ${await next.sign({ sub: "ann", aud: "bridge" })}`;
  const { error } = await modernClient(bridge.url, { headers: { authorization } }).callTool("read");
  assert.match(error.message, /its authorization server is .*, not /);
  assert.deepEqual(earlier.seen.tokenRequests, []);
});

test("the doctor finds the provider of callers' own logins, and login has nothing to do", async (t) => {
  const { issuer, configFile } = await setUp(t);
  const doctor = await runBridge(["doctor", "--json", "--config", configFile]);
  assert.deepEqual(JSON.parse(doctor.stdout).servers, [
    { name: "crm", login: "per-caller", ok: true, issuer: issuer.issuer },
  ]);
  assert.match((await runBridge(["login", "--config", configFile])).stdout, /no shared login/);
});

test("a session and a link outlast a reload that restarts their server", async (t) => {
  const { as, front, reload } = await setUp(t);
  const session = await openSession(front.url, { headers: { authorization: `Bearer ${TOKENS.ann}` } });
  const stream = await session.get();
  t.after(stream.close);
  const link = await as("ann").link();
  reload({ headers: { "x-region": "eu" } });
  await stream.next("notifications/tools/list_changed");
  assert.equal((await session.request("tools/list")).result.tools[0].name, "connect");

  await cookieBrowser().enter(link, TOKENS.ann);
  await stream.next("notifications/tools/list_changed");
  assert.equal((await session.callTool("whoami")).result.content[0].text, "somebody");
});
