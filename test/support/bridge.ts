// Runs the built program. A bridge that a failed test leaves behind ends with the test's process.

import { type ChildProcess, spawn } from "node:child_process";
import { EventEmitter, on } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { newStateHome } from "./state-directory.ts";

export const MAIN = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

const LOG_DEADLINE_MS = 60_000;
const STOP_GRACE_MS = 3000;

export interface BridgeOptions {
  args?: string[];
  /** Written to a file, which `--config` names. */
  config?: object;
  /** Added to this process's environment. */
  env?: Record<string, string>;
  /** The program of another release. */
  main?: string;
}

/** A line that is no JSON object is `{ raw }`. */
export type LogLine = Record<string, unknown>;

export type Bridge = Awaited<ReturnType<typeof startBridge>>;

const running = new Set<ChildProcess>();
const folders: string[] = [];

process.on("exit", () => {
  for (const child of running) child.kill();
  for (const folder of folders) rmSync(folder, { recursive: true, force: true });
});

/** The settings of a server that runs a TypeScript file of test/servers. */
export function testServer(file: string, ...args: string[]) {
  const path = fileURLToPath(new URL(`../servers/${file}`, import.meta.url));
  return { command: process.execPath, args: ["--import", import.meta.resolve("tsx"), path, ...args] };
}

/** The command line of a bridge on `--listen stdio`, in the shape that the SDKs' stdio transports take. */
export function stdioBridge(options: BridgeOptions = {}) {
  const { command, args, env } = commandLine("stdio", options);
  return { command, args, env };
}

/** Starts a bridge on a free port, unless `args` has a `--listen` of its own, and waits until it listens. */
export async function startBridge(options: BridgeOptions = {}) {
  const { command, args, env, configFile } = commandLine("http://127.0.0.1:0/mcp", options);
  const child = spawn(command, args, { env, stdio: ["ignore", "ignore", "pipe"] });
  running.add(child);

  const logs: LogLine[] = [];
  const changes = new EventEmitter().setMaxListeners(0);
  createInterface({ input: child.stderr }).on("line", (line) => {
    logs.push(parseLine(line));
    changes.emit("change");
  });
  const exited = new Promise<{ code: number | null; signal: string | null }>((resolve) => {
    child.on("close", (code, signal) => {
      running.delete(child);
      changes.emit("change");
      resolve({ code, signal });
    });
  });

  /** Only a test that waits for the bridge is kept alive by it. */
  function awaitExit() {
    child.ref();
    (child.stderr as Socket).ref();
    return exited;
  }

  /** The first line, past or future, that fits. */
  async function waitForLog(predicate: (line: LogLine) => unknown): Promise<LogLine> {
    const deadline = setTimeout(() => changes.emit("change", "late"), LOG_DEADLINE_MS);
    const events = on(changes, "change");
    try {
      for (let late = false; ; [late] = (await events.next()).value) {
        const line = logs.find(predicate);
        if (line) return line;
        if (!late && running.has(child)) continue;
        const tail = logs.slice(-20).map((entry) => JSON.stringify(entry));
        throw new Error(
          `The bridge ${late ? "never logged" : "exited before"} ${predicate}\n${tail.join("\n")}`,
        );
      }
    } finally {
      clearTimeout(deadline);
      await events.return?.();
    }
  }

  /** Asks the bridge to stop, cuts its drain short if that takes long, and kills it as a last resort. */
  async function stop() {
    child.kill();
    const again = setTimeout(() => child.kill(), STOP_GRACE_MS);
    const kill = setTimeout(() => child.kill("SIGKILL"), 3 * STOP_GRACE_MS);
    const exit = await awaitExit();
    clearTimeout(again);
    clearTimeout(kill);
    return exit;
  }

  child.unref();
  (child.stderr as Socket).unref();
  const listening = await waitForLog((line) => line.msg === "listening" && line.url).catch(async (error) => {
    await stop();
    throw error;
  });

  return {
    url: String(listening.url),
    pid: Number(child.pid),
    configFile,
    logs,
    waitForLog,
    kill: (signal: NodeJS.Signals = "SIGTERM") => child.kill(signal),
    get exited() {
      return awaitExit();
    },
    stop,
  };
}

function commandLine(listen: string, { args = [], config, env, main = MAIN }: BridgeOptions) {
  const folder = mkdtempSync(join(tmpdir(), "mcp-bridge-test-"));
  folders.push(folder);
  const configFile = join(folder, "bridge.config.json");
  if (config) writeFileSync(configFile, JSON.stringify(config));
  return {
    command: process.execPath,
    args: [main, "--listen", listen, ...(config ? ["--config", configFile] : []), ...args],
    env: { ...process.env, XDG_STATE_HOME: newStateHome(), ...env } as Record<string, string>,
    configFile,
  };
}

function parseLine(line: string): LogLine {
  try {
    return line.startsWith("{") ? JSON.parse(line) : { raw: line };
  } catch {
    return { raw: line };
  }
}
