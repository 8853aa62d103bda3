import { Keyv, type KeyvOptions } from "keyv";
import type { Records } from "./cluster.ts";

/** Keyv's `set` reaches the store a microtask late, and what is called after it must not overtake it. */
const afterWrites = Promise.resolve();

/** Records on a Keyv store. Operations take effect in the order of their calls. */
export class KeyvRecords implements Records {
  readonly #keyv: Keyv<string>;

  constructor(options: KeyvOptions) {
    this.#keyv = new Keyv({ ...options, namespace: undefined, throwOnErrors: true });
  }

  keep(key: string, value: string, ttlMs: number): Promise<void> {
    return this.put(key, value, ttlMs);
  }

  disown(): void {}

  async put(key: string, value: string, ttlMs: number): Promise<void> {
    // Keyv takes 0 to mean for ever, and Redis refuses a fraction.
    await this.#keyv.set(key, value, Math.max(1, Math.ceil(ttlMs)));
  }

  offer(key: string, value: string, ttlMs: number): Promise<boolean> {
    return this.put(key, value, ttlMs).then(() => true);
  }

  async get(key: string): Promise<string | undefined> {
    await afterWrites;
    return this.#keyv.get(key);
  }

  async delete(key: string): Promise<void> {
    await afterWrites;
    await this.#keyv.delete(key);
  }
}
