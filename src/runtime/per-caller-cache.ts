import type { Limit } from "./quota.ts";

const SWEEP_MS = 1000;

interface Entry<Value> {
  readonly value: Value;
  readonly weight: number;
  readonly expires: number;
}

interface Account<Value> {
  /** Oldest first. */
  readonly entries: Map<string, Entry<Value>>;
  weight: number;
}

/** Remembers things for callers, within a budget. The oldest entries of the caller who has most make room. */
export class PerCallerCache<Value> {
  readonly #accounts = new Map<string, Account<Value>>();
  readonly #sweeper = setInterval(() => this.expire(performance.now()), SWEEP_MS).unref();
  #weight = 0;

  /** While a caller is `crowded`, its entries go early, oldest first. */
  constructor(
    readonly limit: Limit,
    readonly dropped: (key: string, value: Value) => void,
    readonly crowded = (_caller: string) => false,
  ) {}

  get(caller: string, key: string): Value | undefined {
    return this.#accounts.get(caller)?.entries.get(key)?.value;
  }

  add(caller: string, key: string, value: Value, ttlMs: number, weight = 1): void {
    const account = this.#accounts.get(caller) ?? { entries: new Map(), weight: 0 };
    this.#accounts.set(caller, account);
    this.#remove(account, key);
    if (account.weight + weight > this.limit.perCaller) this.#trim(account, weight);
    if (this.#weight + weight > this.limit.total) {
      this.#trim(
        [...this.#accounts.values()].reduce((most, other) => (other.weight > most.weight ? other : most)),
        weight,
      );
    }
    account.entries.set(key, { value, weight, expires: performance.now() + ttlMs });
    account.weight += weight;
    this.#weight += weight;
    if (this.crowded(caller)) this.#dropWhile(account, () => this.crowded(caller));
  }

  /** An entry behind one that lasts longer waits for that one. */
  expire(now: number): void {
    for (const [caller, account] of this.#accounts) {
      this.#dropWhile(account, ({ expires }) => expires <= now || this.crowded(caller));
      if (account.entries.size === 0) this.#accounts.delete(caller);
    }
  }

  close(): void {
    clearInterval(this.#sweeper);
  }

  /** A tenth at a time, since finding the oldest entry of a Map gets slower with each deletion. */
  #trim(account: Account<Value>, needed: number): void {
    const target = account.weight - Math.max(needed, account.weight / 10);
    this.#dropWhile(account, () => account.weight > target);
  }

  #dropWhile(account: Account<Value>, unwanted: (entry: Entry<Value>) => boolean): void {
    for (const [key, entry] of account.entries) {
      if (!unwanted(entry)) return;
      this.#remove(account, key);
      this.dropped(key, entry.value);
    }
  }

  #remove(account: Account<Value>, key: string): void {
    const weight = account.entries.get(key)?.weight ?? 0;
    account.entries.delete(key);
    account.weight -= weight;
    this.#weight -= weight;
  }
}
