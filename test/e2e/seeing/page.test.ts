// The page in a real browser, and the command that reads the same data.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get } from "node:http";
import { after, before, describe, test } from "node:test";
import { createBridge } from "../../../dist/index.js";
import { bridgeFor, holdPort, ledgerFor, MISSING, runBridge } from "../../cli/rig.ts";
import type { Wire } from "../../servers/conformance/fixture.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { startBridge } from "../../support/bridge.ts";
import { startBrowser } from "../../support/browser.ts";
import { bearer } from "../../support/fleet.ts";
import { WITH_TASKS } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually, until } from "../../support/polling.ts";
import { ASKABLE, retryOf } from "../../support/questions.ts";

const MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>';
const CRASHING = {
  command: process.execPath,
  args: ["-e", "console.error('No \\x1b[2Jdatabase at <b>db</b>'); process.exit(3)"],
};

let browser: Wire;
before(async () => {
  browser = await startBrowser();
});
after(() => browser?.close());

/** Opens the page. Nothing in it may throw, break the policy, or come from elsewhere. */
async function visit(t, url, path = "/ui") {
  const page = await browser.newPerson();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  page.on(
    "request",
    (request) => request.url().startsWith(new URL(url).origin) || faults.push(request.url()),
  );
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(new URL(path, url).href);
  const card = (name) => page.getByRole("region", { name, exact: true });
  const shows = (name, pattern) =>
    eventually(async () => assert.match(await card(name).innerText(), pattern));
  return { page, card, shows };
}

async function statusOf(url, path, headers = {}) {
  const [response] = await once(get(new URL(path, url), { headers, agent: false }), "response");
  return response.resume().statusCode;
}

describe("on loopback without authentication", () => {
  const server = new Puppet({ tools: [{ name: MARKUP, description: "<i>Dangerous</i>" }] });
  let remote: Wire;
  let bridge: Wire;
  let client: Wire;
  before(async () => {
    remote = await serveOnStdio(server);
    const mcpServers = { app: remote.settings, crashing: CRASHING, missing: MISSING };
    const merged = { dev: { servers: ["app"] }, broken: { servers: ["missing"], search: true } };
    bridge = await startBridge({ config: { mcpServers, merged, timeouts: { drainMs: 0 } } });
    client = modernClient(`${bridge.url}/app`, { capabilities: ASKABLE });
  });
  after(async () => {
    await bridge.stop();
    await remote.stop();
  });

  test("a call appears while it runs and when it is done, without its payloads", async (t) => {
    const { card, shows } = await visit(t, bridge.url);
    await shows("Latest calls", /No calls yet/);
    assert.deepEqual(server.received.entries, [], "The page must send a server nothing");
    const reply = client.callTool("slow", { word: "private" });
    await shows("Running", /slow on app/);
    (await server.next("slow")).say("private");
    await reply;
    await shows("Running", /No call is running/);
    await shows("Latest calls", /slow\s+app\s+local.*OK/s);
    await shows("Client eras", /100%\s+modern/);
    await card("Latest calls").getByRole("button", { name: /slow/ }).press("Enter");
    await shows("Latest calls", /tools\/call: ok/);
    const id = await card("Latest calls").locator(".details code").first().innerText();
    assert.doesNotMatch(await (await fetch(new URL(`/ui/data?call=${id}`, bridge.url))).text(), /private/);
  });

  test("a parked call shows and clears, and its time line has both rounds", async (t) => {
    const { card, shows } = await visit(t, bridge.url);
    const params = { name: "ask" };
    const parked = await client.request("tools/call", params);
    await shows("Waiting for an answer", /ask on app.*Asks local for a form/s);
    await shows("Servers", /1 parked/);
    const { stdout } = await runBridge(["status", bridge.url]);
    assert.match(stdout, /^app +up +legacy +1 +0 +1 +0$/m);
    assert.match(stdout, /Waiting for an answer \(1\)\n.* ask +on app +for local +needs a form/);

    await client.request("tools/call", retryOf(params, parked, "word"));
    await shows("Waiting for an answer", /No question is open/);
    await card("Latest calls").getByRole("searchbox").fill("ASK ok");
    await card("Latest calls").getByRole("button").click();
    await shows("Latest calls", /tools\/call: asked.*a form: accepted.*tools\/call: ok/s);
  });

  test("a legacy client's open question shows too", async (t) => {
    const { shows } = await visit(t, bridge.url);
    let answer: Wire;
    const session = await legacySession("sse", `${bridge.url}/app`, {
      answer: () => new Promise((resolve) => (answer = resolve)),
    });
    const reply = session.callTool("ask", {});
    await shows("Waiting for an answer", /ask on app/);
    (await until(() => answer))({ action: "decline" });
    await reply;
    await shows("Waiting for an answer", /No question is open/);
    await session.close();
  });

  test("a broken server is explained", async (t) => {
    const { card, shows } = await visit(t, bridge.url);
    await shows("Servers", /missing.*Failing.*"no-such-program-anywhere" was not found/s);
    await shows("Servers", /crashing.*Failing.*exited with code 3/s);
    await card("Servers")
      .getByRole("button", { name: /crashing/ })
      .click();
    await shows("Servers", /database at <b>db<\/b>/);
    const { servers } = JSON.parse((await runBridge(["status", "--json", bridge.url])).stdout);
    assert.deepEqual(
      servers.map(({ state }) => state),
      ["up", "failing", "failing"],
    );
  });

  test("a merged endpoint shows its servers, the failing ones, and its calls", async (t) => {
    const { shows } = await visit(t, bridge.url);
    await shows("Merged endpoints", /broken\s+with search.*failing: missing/s);
    const reply = modernClient(`${bridge.url}/dev`).callTool("app__held");
    const held = await server.next("held");
    await shows("Merged endpoints", /dev\s+1 call in flight\s+app/);
    const { stdout } = await runBridge(["status", bridge.url]);
    assert.match(stdout, /^MERGED +SEARCH +CALLS +SERVERS\ndev +no +1 +app\nbroken +yes +0 +missing$/m);
    held.say("");
    await reply;
  });

  test("markup in a tool's name stays text, and nothing overflows 400 px", async (t) => {
    const { page, card, shows } = await visit(t, bridge.url);
    await page.setViewportSize({ width: 400, height: 800 });
    await client.request("tools/list");
    const reply = client.callTool(MARKUP);
    (await server.next(MARKUP)).say("");
    await reply;
    await card("Servers").getByRole("button", { name: /^app/ }).click();
    await shows("Servers", /<img src=x.*<b>bold<\/b>\s+<i>Dangerous<\/i>/);
    await shows("Latest calls", /<img src=x.*<b>bold<\/b>/);
    assert.equal(await page.locator("img, b, i").count(), 0);
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 400);
  });

  test("a foreign Host or Origin is refused, and so is a visitor whom a proxy brings", async () => {
    for (const path of ["/ui", "/ui/main.js", "/ui/data"]) {
      assert.equal(await statusOf(bridge.url, path), 200);
      assert.equal(await statusOf(bridge.url, path, { host: "evil.example" }), 403);
      assert.equal(await statusOf(bridge.url, path, { origin: "https://evil.example" }), 403);
    }
    assert.equal(await statusOf(bridge.url, "/ui/data", { "x-forwarded-for": "192.0.2.1" }), 403);
    assert.equal(await statusOf(bridge.url, "/ui/..%2Fbridge.js"), 404);
  });
});

