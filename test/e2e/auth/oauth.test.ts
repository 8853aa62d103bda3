import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { createClient } from "@keyv/redis";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";
import {
  AGREEING_BROWSER,
  NO_BROWSER,
  redirectFrom,
  startAuthorizationServer,
} from "../../support/authorization-server.ts";
import { MAIN, startBridge, stdioBridge } from "../../support/bridge.ts";
import { runLogout } from "../../support/logins.ts";
import { modernClient } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";
import { startProtectedServer } from "../../support/protected-server.ts";
import { startRedis } from "../../support/redis.ts";

async function setUp(t, settings = {}, serverSettings = {}) {
  const issuer = await startAuthorizationServer();
  const server = await startProtectedServer(issuer);
  const state = await mkdtemp(join(tmpdir(), "mcp-bridge-state-"));
  const config = {
    logLevel: "trace",
    ...settings,
    mcpServers: { crm: { url: server.url, ...serverSettings } },
  };
  const env = { XDG_STATE_HOME: state, BROWSER: NO_BROWSER };
  const daemons = [];
  let loginOutput = "";
  t.after(async () => {
    await Promise.all(daemons.map((daemon) => daemon.stop()));
    server.close();
    issuer.close();
    await rm(state, { recursive: true, force: true });
  });

  async function daemon() {
    const bridge = await startBridge({ config, env });
    daemons.push(bridge);
    return { ...bridge, ...modernClient(bridge.url) };
  }

  /** Runs `mcp-bridge login` as over SSH: `paste` turns the redirect's address into what the person types. */
  async function login({ configFile }, paste = (address) => address) {
    const child = spawn(process.execPath, [MAIN, "login", "--config", configFile], {
      env: { ...process.env, ...env },
    });
    t.after(() => child.kill());
    let output = "";
    child.stderr.on("data", (chunk) => {
      output += chunk;
    });
    createInterface({ input: child.stdout }).on("line", async (line) => {
      output += `${line}\n`;
      if (line.trim().startsWith(issuer.issuer))
        child.stdin.write(`${paste(await redirectFrom(line.trim()))}\n`);
    });
    const [code] = await once(child, "close");
    loginOutput += output;
    return { code, output };
  }

  /** Stops the daemons first, so that their logs are whole. */
  async function assertNoSecretIn(more = "", own = []) {
    await Promise.all(daemons.map((daemon) => daemon.stop()));
    const text = JSON.stringify(daemons.map(({ logs }) => logs)) + loginOutput + more;
    assert.ok(issuer.seen.secrets.length > 0);
    for (const secret of [...issuer.seen.secrets, ...own])
      assert.ok(!text.includes(secret), `${secret} was shown`);
  }

  return { issuer, server, state, config, env, daemon, login, assertNoSecretIn };
}

async function assertWorks(client, tool = "read", options?) {
  const { result, text } = await client.callTool(tool, {}, options);
  assert.equal(result?.content[0].text, `${tool} done`, text);
}

async function assertNeedsLogin(client, tool = "read", options?) {
  assert.equal((await client.callTool(tool, {}, options)).error.data.reason, "login_required");
}

/** The first refresh is answered only once the server has refused both daemons, so that they truly contend. */
async function assertOneRefresh({ issuer, server }, daemons) {
  for (const daemon of daemons) await assertWorks(daemon);
  let discoveries = 0;
  const contending = new Promise((resolve) => {
    issuer.behaviour.intercept = (path) => {
      if (path === "/token") return contending;
      if (++discoveries === daemons.length) resolve();
    };
  });
  issuer.expireAccessTokens();
  await Promise.all(daemons.map((daemon) => assertWorks(daemon)));
  assert.equal(issuer.refreshes(), 1);
  assert.equal(server.seen.at(-1).authorization, server.seen.at(-2).authorization);
}

