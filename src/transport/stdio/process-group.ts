import { type ChildProcessWithoutNullStreams, spawn as spawnPlainly, spawnSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";

const WINDOWS = process.platform === "win32";
/** Windows needs help to run the `.cmd` files that npm installs, such as `npx`. */
const spawn = WINDOWS ? (await import("cross-spawn")).default : spawnPlainly;
const GRACE_MS = 1000;
const POLL_MS = 10;

/** The leaders of the groups that may still have a member. */
const leaders = new Set<number>();

/** It listens for the end of the process only while there are groups. */
function killAll(): void {
  for (const leader of leaders) signalGroup(leader, "SIGKILL");
}

/** Starts a command, with no shell, as the leader of a group that does not outlive this process. */
export function spawnGroup(
  command: string,
  args: readonly string[],
  options: { readonly cwd: string | undefined; readonly env: NodeJS.ProcessEnv },
): ChildProcessWithoutNullStreams {
  const child = spawn(command, args, { ...options, detached: !WINDOWS, windowsHide: true });
  if (child.pid !== undefined && leaders.add(child.pid).size === 1) process.on("exit", killAll);
  return child as ChildProcessWithoutNullStreams;
}

/**
 * Asks a group to end, then makes it. The last wait is bounded too: a zombie that nobody reaps stays a
 * member.
 */
export async function endGroup(leader: number): Promise<void> {
  for (const signal of ["SIGTERM", "SIGKILL"] as const) {
    let alive = signalGroup(leader, signal);
    for (let waited = 0; alive && waited < GRACE_MS; waited += POLL_MS) {
      await sleep(POLL_MS);
      alive = signalGroup(leader, 0);
    }
    if (!alive) break;
  }
  if (leaders.delete(leader) && leaders.size === 0) process.off("exit", killAll);
}

/** Says whether the group had a member. */
function signalGroup(leader: number, signal: NodeJS.Signals | 0): boolean {
  try {
    if (!WINDOWS) return process.kill(-leader, signal);
    // Windows has neither groups nor signals, but can end the tree under a process that still lives.
    process.kill(leader, 0);
    if (signal !== 0) spawnSync("taskkill", ["/pid", String(leader), "/t", "/f"], { windowsHide: true });
    return true;
  } catch {
    return false;
  }
}
