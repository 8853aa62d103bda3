// systemd's protocols, spoken by the test itself. Node has no datagram Unix sockets, so a script takes the notifications.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { bridgeFor, configFile, get, mirror, scratch } from "../../cli/rig.ts";
import { MAIN } from "../../support/bridge.ts";
import { reportOf } from "../../support/ledger.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";

const mcpServers = { a: mirror() };

/** Starts a bridge with listening sockets from descriptor 3 on. `sockets` has each one's `listen` options by name. */
async function activate(t, sockets, config = {}, env = {}) {
  const servers = Object.values(sockets).map((options) => createServer().listen(options));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const fds = servers.map((server) => server._handle.fd);
  const args = [process.execPath, MAIN, "--config", configFile(t, { mcpServers, ...config })];
  const child = spawn("sh", ["-c", 'export LISTEN_PID=${LISTEN_PID:-$$}; exec "$@"', "sh", ...args], {
    env: {
      ...process.env,
      LISTEN_FDS: `${fds.length}`,
      LISTEN_FDNAMES: Object.keys(sockets).join(":"),
      ...env,
    },
    stdio: ["ignore", "ignore", "pipe", ...fds],
  });
  const exited = once(child, "close").then(([code]) => code);
  t.after(() => child.kill() && exited);
  const links = fds.map((fd) => readlinkSync(`/proc/self/fd/${fd}`));
  const urls = servers.map((server) => `http://127.0.0.1:${server.address().port}`);
  for (const server of servers) server.close();
  const lines = [];
  createInterface({ input: child.stderr }).on("line", (line) => lines.push(line));
  const listening = () => eventually(() => JSON.parse(lines.find((line) => line.includes('"listening"'))));
  return { urls, links, lines, exited, listening };
}

const LOOPBACK = { host: "127.0.0.1", port: 0 };

test("the service manager hears of readiness, each reload and the stop, in order", async (t) => {
  const folder = scratch(t);
  const socket = join(folder, "notifications");
  writeFileSync(join(folder, "systemd-notify"), '#!/bin/sh\necho "$*" >> "$NOTIFY_SOCKET"\n', {
    mode: 0o755,
  });
  const env = { NOTIFY_SOCKET: socket, PATH: folder + delimiter + process.env.PATH };
  const bridge = await bridgeFor(t, { config: { mcpServers }, env });
  assert.equal(reportOf(await modernClient(bridge.url).callTool("mirror")).env.NOTIFY_SOCKET, undefined);
  bridge.kill("SIGHUP");
  await bridge.waitForLog(({ msg }) => msg === "reloaded");
  writeFileSync(bridge.configFile, "{");
  bridge.kill("SIGHUP");
  await bridge.waitForLog(({ msg }) => msg === "the reload changed nothing");
  await bridge.stop();
  assert.match(
    readFileSync(socket, "utf8"),
    /^READY=1\n(RELOADING=1 MONOTONIC_USEC=\d+\nREADY=1\n){2}STOPPING=1\n$/,
  );
});

test("without systemd-notify the bridge says so, and serves", async (t) => {
  const bridge = await bridgeFor(t, {
    config: { mcpServers },
    env: { NOTIFY_SOCKET: "/absent", PATH: scratch(t) },
  });
  assert.equal((await bridge.waitForLog(({ msg }) => /systemd-notify failed/.test(msg))).code, "ENOENT");
  reportOf(await modernClient(bridge.url).callTool("mirror"));
});

test("a request that waits on an inherited socket is served, and no server inherits the socket", async (t) => {
  const { urls, links, listening } = await activate(t, { admin: LOOPBACK, "mcp-bridge.socket": LOOPBACK });
  const [admin, main] = urls;
  const { env, fds } = reportOf(await modernClient(`${main}/mcp`).callTool("mirror", { fds: true }));
  assert.deepEqual(
    Object.keys(env).filter((name) => name.startsWith("LISTEN_")),
    [],
  );
  assert.ok(fds.length > 2);
  assert.deepEqual(
    fds.filter((link) => links.includes(link)),
    [],
  );
  assert.deepEqual([(await get(admin, "/readyz")).status, (await get(main, "/readyz")).status], [200, 404]);
  assert.equal((await listening()).url, `${main}/mcp`);
});

test("an inherited socket on loopback checks Host, whatever listen says", async (t) => {
  const config = { listen: "http://0.0.0.0:1/rpc", auth: { anonymous: true } };
  const { urls } = await activate(t, { main: LOOPBACK }, config);
  const client = modernClient(`${urls[0]}/rpc`);
  reportOf(await client.callTool("mirror"));
  assert.equal((await client.callTool("mirror", {}, { headers: { host: "rebound.example" } })).status, 403);
});

test("sockets that cannot be served stop the start", async (t) => {
  for (const [sockets, config, message] of [
    [{ main: { path: join(scratch(t), "unix") } }, {}, /must be TCP/],
    [{ one: LOOPBACK, two: LOOPBACK }, {}, /one socket for clients/],
    [{ main: LOOPBACK }, { listen: "stdio" }, /listen is stdio/],
  ]) {
    const { exited, lines } = await activate(t, sockets, config);
    assert.equal(await exited, 2);
    assert.match(lines.join("\n"), message);
  }
});

test("sockets that were meant for another process are left alone", async (t) => {
  const config = { listen: "http://127.0.0.1:0/mcp" };
  const { listening } = await activate(t, { one: LOOPBACK, two: LOOPBACK }, config, { LISTEN_PID: "1" });
  reportOf(await modernClient((await listening()).url).callTool("mirror"));
});