test("a daemon names the login command, and picks up a login made by pasting the redirect", async (t) => {
  const { daemon, login, assertNoSecretIn } = await setUp(t);
  const bridge = await daemon();
  const { status, headers, error } = await bridge.callTool("read");
  assert.deepEqual(
    [status, headers["www-authenticate"], error.data.reason],
    [200, undefined, "login_required"],
  );
  assert.match(error.message, /crm.*mcp-bridge login/);

  const first = await login(bridge, (address) => `http://127.0.0.1/callback?state=other\n  ${address} `);
  assert.equal(first.code, 0, first.output);
  assert.match(first.output, /not the answer to this login.*crm: logged in/s);
  await assertWorks(bridge);
  assert.match((await login(bridge)).output, /crm: already logged in/);

  await assertNeedsLogin(bridge, "write");
  await login(bridge);
  await assertWorks(bridge, "write");
  await assertNoSecretIn();
});

test("a login that the person refuses exits with 1 and says why", async (t) => {
  const { issuer, daemon, login } = await setUp(t);
  issuer.behaviour.redirect = { code: "", error: "access_denied" };
  const { code, output } = await login(await daemon());
  assert.equal(code, 1);
  assert.match(output, /OAuth toward crm failed.*access_denied/);
});

test("on stdio a 401 opens the browser, and the waiting request goes on", async (t) => {
  const { issuer, config, env } = await setUp(t);
  const client = new Client({ name: "test-client", version: "1.0.0" });
  t.after(() => client.close());
  const command = stdioBridge({ config, env: { ...env, BROWSER: AGREEING_BROWSER } });
  await client.connect(new StdioClientTransport({ ...command, stderr: "ignore" }));
  assert.equal((await client.callTool({ name: "read" })).content[0].text, "read done");
  assert.equal(issuer.seen.authorizations.length, 1);
});

test("two processes with one rotating refresh token refresh once, and both go on", async (t) => {
  const rig = await setUp(t);
  const daemons = await Promise.all([rig.daemon(), rig.daemon()]);
  for (const daemon of daemons) await assertNeedsLogin(daemon);
  await rig.login(daemons[0]);
  await assertOneRefresh(rig, daemons);
  await rig.assertNoSecretIn();
});

test("replicas share one login and one refresh through Redis, which never sees a secret", async (t) => {
  const redis = await startRedis();
  const monitor = await createClient({ url: redis.url }).connect();
  const commands = [];
  await monitor.monitor((command) => commands.push(command));
  const credentialsKey = "a-long-key-that-the-replicas-share";
  const rig = await setUp(t, { redis: redis.url, credentialsKey });
  t.after(async () => {
    monitor.destroy();
    await redis.stop();
  });

  const daemons = await Promise.all([rig.daemon(), rig.daemon()]);
  for (const daemon of daemons) await assertNeedsLogin(daemon);
  const { code, output } = await rig.login(daemons[0]);
  assert.equal(code, 0, output);
  await assertOneRefresh(rig, daemons);
  assert.doesNotMatch(String(await readdir(rig.state, { recursive: true })), /credentials/);
  assert.match(commands.join("\n"), /"SET".*v1\.[\w-]+\.[\w-]+\./i);

  rig.issuer.behaviour.metadata = { revocation_endpoint: undefined };
  assert.match((await runLogout(daemons[0].configFile, [], rig.env)).output, /crm: logged out/);
  for (const daemon of daemons) await assertNeedsLogin(daemon);
  await rig.assertNoSecretIn(commands.join("\n"), [credentialsKey]);
});

test("callers' tokens and JWTs never go upstream, and they share the bridge's identity", async (t) => {
  const idp = await startAuthorizationServer();
  t.after(idp.close);
  const auth = {
    tokens: { ci: "the-token-of-the-ci-caller" },
    jwt: { issuer: idp.issuer, audience: "bridge" },
  };
  const { server, daemon, login, assertNoSecretIn } = await setUp(t, { auth });
  const bridge = await daemon();
  const own = [auth.tokens.ci, await idp.sign({ aud: "bridge", sub: "alice" })];
  const callers = own.map((token) => ({ headers: { authorization: `Bearer ${token}` } }));

  const refused = await bridge.callTool("read");
  assert.equal(refused.status, 401);
  const [, metadataUrl] = refused.headers["www-authenticate"].match(/resource_metadata="(.*)"/);
  const metadata = await (await fetch(metadataUrl)).json();
  assert.deepEqual([metadata.resource, metadata.authorization_servers], [bridge.url, [idp.issuer]]);

  await assertNeedsLogin(bridge, "read", callers[0]);
  await login(bridge);
  for (const caller of callers) await assertWorks(bridge, "read", caller);
  const sent = new Set(server.seen.flatMap(({ authorization }) => authorization ?? []));
  assert.match([...sent].join(), /^Bearer access-[\w-]+$/);
  for (const token of own) assert.ok(!JSON.stringify(server.seen).includes(token));
  await assertNoSecretIn("", own);
});

