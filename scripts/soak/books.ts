// The account of every request, and of every promise that was broken.

import { setTimeout as sleep } from "node:timers/promises";
import type { Ledger } from "../../test/support/ledger.ts";

/** Far above every timeout of the bridge's. */
const HANG_MS = 60_000;
/** How long after a fault its consequences may still show. */
const AFTERMATH_MS = 8000;
const GOOD = ["complete", "input_required", "task", "left"];
/** No fault excuses these. */
const BUGS = ["hung", "internal"];

export const ANYTHING = "anything";
/** The kinds of outcome, and of other harm, that a fault may cause. */
export type Costs = readonly string[] | typeof ANYTHING;
/** Whether a request that was sent at `since` may end in this kind of failure with no fault. */
export type Expected = (kind: string, since: number) => boolean;

// biome-ignore lint/suspicious/noExplicitAny: the soak reaches into whatever came over the wire
export type Wire = any;
export type Outcome = {
  status?: number;
  result?: Wire;
  error?: Wire;
  notifications?: Wire[];
  left?: true;
  cause?: Error;
};

export class Tally extends Map<string, number> {
  add(name: string): void {
    this.set(name, (this.get(name) ?? 0) + 1);
  }

  get total(): number {
    return [...this.values()].reduce((sum, count) => sum + count, 0);
  }

  override toString(): string {
    const entries = [...this].sort(([, a], [, b]) => b - a);
    return entries.map(([name, count]) => `${name} ${count}`).join(", ");
  }
}

/** How often each kind of thing was tried, and how often it succeeded. */
export class Score {
  readonly tried = new Tally();
  readonly succeeded = new Tally();

  add(kind: string, succeeded: boolean): void {
    this.tried.add(kind);
    if (succeeded) this.succeeded.add(kind);
  }

  of(kind: string): string {
    return this.tried.has(kind) ? `${this.succeeded.get(kind) ?? 0} of ${this.tried.get(kind)}` : "";
  }
}

/** A request as its client saw it. */
interface Sent {
  readonly what: string;
  readonly endedAt: number;
  readonly status: number | undefined;
  readonly answered: boolean;
  /** A fault may have touched it. */
  readonly excused: boolean;
}

export class Books {
  readonly outcomes = new Tally();
  /** What else has happened that the run is there to test. */
  readonly events = new Tally();
  readonly violations: string[] = [];
  /** The keys of the calls whose results came back. */
  readonly succeeded = new Set<string>();
  /** The callers of those calls. */
  readonly served = new Set<string>();
  /** The keys of the calls whose tools the rules hid from start to end. */
  readonly forbidden = new Set<string>();
  /** By their JSON-RPC ids. */
  readonly requests = new Map<string, Sent>();
  /** When a replica was sent SIGKILL, and by when its clients had noticed. */
  readonly kills: { from: number; to: number }[] = [];
  sent = 0;
  readonly #faults: { name: string; costs: Costs; from: number; calmAt: number }[] = [];

  /** A violation names the last fault before it, which is where to begin the search for its cause. */
  check(condition: unknown, violation: string): void {
    if (condition) return;
    const last = this.#faults.at(-1);
    const after = last && ` [${((performance.now() - last.from) / 1000).toFixed(1)} s after: ${last.name}]`;
    this.violations.push(violation + (after ?? ""));
  }

  async fault<T>(name: string, costs: Costs, cause: () => Promise<T>): Promise<T> {
    const fault = { name, costs, from: performance.now(), calmAt: Number.POSITIVE_INFINITY };
    this.#faults.push(fault);
    const effect = await cause();
    fault.calmAt = performance.now() + AFTERMATH_MS;
    return effect;
  }

  /** Whether there has been a fault since then that may do this harm. */
  excuses(harm: string, since: number): boolean {
    return this.#faults.some(
      ({ costs, calmAt }) => calmAt > since && (costs === ANYTHING || costs.includes(harm)),
    );
  }

  /** Gives a request its id, and notes how it ends. One that rejects has lost its connection. */
  async account(what: string, send: (id: string) => Promise<Outcome>, expected?: Expected): Promise<Outcome> {
    const id = `request-${++this.sent}`;
    const started = performance.now();
    const request = send(id);
    const settled = new AbortController();
    const hung = sleep(HANG_MS, undefined, { signal: settled.signal }).catch(() => undefined);
    const outcome = await Promise.race([request.catch((cause): Outcome => ({ cause })), hung]);
    settled.abort();
    const kind = outcome ? kindOf(outcome) : "hung";
    this.outcomes.add(kind);
    const excused = !BUGS.includes(kind) && this.excuses(kind, started);
    const answered = Boolean(outcome?.result ?? outcome?.error);
    this.requests.set(id, { what, endedAt: performance.now(), status: outcome?.status, answered, excused });
    this.check(
      GOOD.includes(kind) || excused || (!BUGS.includes(kind) && expected?.(kind, started)),
      `${what}: ${kind}, for no reason. ${(outcome?.error ?? outcome?.cause)?.message ?? outcome?.result?.content?.[0]?.text ?? ""}`,
    );
    return outcome ?? {};
  }

  /** Compares the clients' account with the servers'. Gives the number of effects. */
  checkEffects(ledger: Ledger): number {
    const runs = new Tally();
    for (const { key } of ledger.entries("began")) runs.add(key);
    for (const [key, count] of runs)
      this.check(count === 1 || key.endsWith("-look"), `${key} ran ${count} times`);
    for (const key of this.forbidden) this.check(!runs.has(key), `${key} ran, though the rules hid its tool`);
    const effects = new Set(ledger.entries("effect").map(({ key }) => key));
    for (const key of this.succeeded) this.check(effects.has(key), `${key} succeeded, and had no effect`);
    this.check(
      this.sent === this.outcomes.total,
      `${this.sent - this.outcomes.total} requests have no outcome`,
    );
    return effects.size;
  }
}

function kindOf({ status, result, error, left }: Outcome): string {
  const complaint: string = error?.message ?? (result?.isError ? result.content[0].text : "");
  if (complaint.includes("needs a login")) return "no login";
  if (complaint.includes("gave no list")) return "short list";
  if (result) return result.isError ? "tool error" : (result.resultType ?? "complete");
  if (!error) return left ? "left" : "cut off";
  if (error.data?.reason) return error.data.reason;
  // On a stream there is no status to tell by.
  if (status === 404 || /^No such server|has been removed/.test(complaint)) return "not found";
  return complaint.startsWith("Unknown tool") ? "unknown tool" : `error ${error.code}`;
}
