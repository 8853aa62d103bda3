// Runs other makers' programs where they can reach nothing but loopback, and leave nothing behind.

import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { PATH } from "./install.ts";

const NAMESPACES = ["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"];
/**
 * An empty /run hides the sockets of the machine's services. The shell stays, as the first process, to reap
 * orphans. When it ends, the kernel ends all the others.
 */
const FIRST_PROCESS = ["sh", "-c", 'ip link set lo up && mount -t tmpfs none /run && "$@"; exit', "sh"];

/**
 * Runs a TypeScript file on Node 24, with a network and processes of its own. It starts in an empty HOME,
 * and gets none of the user's variables. Its promise has its output.
 */
export async function runInSandbox(file: string, args: string[] = [], timeout = 280_000) {
  const HOME = mkdtempSync(join(tmpdir(), "peers-"));
  const TMPDIR = join(HOME, "tmp");
  mkdirSync(TMPDIR);
  const node = ["node", "--experimental-transform-types", "--no-warnings"];
  try {
    return await promisify(execFile)("unshare", [...NAMESPACES, ...FIRST_PROCESS, ...node, file, ...args], {
      cwd: HOME,
      env: { PATH, HOME, TMPDIR },
      maxBuffer: Number.POSITIVE_INFINITY,
      timeout,
      killSignal: "SIGKILL",
    });
  } finally {
    rmSync(HOME, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** Inside the sandbox: the ids of its running processes. */
export const processIds = () => [...commandLines().keys()];

function commandLines(): Map<number, string> {
  const found = new Map<number, string>();
  for (const pid of readdirSync("/proc").map(Number).filter(Number.isInteger)) {
    try {
      const line = readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ");
      // One that has ended, and is not yet reaped, has no command line.
      if (line) found.set(pid, line);
    } catch {
      // It ended after it was listed.
    }
  }
  return found;
}

/** Inside the sandbox: the command lines of the processes that are not among `earlier`, and do not end within `ms`. */
export async function leftBehind(earlier: number[], ms: number): Promise<string[]> {
  for (const deadline = performance.now() + ms; ; await sleep(100)) {
    const left = [...commandLines()].filter(([pid]) => !earlier.includes(pid)).map(([, line]) => line);
    if (left.length === 0 || performance.now() > deadline) return left;
  }
}
