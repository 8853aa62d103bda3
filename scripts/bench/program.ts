import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { newStateHome } from "../../test/support/state-directory.ts";
import type { Scope } from "./scope.ts";

const STOP_GRACE_MS = 5000;
/** /proc counts CPU time in hundredths of a second on every architecture that Node runs on. */
const MICROSECONDS_PER_TICK = 10_000;

export const MB = 1e6;

/** A file of programs/, compiled, so that no loader adds to its start-up time and memory. */
export function compiled(name: string): string {
  return fileURLToPath(new URL(`../../.cache/bench/${name}.js`, import.meta.url));
}

export const ANNOUNCE = ["--import", compiled("announce")];

/** A Node process of a trial, which fails if the process exits by itself. */
export class Program {
  readonly child: ChildProcessWithoutNullStreams;
  readonly startedAt = performance.now();
  readonly #logs = new EventEmitter();
  readonly #closed: Promise<unknown>;
  #stopping = false;

  constructor(scope: Scope, name: string, args: readonly string[], env: Record<string, string> = {}) {
    this.child = spawn(process.execPath, args, {
      env: { PATH: process.env.PATH, NODE_ENV: "production", XDG_STATE_HOME: newStateHome(), ...env },
    });
    this.child.stdin.on("error", () => {});
    let lastLines: string[] = [];
    createInterface({ input: this.child.stderr }).on("line", (line) => {
      lastLines = [...lastLines.slice(-9), line];
      const event = /"msg":"(listening|collected)"/.exec(line)?.[1];
      if (event) this.#logs.emit(event, JSON.parse(line));
    });
    this.#closed = once(this.child, "exit").then(([code, signal]) => {
      if (!this.#stopping)
        scope.fail(new Error(`${name} exited with ${code ?? signal}\n${lastLines.join("\n")}`));
    }, scope.fail);
    scope.defer(() => this.stop());
  }

  /** Waits until it listens. */
  async origin(): Promise<string> {
    this.child.stdout.resume();
    const [{ url }] = await once(this.#logs, "listening");
    return new URL(url).origin;
  }

  /** User and system time of all its threads, without its children's. */
  cpuMicroseconds(): number {
    const stat = readFileSync(`/proc/${this.child.pid}/stat`, "utf8");
    const [user, system] = stat
      .slice(stat.lastIndexOf(")") + 2)
      .split(" ")
      .slice(11, 13);
    return (Number(user) + Number(system)) * MICROSECONDS_PER_TICK;
  }

  /** In MB: now (VmRSS), or at the peak (VmHWM). */
  resident(field: "VmRSS" | "VmHWM"): number {
    const status = readFileSync(`/proc/${this.child.pid}/status`, "utf8");
    return (Number(new RegExp(`${field}:\\s+(\\d+)`).exec(status)?.[1]) * 1024) / MB;
  }

  /** In MB, after a forced collection. Needs the `collect` preload. */
  async heap(): Promise<number> {
    this.child.stdin.write("\n");
    const [{ bytes }] = await once(this.#logs, "collected");
    return bytes / MB;
  }

  /** The server that it started ends with it, since its stdin closes. */
  async stop(): Promise<void> {
    if (!this.#stopping) this.child.kill();
    this.#stopping = true;
    const kill = setTimeout(() => this.child.kill("SIGKILL"), STOP_GRACE_MS);
    await this.#closed;
    clearTimeout(kill);
  }
}
