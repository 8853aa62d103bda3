// Loads that the benchmark's own client drives.
import type { Load } from "./measure.ts";

async function inLanes(lanes: number, more: () => boolean, step: () => Promise<unknown>): Promise<void> {
  const lane = async () => {
    while (more()) await step();
  };
  await Promise.all(Array.from({ length: lanes }, lane));
}

/** Keeps `lanes` steps in flight. A step checks its own reply. */
export function loopLoad(lanes: number, step: () => Promise<unknown>): Load {
  return async (seconds) => {
    const latencies: number[] = [];
    const start = performance.now();
    const running = () => performance.now() - start < seconds * 1000;
    await inLanes(lanes, running, async () => {
      const sent = performance.now();
      await step();
      latencies.push(performance.now() - sent);
    });
    const elapsed = (performance.now() - start) / 1000;
    const sorted = Float64Array.from(latencies).sort();
    const percentile = (share: number) => sorted[Math.floor(share * sorted.length)] ?? Number.NaN;
    return { calls: sorted.length, seconds: elapsed, p50: percentile(0.5), p99: percentile(0.99) };
  };
}

/** Makes `count` things, 32 at a time. */
export async function gather<T>(count: number, make: () => Promise<T>): Promise<T[]> {
  const made: T[] = [];
  let begun = 0;
  await inLanes(
    32,
    () => begun++ < count,
    async () => made.push(await make()),
  );
  return made;
}
