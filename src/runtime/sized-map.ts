import { getHeapStatistics } from "node:v8";

/** A cache takes no more than this part of a small heap. */
const HEAP_SHARE = 1 / 16;
/** What an entry costs besides its own size, so that many small ones are bounded too. */
const ENTRY_BYTES = 512;

interface Entry<Value> {
  readonly value: Value;
  readonly bytes: number;
}

/**
 * A cache for keys and values whose size peers choose. It has two generations. When the young one holds half of the
 * bytes, it becomes the old one, and whatever has not been used since the last such change is forgotten.
 */
export class SizedMap<Value> {
  readonly #halfBytes: number;
  readonly #sizeOf: (value: Value) => number;
  #young = new Map<string, Entry<Value>>();
  #old = new Map<string, Entry<Value>>();
  #youngBytes = 0;

  /** A value is measured when it is set, so set it again after it has grown. */
  constructor(bytes: number, sizeOf: (value: Value) => number) {
    this.#halfBytes = Math.min(bytes, getHeapStatistics().heap_size_limit * HEAP_SHARE) / 2;
    this.#sizeOf = sizeOf;
  }

  get size(): number {
    return this.#young.size + this.#old.size;
  }

  values(): Value[] {
    return [...this.#old.values(), ...this.#young.values()].map(({ value }) => value);
  }

  get(key: string): Value | undefined {
    const young = this.#young.get(key);
    if (young) return young.value;
    const old = this.#old.get(key);
    if (old) this.set(key, old.value);
    return old?.value;
  }

  set(key: string, value: Value): void {
    this.delete(key);
    if (this.#youngBytes >= this.#halfBytes) {
      this.#old = this.#young;
      this.#young = new Map();
      this.#youngBytes = 0;
    }
    const bytes = ENTRY_BYTES + key.length + this.#sizeOf(value);
    this.#young.set(key, { value, bytes });
    this.#youngBytes += bytes;
  }

  delete(key: string): boolean {
    this.#youngBytes -= this.#young.get(key)?.bytes ?? 0;
    return this.#young.delete(key) || this.#old.delete(key);
  }
}
