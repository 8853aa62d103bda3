// What the environment decides is read at start-up, so these clients are processes of their own.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { connect as connectTcp } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { after, before, test } from "node:test";
import { promisify } from "node:util";
import { WebSocketServer } from "ws";
import { beyondLoopback } from "../support/beyond-loopback.ts";
import { provision } from "../support/provision.ts";
import { listen, sendJson } from "./rig.ts";

const run = promisify(execFile);
const folder = mkdtempSync(join(tmpdir(), "transport-"));
const [key, cert] = [join(folder, "key.pem"), join(folder, "cert.pem")];

before(async () => {
  const openssl = await provision("openssl", { debian: "openssl", conda: "openssl" });
  const request =
    "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1,IP:0.0.0.0";
  await run(openssl, [...request.split(" "), "-keyout", key, "-out", cert]);
});
after(() => rmSync(folder, { recursive: true }));

const serveTls = (t) => serve(t, createTlsServer({ key: readFileSync(key), cert: readFileSync(cert) }));

function serve(t, server) {
  server.on("request", (_request, response) => sendJson(response, { id: 1, result: {} }));
  new WebSocketServer({ server }).on("connection", (socket) =>
    socket.on("message", () => socket.send('{"jsonrpc":"2.0","id":1,"result":{}}')),
  );
  return listen(t, server);
}

/** A proxy that tunnels to `host` alone, if it `admits` the request, and lists what it was asked for. */
async function serveProxy(t, host, admits = (_headers): boolean => true) {
  const tunnels = [];
  const proxy = createServer().on("connect", ({ url, headers }, socket) => {
    if (!admits(headers)) return void socket.end("HTTP/1.1 407 Who\r\n\r\n");
    tunnels.push(url);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(socket, connectTcp(Number(host.split(":")[1]), "127.0.0.1"), socket, () => {});
  });
  return { url: `http://${await listen(t, proxy)}`, tunnels };
}

async function evaluate(expression, env) {
  const code = `
    const { connect, remote } = await import(${JSON.stringify(new URL("rig.ts", import.meta.url))});
    const { httpFetch } = await import(${JSON.stringify(new URL("../../src/transport/http-client/agent.ts", import.meta.url))});
    const { proxyFor } = await import(${JSON.stringify(new URL("../../src/transport/proxy.ts", import.meta.url))});
    async function ping(url) {
      const { call, channel } = await connect({ after() {} }, remote(url));
      return call("ping").finally(() => channel.close());
    }
    console.log(JSON.stringify(await Promise.all(${expression})));`;
  const { stdout } = await run(process.execPath, ["--import=tsx", "--input-type=module", "-e", code], {
    env,
    timeout: 45_000,
  });
  return JSON.parse(stdout);
}

test("a private CA is trusted through NODE_EXTRA_CA_CERTS, and not otherwise", async (t) => {
  const host = await serveTls(t);
  const both = `[ping("https://${host}"), ping("wss://${host}")]`;
  assert.deepEqual(await evaluate(both, { NODE_EXTRA_CA_CERTS: cert }), [{ result: {} }, { result: {} }]);
  for (const { error } of await evaluate(both, {})) {
    assert.deepEqual(error.data, { reason: "upstream_unavailable", retryable: true });
    assert.match(error.message, /SELF_SIGNED/);
  }
});

for (const [variable, s, start] of [
  ["HTTPS_PROXY", "s", serveTls],
  ["HTTP_PROXY", "", (t) => serve(t, createServer())],
]) {
  test(`${variable} carries calls, WebSockets and fetches, except to loopback and NO_PROXY`, async (t) => {
    const near = await start(t);
    const far = beyondLoopback(near);
    const { url, tunnels } = await serveProxy(t, near);
    const env = { NODE_EXTRA_CA_CERTS: cert, [variable]: url };
    const ways = (host) => [
      `ping("http${s}://${host}").then(({ result }) => result)`,
      `ping("ws${s}://${host}").then(({ result }) => result)`,
      `httpFetch("http${s}://${host}").then(async (response) => (await response.json()).result)`,
    ];
    // One process for each, or they might share a tunnel.
    for (const way of ways(far)) {
      assert.deepEqual(await evaluate(`[${way}]`, env), [{}]);
      assert.deepEqual(tunnels.splice(0), [far], way);
    }
    assert.deepEqual(await evaluate(`[${ways(near)}]`, env), [{}, {}, {}]);
    assert.deepEqual(await evaluate(`[${ways(far)}]`, { ...env, NO_PROXY: far }), [{}, {}, {}]);
    assert.deepEqual(tunnels, []);
  });
}

