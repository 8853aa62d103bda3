// The account of every request, and of every promise that was broken.

import { setTimeout as sleep } from "node:timers/promises";
import type { Ledger } from "../../test/support/ledger.ts";

/** Far above every timeout of the bridge's. */
const HANG_MS = 60_000;
/** How long after a fault its consequences may still show. */
const AFTERMATH_MS = 8000;
/** A slow machine is cause enough for these. */
const NEED_NO_FAULT = new Set([
  "complete",
  "input_required",
  "task",
  "left",
  "timeout",
  "overloaded",
  "error -32602",
]);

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
  readonly faults = new Tally();
  /** The visits that reached their end, by kind. */
  readonly visits = new Tally();
  readonly violations: string[] = [];
  /** The keys of the calls whose results came back. */
  readonly succeeded = new Set<string>();
  /** By their JSON-RPC ids. */
  readonly requests = new Map<string, Sent>();
  /** When a replica was sent SIGKILL, and by when its clients had noticed. */
  readonly kills: { from: number; to: number }[] = [];
  sent = 0;
  #calmSince = 0;

  check(condition: unknown, violation: string): void {
    if (!condition) this.violations.push(violation);
  }

  async fault(name: string, cause: () => Promise<unknown>): Promise<void> {
    this.faults.add(name);
    this.#calmSince = Number.POSITIVE_INFINITY;
    await cause();
    this.#calmSince = performance.now() + AFTERMATH_MS;
  }

  /** Gives a request its id, and notes how it ends. One that rejects has lost its connection. */
  async account(what: string, send: (id: string) => Promise<Outcome>): Promise<Outcome> {
    const id = `request-${++this.sent}`;
    const started = performance.now();
    const request = send(id);
    const settled = new AbortController();
    const hung = sleep(HANG_MS, undefined, { signal: settled.signal }).catch(() => undefined);
    const outcome = await Promise.race([request.catch((cause): Outcome => ({ cause })), hung]);
    settled.abort();
    const kind = outcome ? kindOf(outcome) : "hung";
    this.outcomes.add(kind);
    const excused = kind !== "hung" && kind !== "internal" && started < this.#calmSince;
    const answered = Boolean(outcome?.result ?? outcome?.error);
    this.requests.set(id, { what, endedAt: performance.now(), status: outcome?.status, answered, excused });
    this.check(
      NEED_NO_FAULT.has(kind) || excused,
      `${what}: ${kind}, for no reason. ${(outcome?.error ?? outcome?.cause)?.message ?? ""}`,
    );
    return outcome ?? {};
  }

  /** Compares the clients' account with the servers'. Gives the number of effects. */
  checkEffects(ledger: Ledger): number {
    const runs = new Tally();
    for (const { key } of ledger.entries("began")) runs.add(key);
    for (const [key, count] of runs)
      this.check(count === 1 || key.endsWith("-look"), `${key} ran ${count} times`);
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
  if (result) return result.isError ? "tool error" : (result.resultType ?? "complete");
  if (error) return error.data?.reason ?? (status === 404 ? "session gone" : `error ${error.code}`);
  return left ? "left" : "cut off";
}
