// From trials to medians, and from medians to verdicts.
import { type Contender, FIGURES, type Figure, type Figures, type Row, type Target } from "../row.ts";

export type Outcome =
  | { readonly kind: "measured"; readonly figures: Figures; readonly trials: readonly Figures[] }
  | { readonly kind: "failed" | "left out"; readonly reason: string };

export interface Entry {
  readonly row: string;
  readonly contender: string;
  readonly role: Contender["role"];
  readonly outcome: Outcome;
}

export interface Verdict extends Target {
  readonly row: string;
  /** The contender or row that `of` came to mean. */
  readonly against: string | undefined;
  readonly measured: number | undefined;
  readonly verdict: "met" | "missed" | "not measured";
}

export const ALL_FIGURES = Object.keys(FIGURES) as Figure[];

export function figureOf(entry: Entry | undefined, figure: Figure): number | undefined {
  return entry?.outcome.kind === "measured" ? entry.outcome.figures[figure] : undefined;
}

export function medians(trials: readonly Figures[]): Figures {
  const figures: Figures = {};
  for (const figure of ALL_FIGURES) {
    const values = trials.flatMap((trial) => trial[figure] ?? []).sort((a, b) => a - b);
    const [low, high] = [values[(values.length - 1) >> 1], values[values.length >> 1]];
    if (low !== undefined && high !== undefined) figures[figure] = (low + high) / 2;
  }
  return figures;
}

export function judge(row: Row, entries: readonly Entry[]): Verdict[] {
  const bridgeIn = (name: string) => entries.find((entry) => entry.row === name && entry.role === "bridge");
  const rivals = entries.filter((entry) => entry.row === row.name);

  function reference({ figure, of, bound }: Target): Entry | undefined {
    if (typeof of === "object") return bridgeIn(of.row);
    if (of !== "best peer") return rivals.find((entry) => entry.contender === of);
    const merit = (entry: Entry) => Number(figureOf(entry, figure)) * (bound === "at least" ? 1 : -1);
    const peers = rivals.filter((entry) => entry.role === "peer" && entry.outcome.kind === "measured");
    return peers.sort((a, b) => merit(b) - merit(a))[0];
  }

  return (row.targets ?? []).map((target) => {
    const { figure, of, bound, value } = target;
    const other = reference(target);
    const against = typeof of === "object" ? of.row : (other?.contender ?? of);
    const [own, unit] = [figureOf(bridgeIn(row.name), figure), of ? figureOf(other, figure) : 1];
    const known = { ...target, row: row.name, against };
    if (own === undefined || unit === undefined)
      return { ...known, measured: undefined, verdict: "not measured" };
    const measured = target.beyond ? own - unit : own / unit;
    const met = bound === "at least" ? measured >= value : measured <= value;
    return { ...known, measured, verdict: met ? "met" : "missed" };
  });
}
