import { readFileSync } from "node:fs";

export function isRunning(pid: number): boolean {
  try {
    // An orphan that nobody reaps still takes signals.
    if (process.platform === "linux") return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}
