// Warms a proxy up, then reads rate, latency, CPU and memory off a load.
import { setTimeout as sleep } from "node:timers/promises";
import type { Program } from "../program.ts";
import type { Figures, Running, Trial } from "../row.ts";

/** A slow load runs up to three times as long, to complete this many calls. */
const ENOUGH_CALLS = 25;
const QUIET_MS = 40;
/** V8 optimises by the count of calls, so a slow proxy needs more seconds to reach its best rate. */
const WARM_CALLS = 10_000;

export interface Sample {
  readonly calls: number;
  readonly seconds: number;
  readonly p50: number;
  readonly p99: number;
}

/** Rejects if any reply was wrong. */
export type Load = (seconds: number) => Promise<Sample>;

function total({ programs }: Running, read: (program: Program) => number): number {
  return programs.reduce((sum, program) => sum + read(program), 0);
}

export function peak(proxy: Running): number {
  return total(proxy, (program) => program.resident("VmHWM"));
}

/** Loads the proxy a second at a time, until it has served enough calls. Returns the last second's rate. */
export async function warmUp({ warmUpSeconds }: Trial, load: Load, enough = WARM_CALLS): Promise<number> {
  let rate = 0;
  for (let second = 0, served = 0; second < warmUpSeconds && served < enough; second++) {
    const { calls, seconds } = await load(1);
    served += calls;
    rate = calls / seconds;
  }
  return rate;
}

export async function measure(
  trial: Trial,
  proxy: Running,
  load: Load,
  warmCalls?: number,
): Promise<Figures> {
  const { seconds } = trial;
  const cpu = () => total(proxy, (program) => program.cpuMicroseconds());
  const needed = Math.ceil(ENOUGH_CALLS / (await warmUp(trial, load, warmCalls)));

  // wrk leaves calls behind, which must not count against the next load.
  let before = cpu();
  for (let earlier = -1, tries = 0; before !== earlier && tries < 50; tries++) {
    await sleep(QUIET_MS);
    [earlier, before] = [before, cpu()];
  }

  const { calls, seconds: elapsed, p50, p99 } = await load(Math.min(Math.max(seconds, needed), 3 * seconds));
  if (calls === 0) throw new Error(`No call completed in ${elapsed.toFixed(0)} s`);
  return { rate: calls / elapsed, p50, p99, cpu: (cpu() - before) / calls, peak: peak(proxy) };
}
