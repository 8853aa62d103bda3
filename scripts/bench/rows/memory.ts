import type { Group, Row, Setup, Target } from "../row.ts";
import { idleSessions, parkedCalls } from "../workloads/holdings.ts";
import { atMost, FORWARD } from "./terms.ts";

function sessions(count: number, ...targets: Target[]): Row {
  return {
    name: `sessions/${count}`,
    about: "idle legacy sessions on a modern server",
    client: "legacy http",
    server: "modern stdio",
    workload: idleSessions(count),
    without: { "byte relay": "it has no sessions" },
    targets,
  };
}

function parked(name: string, count: number, setup: Setup, ...targets: Target[]): Row {
  // Long enough that the first call is still parked when the last one is.
  const parkMs = 2000 + 1.3 * count;
  return {
    ...FORWARD,
    name: `parked/${name}`,
    about: `${count.toLocaleString("en")} parked calls${setup.replica ? ", with Redis" : ""}`,
    workload: parkedCalls(count, parkMs),
    setup: { ...setup, timeouts: { parkMs } },
    alone: true,
    targets,
  };
}

const TEN_THOUSAND = [atMost("grown", 100), atMost("left", 10)];

export const memory: Group = {
  title: "Memory for what is held",
  rows: [
    sessions(1000, atMost("grown", 50)),
    { ...sessions(10_000, atMost("held", 10, { row: "sessions/1000" })), alone: true },
    parked("1000", 1000, {}),
    parked("10000", 10_000, {}, ...TEN_THOUSAND, atMost("held", 10, { row: "parked/1000" })),
    parked("redis", 10_000, { replica: "owner" }, ...TEN_THOUSAND),
  ],
};
