import { readFileSync } from "node:fs";
import { freemem, totalmem } from "node:os";

export interface Memory {
  /** What the machine has, or the cgroup allows if that is less. */
  readonly total: number;
  /** What more processes could take of it. */
  readonly available: number;
}

export function readMemory(): Memory {
  // macOS counts its caches as used, so that next to nothing ever looks free.
  if (process.platform === "darwin") return { total: totalmem(), available: totalmem() / 2 };
  const limit = process.constrainedMemory() || Infinity;
  if (limit >= totalmem()) return { total: totalmem(), available: freemem() };
  return { total: limit, available: Math.min(freemem(), process.availableMemory() + cachedFiles()) };
}

/** A cgroup counts cached files as used, though the kernel gives them up as soon as memory is needed. */
function cachedFiles(): number {
  try {
    const group = /^0::(.*)$/m.exec(readFileSync("/proc/self/cgroup", "utf8"))?.[1] ?? "/memory";
    const stat = readFileSync(`/sys/fs/cgroup${group}/memory.stat`, "utf8");
    return Number(/^inactive_file (\d+)$/m.exec(stat)?.[1] ?? 0);
  } catch {
    // The cgroup's files are not mounted where they usually are.
    return 0;
  }
}
