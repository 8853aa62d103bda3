import { getHeapStatistics } from "node:v8";

/** A cache takes no more than this part of a small heap. */
const HEAP_SHARE = 1 / 16;
/** What an entry costs besides its own size, so that many small ones are bounded too. */
const ENTRY_BYTES = 512;

/**
 * A cache for values whose size peers choose. It has two generations. When the young one holds half of the bytes, it
 * becomes the old one, and whatever has not been used since the last such change is forgotten.
 */
export class SizedMap<Value> {
  readonly #halfBytes: number;
  readonly #sizeOf: (value: Value) => number;
  #young = new Map<string, Value>();
  #old = new Map<string, Value>();
  #youngBytes = 0;

  constructor(bytes: number, sizeOf: (value: Value) => number) {
    this.#halfBytes = Math.min(bytes, getHeapStatistics().heap_size_limit * HEAP_SHARE) / 2;
    this.#sizeOf = sizeOf;
  }

  get(key: string): Value | undefined {
    const young = this.#young.get(key);
    if (young !== undefined) return young;
    const old = this.#old.get(key);
    if (old !== undefined) this.set(key, old);
    return old;
  }

  set(key: string, value: Value): void {
    this.delete(key);
    if (this.#youngBytes >= this.#halfBytes) {
      this.#old = this.#young;
      this.#young = new Map();
      this.#youngBytes = 0;
    }
    this.#young.set(key, value);
    this.#youngBytes += ENTRY_BYTES + this.#sizeOf(value);
  }

  delete(key: string): void {
    const young = this.#young.get(key);
    if (young !== undefined) this.#youngBytes -= ENTRY_BYTES + this.#sizeOf(young);
    this.#young.delete(key);
    this.#old.delete(key);
  }
}
