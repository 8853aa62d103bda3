import { formatNumber } from "./report/markdown.ts";
import { type Entry, medians, type Outcome } from "./report/results.ts";
import type { Contender, Figures, Row } from "./row.ts";
import { runTrial, type TrialOptions } from "./trial.ts";

type RunOptions = TrialOptions & { readonly repeats: number };

/** Each repeat goes through all rows, so that a slow spell of the machine hits both sides of a ratio. */
export async function runRows(
  rows: readonly Row[],
  contenders: readonly Contender[],
  options: RunOptions,
): Promise<Entry[]> {
  const cells = rows.flatMap((row) =>
    contenders
      .filter(
        ({ role, hasRoute }) =>
          role === "bridge" ||
          ((role === "direct" ? row.direct : !row.alone) && hasRoute(row.client, row.server)),
      )
      .map((contender) => ({ row, contender, outcome: before(row, contender) })),
  );
  for (let repeat = 0; repeat < options.repeats; repeat++) {
    for (const cell of cells) {
      for (let sample = 0; sample < (cell.row.samples ?? 1); sample++) {
        if (cell.outcome.kind !== "measured" || options.signal.aborted) break;
        cell.outcome = await addTrial(cell.outcome.trials, cell.row, cell.contender, options);
      }
    }
  }
  return cells.map(({ row, contender: { name, role }, outcome }) => ({
    row: row.name,
    contender: name,
    role,
    outcome,
  }));
}

function before(row: Row, { name }: Contender): Outcome {
  const reason = row.without?.[name];
  return reason ? { kind: "left out", reason } : { kind: "measured", figures: {}, trials: [] };
}

async function addTrial(
  earlier: readonly Figures[],
  row: Row,
  contender: Contender,
  options: RunOptions,
): Promise<Outcome> {
  process.stderr.write(`${row.name.padEnd(24)}${contender.name.padEnd(14)}`);
  try {
    const figures = await runTrial(row, contender, options);
    console.error(
      Object.entries(figures)
        .map(([figure, value]) => `${figure} ${formatNumber(value)}`)
        .join("  "),
    );
    const trials = [...earlier, figures];
    return { kind: "measured", figures: medians(trials), trials };
  } catch (error) {
    const reason = error instanceof Error ? error.message : String(error);
    console.error(`failed: ${reason}`);
    return { kind: "failed", reason };
  }
}