test("with authentication, a caller who is no admin gets nothing, and an admin sees payloads and a lost connection", async (t) => {
  const auth = { tokens: { ops: "ops-token", ann: "ann-token" }, admins: ["ops"] };
  const config = { auth, audit: { payloads: true }, mcpServers: { payroll: ledgerFor(t).server("modern") } };
  const bridge = await bridgeFor(t, { config });
  const client = modernClient(bridge.url, { ...bearer("ann-token"), capabilities: WITH_TASKS });
  await client.callTool("write", { key: "salaries", task: true, held: true });

  const { page, card, shows } = await visit(t, bridge.url);
  const enter = async (token) => {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
  };
  await enter("ann-token");
  await page.getByText('The caller "ann" is not in auth.admins').waitFor();
  assert.doesNotMatch(await page.content(), /payroll|salaries/);
  assert.equal(await statusOf(bridge.url, "/ui/data"), 401);
  const status = (MCP_BRIDGE_TOKEN) => runBridge(["status", bridge.url], { env: { MCP_BRIDGE_TOKEN } });
  const [nobody, ann, ops] = await Promise.all(["", "ann-token", "ops-token"].map(status));
  assert.deepEqual([nobody.code, nobody.stdout, ann.code, ann.stdout, ops.code], [1, "", 1, "", 0]);
  assert.match(nobody.stderr, /token in MCP_BRIDGE_TOKEN/);
  assert.match(ops.stdout, /write +on payroll +for ann +as a task/);

  await enter("ops-token");
  await card("Latest calls").getByRole("button", { name: /write/ }).click();
  await shows("Latest calls", /"key":"salaries"/);
  await bridge.stop();
  await page.getByRole("alert").getByText("The bridge does not answer").waitFor();
});

test("in an application, under a prefix, it loads its scripts although its origin is not in allowedOrigins", async (t) => {
  const auth = { callerHeader: "X-User", trustedProxies: ["192.0.2.1"], admins: ["ops"] };
  const mcpServers = { inner: ledgerFor(t).server("modern") };
  const bridge = await createBridge({ listen: false, logLevel: "silent", auth, mcpServers });
  const app = createServer((request, response) => {
    request.rawHeaders.push("X-User", "ops");
    bridge.handleRequest(request, response);
  });
  await once(app.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    app.close().closeAllConnections();
    return bridge.close();
  });
  const url = `http://127.0.0.1:${app.address().port}`;
  for (const path of ["/tools/ui", "/tools/ui/"]) await (await visit(t, url, path)).shows("Servers", /inner/);
  assert.equal(await statusOf(url, "/tools/ui/data", { origin: "https://evil.example" }), 403);
  assert.match((await runBridge(["status", `${url}/tools/mcp`])).stdout, /^inner /m);
});

test("status says so when no bridge answers", async () => {
  const { port, release } = await holdPort();
  await release();
  const { code, stderr } = await runBridge(["status", `http://127.0.0.1:${port}`]);
  assert.equal(code, 1);
  assert.match(stderr, /No bridge answers at .* \(ECONNREFUSED\)/);
});