test("a proxy's refusal of a WebSocket names its status", async (t) => {
  const near = await serveTls(t);
  const { url } = await serveProxy(t, near, () => false);
  const [{ error }] = await evaluate(`[ping("wss://${beyondLoopback(near)}")]`, { HTTPS_PROXY: url });
  assert.equal(error.data.status, 407);
});

/** A plain HTTP server on loopback and beyond it, and the address of a proxy to it. */
async function behindProxy(t, admits?) {
  const near = await serve(t, createServer());
  const { url } = await serveProxy(t, near, admits);
  return { near, far: beyondLoopback(near), proxy: new URL(url).host };
}

const ping = async (host, env) => (await evaluate(`[ping("http://${host}")]`, env))[0];

test("a proxy that is named without a scheme is an HTTP proxy", async (t) => {
  const { far, proxy } = await behindProxy(t);
  assert.deepEqual(await ping(far, { HTTP_PROXY: proxy }), { result: {} });
});

test("a proxy of a kind that cannot be used does no harm to a server on loopback", async (t) => {
  const { near, proxy } = await behindProxy(t);
  assert.deepEqual(await ping(near, { HTTPS_PROXY: `socks5h://${proxy}` }), { result: {} });
});

test("a proxy of a kind that cannot be used is named by its variable", async (t) => {
  const { far, proxy } = await behindProxy(t);
  const { error } = await ping(far, { HTTP_PROXY: `socks4://${proxy}` });
  assert.match(error.message, /^HTTP_PROXY must be/);
});

test("a proxy's user is sent even if it has no password", async (t) => {
  const admits = (headers) => headers["proxy-authorization"] === `Basic ${btoa("key:")}`;
  const { far, proxy } = await behindProxy(t, admits);
  assert.deepEqual(await ping(far, { HTTP_PROXY: `http://key@${proxy}` }), { result: {} });
});

test("a proxy's refusal of an HTTP request names its status", async (t) => {
  const { far, proxy } = await behindProxy(t, () => false);
  const { error } = await ping(far, { HTTP_PROXY: `http://${proxy}` });
  assert.match(error.message, /\b407\b/);
});

test("a proxy that never grants the tunnel fails the request within the time for connecting", async (t) => {
  const far = beyondLoopback(await serve(t, createServer()));
  const silent = createServer().on("connect", (_request, socket) => socket.on("error", () => {}));
  const { error } = await ping(far, { HTTP_PROXY: `http://${await listen(t, silent)}` });
  assert.deepEqual(error.data, { reason: "upstream_unavailable", retryable: true });
});

test("a SOCKS proxy is refused for a WebSocket, with the variables to change", async (t) => {
  const { far, proxy } = await behindProxy(t);
  const [{ error }] = await evaluate(`[ping("ws://${far}")]`, { HTTP_PROXY: `socks5://${proxy}` });
  assert.match(error.message, /not a SOCKS proxy.*HTTP_PROXY.*NO_PROXY/);
});

test("an entry of NO_PROXY is an IP range, or a host and its subdomains, on one port or all", async () => {
  const env = {
    http_proxy: "http://127.0.0.1:1",
    NO_PROXY:
      "A.test, .b.test *.c.test,d.test:443,10.0.0.0/8,fd00::/8,[2001:db8::1],2001:db8::2,[2001:db8::3]:81,192.0.2.0/99",
  };
  const proxied = {
    "https://a.test": false,
    "ws://mcp.a.test:81": false,
    "https://b.test": false,
    "https://mcp.c.test": false,
    "wss://d.test": false,
    "http://localhost": false,
    "http://127.8.8.8": false,
    "http://[::1]": false,
    "http://10.200.0.1:8080": false,
    "wss://[fd12::1]": false,
    "http://[2001:db8::1]": false,
    "http://[2001:db8:0::2]": false,
    "http://[2001:db8::3]:81": false,
    "http://[2001:db8::3]": true,
    "http://192.0.2.1": true,
    "http://10.0.0.1.test": true,
    "http://d.test": true,
    "https://extra.test": true,
  };
  const choices = `${JSON.stringify(Object.keys(proxied))}.map((url) => Boolean(proxyFor(new URL(url))))`;
  assert.deepEqual(await evaluate(choices, env), Object.values(proxied));
  assert.ok(!(await evaluate(choices, { ...env, NO_PROXY: "*" })).includes(true));
});
