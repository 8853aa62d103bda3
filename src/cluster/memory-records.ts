import { Keyv } from "keyv";
import type { Records } from "./cluster.ts";

const SWEEP_MS = 1000;

/** Keyv's `set` takes effect a microtask late, and what is called after it must not overtake it. */
const afterWrites = Promise.resolve();

/** How Keyv lays a value out when it does not serialise. */
export interface Entry {
  readonly value: string;
  readonly expires: number;
}

/** Records in this process: all of them without Redis, and with it those that this replica answers for. */
export class MemoryRecords implements Records {
  readonly #entries = new Map<string, Entry>();
  readonly #keyv = new Keyv<string>({
    store: this.#entries,
    useKeyPrefix: false,
    serialize: undefined,
    deserialize: undefined,
  });
  // Keyv frees an expired record only when it is read, and an abandoned one never is.
  readonly #sweeper = setInterval(() => this.#sweep(), SWEEP_MS).unref();

  get entries(): ReadonlyMap<string, Entry> {
    return this.#entries;
  }

  keep(key: string, value: string, ttlMs: number): Promise<void> {
    return this.put(key, value, ttlMs);
  }

  async put(key: string, value: string, ttlMs: number): Promise<void> {
    await this.#keyv.set(key, value, wholeTtl(ttlMs));
  }

  async get(key: string): Promise<string | undefined> {
    await afterWrites;
    return this.#keyv.get(key);
  }

  async delete(key: string): Promise<void> {
    await afterWrites;
    await this.#keyv.delete(key);
  }

  close(): void {
    clearInterval(this.#sweeper);
  }

  #sweep(): void {
    const now = Date.now();
    this.#entries.forEach(({ expires }, key) => {
      if (expires < now) this.#entries.delete(key);
    });
  }
}

/** Keyv takes 0 to mean for ever, and Redis refuses a fraction. */
export function wholeTtl(ttlMs: number): number {
  return Math.max(1, Math.ceil(ttlMs));
}
