import type { Group, Row, Target, Workload } from "../row.ts";
import { agentBatches, twentyAfterOneQuestion, twentyCalls } from "../workloads/turns.ts";
import { atMost, FORWARD } from "./terms.ts";

function row(name: string, about: string, workload: Workload, ...targets: Target[]): Row {
  return { ...FORWARD, name: `turns/${name}`, about, workload, alone: true, direct: true, targets };
}

const timesDirect = (value: number) => atMost("total", value, "direct");
const FEW_WARNINGS = [atMost("warned", 10), atMost("misplaced", 0)];

export const turns: Group = {
  title: "Slow calls that may ask, beside a direct connection",
  rows: [
    row(
      "confirm",
      "20 calls ask, then work 5 s",
      twentyCalls({ beforeMs: 0, afterMs: 5000 }),
      timesDirect(1.25),
    ),
    row(
      "asked-once",
      "20 calls of a 2 s tool that has asked once",
      twentyAfterOneQuestion(2000),
      timesDirect(1.25),
    ),
    row(
      "late-named",
      "20 calls work 4 s, then ask, and repeat an argument",
      twentyCalls({ beforeMs: 4000, repeats: true, afterMs: 0 }),
      timesDirect(1.5),
    ),
    row(
      "late-unnamed",
      "the same, and repeat none",
      twentyCalls({ beforeMs: 4000, afterMs: 0 }),
      timesDirect(9 / 4),
    ),
    row("agent", "an agent's batches of 1 to 4 calls", agentBatches(1), ...FEW_WARNINGS),
    row("subagents", "three such agents", agentBatches(3), ...FEW_WARNINGS),
  ],
};
