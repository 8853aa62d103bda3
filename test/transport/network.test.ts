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
import { provision } from "../support/provision.ts";
import { listen, sendJson } from "./rig.ts";

const run = promisify(execFile);
const folder = mkdtempSync(join(tmpdir(), "transport-"));
const [key, cert] = [join(folder, "key.pem"), join(folder, "cert.pem")];

before(async () => {
  const openssl = await provision("openssl", { debian: "openssl", conda: "openssl" });
  const request = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
  await run(openssl, [...request.split(" "), "-keyout", key, "-out", cert]);
});
after(() => rmSync(folder, { recursive: true }));

function serveTls(t) {
  const options = { key: readFileSync(key), cert: readFileSync(cert) };
  const server = createTlsServer(options, (_request, response) => sendJson(response, { id: 1, result: {} }));
  new WebSocketServer({ server }).on("connection", (socket) =>
    socket.on("message", () => socket.send('{"jsonrpc":"2.0","id":1,"result":{}}')),
  );
  return listen(t, server);
}

/** A proxy that tunnels to `host` alone, and lists what it was asked for. */
async function serveProxy(t, host) {
  const tunnels = [];
  const proxy = createServer().on("connect", ({ url }, socket) => {
    tunnels.push(url);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(socket, connectTcp(Number(host.split(":")[1]), "127.0.0.1"), socket, () => {});
  });
  return { url: `http://${await listen(t, proxy)}`, tunnels };
}

async function evaluate(expression, env) {
  const code = `
    const { connect, remote } = await import(${JSON.stringify(new URL("rig.ts", import.meta.url))});
    const { httpFetch } = await import(${JSON.stringify(new URL("../../src/transport/http-agent.ts", import.meta.url))});
    async function ping(url) {
      const { call, channel } = await connect({ after() {} }, remote(url));
      return call("ping").finally(() => channel.close());
    }
    console.log(JSON.stringify(await Promise.all(${expression})));`;
  const { stdout } = await run(process.execPath, ["--import=tsx", "--input-type=module", "-e", code], {
    env,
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

test("HTTPS_PROXY carries calls and fetches, unless NO_PROXY exempts the host", async (t) => {
  const host = await serveTls(t);
  const { url, tunnels } = await serveProxy(t, host);
  const env = { NODE_EXTRA_CA_CERTS: cert, HTTPS_PROXY: url };
  const call = `[ping("https://${host}")]`;
  assert.deepEqual(await evaluate(call, env), [{ result: {} }]);
  assert.deepEqual(await evaluate(`[httpFetch("https://${host}").then((r) => r.status)]`, env), [200]);
  assert.deepEqual(await evaluate(call, { ...env, NO_PROXY: "127.0.0.1" }), [{ result: {} }]);
  assert.deepEqual(tunnels, [host, host]);
});
