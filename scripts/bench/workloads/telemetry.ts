// Metrics cannot be switched off, so their cost is read from a CPU profile.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import type { Profiler } from "node:inspector";
import type { Workload } from "../row.ts";

const TELEMETRY = /\/dist\/telemetry\/|\/node_modules\/(prom-client|pino|sonic-boom|@opentelemetry)\//;

/** The profile's own clock. */
const microseconds = () => Number(process.hrtime.bigint() / 1000n);

/** Of the busy samples during the measurement, the percentage in telemetry code or in what that called. */
export function telemetryShare(workload: Workload): Workload {
  return {
    needs: "profile",
    async run(trial, proxy) {
      assert(trial.profile);
      const figures = await workload.run(trial, proxy);
      const until = microseconds();
      const from = until - trial.seconds * 1e6;
      await proxy.programs[0].stop();
      return { ...figures, telemetry: share(JSON.parse(readFileSync(trial.profile, "utf8")), from, until) };
    },
  };
}

function share(
  { nodes, samples = [], timeDeltas = [], startTime }: Profiler.Profile,
  from: number,
  until: number,
) {
  const inside = new Set<number>();
  // A node is listed before its children.
  for (const { id, callFrame, children = [] } of nodes) {
    if (inside.has(id) || TELEMETRY.test(callFrame.url))
      for (const each of [id, ...children]) inside.add(each);
  }
  assert(inside.size > 0, "The profile shows no telemetry code");
  const idle = nodes.find(({ callFrame }) => callFrame.functionName === "(idle)")?.id;

  let time = startTime;
  const busy = samples.filter((id, index) => {
    time += timeDeltas[index] ?? 0;
    return time >= from && time <= until && id !== idle;
  });
  return (100 * busy.filter((id) => inside.has(id)).length) / busy.length;
}
