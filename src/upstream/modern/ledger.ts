import type { Quota } from "../../protocol/quota.ts";

const SWEEP_MS = 10_000;

/** Bounds how many handles are on record. At a limit, a caller's own oldest ones make room, and nobody else's. */
export class Ledger {
  /** When each expires, by caller and then by key, oldest first. */
  readonly #byCaller = new Map<string, Map<string, number>>();
  readonly #quota: Quota;
  readonly #dropped: (key: string) => void;
  readonly #sweeper = setInterval(() => this.#sweep(), SWEEP_MS).unref();

  constructor(quota: Quota, dropped: (key: string) => void) {
    this.#quota = quota;
    this.#dropped = dropped;
  }

  add(caller: string, key: string, ttlMs: number): void {
    const own = this.#byCaller.get(caller) ?? new Map<string, number>();
    if (own.delete(key)) this.#quota.give(caller);
    // A tenth at a time, since finding the oldest entry of a Map gets slower with each deletion.
    let excess = this.#quota.fits(caller) ? 0 : Math.ceil(own.size / 10);
    for (const oldest of excess > 0 ? own.keys() : []) {
      this.#drop(caller, own, oldest);
      if (--excess === 0) break;
    }
    this.#byCaller.set(caller, own.set(key, performance.now() + ttlMs));
    this.#quota.add(caller, 1);
  }

  close(): void {
    clearInterval(this.#sweeper);
  }

  #drop(caller: string, own: Map<string, number>, key: string): void {
    own.delete(key);
    this.#quota.give(caller);
    this.#dropped(key);
  }

  #sweep(): void {
    const now = performance.now();
    for (const [caller, own] of this.#byCaller) {
      for (const [key, expires] of own) if (expires < now) this.#drop(caller, own, key);
      if (own.size === 0) this.#byCaller.delete(caller);
    }
  }
}
