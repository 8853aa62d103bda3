// For tests that run the program as a command, or need a server that is odd in one way.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { type BridgeOptions, MAIN, startBridge } from "../support/bridge.ts";
import { createLedger } from "../support/ledger.ts";
import { eventually } from "../support/polling.ts";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const EVERYTHING = {
  command: process.execPath,
  args: [join(ROOT, "node_modules/@modelcontextprotocol/server-everything/dist/index.js"), "stdio"],
};
export const MISSING = { command: "no-such-program-anywhere" };

/** The settings of mirror-server.mjs. */
export const mirror = (...args: string[]) => ({
  command: process.execPath,
  args: [join(ROOT, "test/cli/mirror-server.mjs"), ...args],
});

export function scratch(t) {
  const folder = mkdtempSync(join(tmpdir(), "mcp-bridge-cli-"));
  t.after(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function configFile(t, config: object) {
  const file = join(scratch(t), "config.json");
  writeFileSync(file, JSON.stringify(config));
  return file;
}

export function ledgerFor(t) {
  const ledger = createLedger();
  t.after(() => ledger.remove());
  return ledger;
}

export async function bridgeFor(t, options: BridgeOptions) {
  const bridge = await startBridge(options);
  t.after(() => bridge.stop());
  return bridge;
}

/** Runs a program to its end. */
export async function run(command: string, args: string[], { env = {}, cwd = tmpdir() } = {}) {
  const child = spawn(command, args, {
    cwd,
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const [stdout, stderr, [code]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, "close"),
  ]);
  return { code, stdout, stderr };
}

export const runBridge = (args: string[], options?) => run(process.execPath, [MAIN, ...args], options);

/** Starts a program that leads to a bridge, in a process group that ends with the test. */
export function launch(t, command: string, args: string[], { env = {}, cwd = tmpdir() } = {}) {
  const child = spawn(command, args, { cwd, env: { ...process.env, ...env }, detached: true });
  const lines: string[] = [];
  for (const input of [child.stdout, child.stderr])
    createInterface({ input }).on("line", (line) => lines.push(line));
  const exited = once(child, "close").then(([code]) => code);
  t.after(() => {
    if (child.exitCode === null && child.signalCode === null) process.kill(-Number(child.pid), "SIGTERM");
    return exited;
  });
  /** The match in the first line of either stream that has one. */
  const said = (pattern: RegExp) =>
    eventually(
      () =>
        lines.map((line) => pattern.exec(line)).find(Boolean) ??
        assert.fail(`${pattern}\n${lines.join("\n")}`),
    );
  const listening = async () => JSON.parse((await said(/^\{.*"msg":"listening".*/))[0]);
  return { child, lines, exited, said, listening };
}

/** A loopback port that this process holds until `release`. */
export async function holdPort() {
  const server = createServer().listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return { port: (server.address() as AddressInfo).port, release: () => once(server.close(), "close") };
}

export async function get(url: string, path: string) {
  const response = await fetch(new URL(path, url));
  return { status: response.status, text: await response.text() };
}