test("a server's 401 reaches clients of both eras as an error that names it, never as a 401", async (t) => {
  const { server, daemon } = await setUp(t, {}, { headers: { Authorization: "Bearer out-of-date" } });
  const bridge = await daemon();
  const params = {
    protocolVersion: "2025-11-25",
    capabilities: {},
    clientInfo: { name: "old", version: "1" },
  };
  const legacy = {
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params }),
    headers: { "mcp-protocol-version": undefined, "mcp-method": undefined },
  };
  for (const exchange of [await bridge.callTool("read"), await bridge.request("initialize", {}, legacy)]) {
    assert.deepEqual([exchange.status, exchange.headers["www-authenticate"]], [200, undefined]);
    assert.match(exchange.error.message, /crm.*401/);
  }
  assert.ok(server.seen.every(({ authorization }) => authorization === "Bearer out-of-date"));
});

test("logout revokes the shared login, and a running daemon needs a new one", async (t) => {
  const { issuer, server, env, daemon, login } = await setUp(t);
  const bridge = await daemon();
  await login(bridge);
  await assertWorks(bridge);
  const token = server.seen.at(-1).authorization.slice("Bearer ".length);
  await modernClient(bridge.url).listen({ toolsListChanged: true });
  await until(() => server.streams.size === 1);
  const { code, output } = await runLogout(bridge.configFile, [], env);
  await until(() => server.streams.size === 0);
  assert.deepEqual([code, output], [0, "crm: logged out, and the provider has revoked the login.\n"]);
  assert.equal(issuer.introspect(token), undefined);
  await assertNeedsLogin(bridge);
  assert.match((await runLogout(bridge.configFile, [], env)).output, /crm: has no login/);
});

test("merged on stdio, a server lists connect, and only calling that opens the browser", async (t) => {
  const { issuer, config, env } = await setUp(t);
  const other = await startProtectedServer(issuer, "legacy");
  t.after(other.close);
  const client = new Client({ name: "test-client", version: "1.0.0" });
  t.after(() => client.close());
  let changes = 0;
  client.setNotificationHandler(ToolListChangedNotificationSchema, () => void changes++);
  const mcpServers = { ...config.mcpServers, wiki: { url: other.url } };
  const command = stdioBridge({ config: { mcpServers }, env: { ...env, BROWSER: AGREEING_BROWSER } });
  await client.connect(new StdioClientTransport({ ...command, stderr: "ignore" }));
  const tools = async () => (await client.listTools()).tools.map(({ name }) => name);
  assert.deepEqual([await tools(), issuer.seen.authorizations], [["crm__connect", "wiki__connect"], []]);

  for (const server of ["crm", "wiki"]) {
    const before = changes;
    assert.match(
      (await client.callTool({ name: `${server}__connect` })).content[0].text,
      /You are logged in/,
    );
    await until(() => changes > before);
    assert.ok((await tools()).includes(`${server}__read`));
    assert.equal((await client.callTool({ name: `${server}__read` })).content[0].text, "read done");
  }
  assert.equal(issuer.seen.authorizations.length, 2);
});

test("merged on a daemon, connect names the login command, and its tools follow the login", async (t) => {
  const { daemon, login } = await setUp(t, { merged: { all: { servers: ["*"] } } });
  const bridge = await daemon();
  const merged = modernClient(`${bridge.url}/all`);
  const tools = async () => (await merged.request("tools/list")).result.tools.map(({ name }) => name);
  assert.deepEqual(await tools(), ["crm__connect"]);
  const listen = await merged.listen({ toolsListChanged: true });
  t.after(listen.close);
  await assertNeedsLogin(merged, "crm__connect");
  await login(bridge);
  await listen.next("notifications/tools/list_changed");
  assert.deepEqual(await tools(), ["crm__read", "crm__write", "crm__whoami"]);
});
