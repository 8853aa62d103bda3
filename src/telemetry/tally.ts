/** What the metrics count, in plain numbers: prom-client would hash a set of labels for each request. */

import { factsOf } from "../protocol/methods.ts";
import type { Era } from "../protocol/revisions.ts";

export type OutcomeLabel = "ok" | "tool_error" | "input_required" | "task" | "error" | "failed" | "cancelled";

/** What one server holds at this moment. */
export interface Holdings {
  readonly calls: number;
  readonly listeners: number;
  readonly sessions: number;
  readonly parked: number;
  readonly tasks: number;
}

/** The upper bounds of a histogram's buckets, in milliseconds. */
export const BOUNDS = [
  0.5,
  1,
  2.5,
  5,
  10,
  25,
  50,
  100,
  250,
  500,
  1000,
  2500,
  5000,
  15_000,
  60_000,
  300_000,
  Infinity,
];

export class Durations {
  /** Each duration is in one bucket only. */
  readonly buckets = BOUNDS.map(() => 0);
  milliseconds = 0;

  add(milliseconds: number): void {
    let index = 0;
    while (milliseconds > (BOUNDS[index] ?? Infinity)) index++;
    this.buckets[index] = (this.buckets[index] ?? 0) + 1;
    this.milliseconds += milliseconds;
  }
}

interface MethodTally {
  readonly outcomes: Record<Era, Record<OutcomeLabel, number>>;
  readonly durations: Durations;
}

export class ServerTally {
  /** One for each open server of this name: during a reload there are two. */
  readonly sources = new Set<{ readonly holdings: () => Holdings }>();
  readonly methods = new Map<string, MethodTally>();
  readonly floorWaits = new Durations();
  readonly questions = { known: 0, guessed: 0, refused: 0 };
  restarts = 0;

  request(method: string, era: Era, outcome: OutcomeLabel, milliseconds: number): void {
    const tally = this.methods.get(method) ?? this.#tallyOf(factsOf(method).label);
    tally.outcomes[era][outcome]++;
    tally.durations.add(milliseconds);
  }

  #tallyOf(label: string): MethodTally {
    const tally = this.methods.get(label) ?? {
      outcomes: { modern: noOutcomes(), legacy: noOutcomes() },
      durations: new Durations(),
    };
    this.methods.set(label, tally);
    return tally;
  }
}

export class Tally {
  readonly servers = new Map<string, ServerTally>();
  readonly relays = { sent: { ok: 0, failed: 0 }, served: { ok: 0, failed: 0 } };
  auditLinesLost = 0;
  clientSessions = () => 0;
}

function noOutcomes(): Record<OutcomeLabel, number> {
  return { ok: 0, tool_error: 0, input_required: 0, task: 0, error: 0, failed: 0, cancelled: 0 };
}
