/**
 * Collections for what every call passes through. When V8 rehashes a Map, the old table keeps its
 * entries and points to the new one. Once one such table has reached the old generation, the chain
 * behind it drags every finished call there too, which doubles the cost of a call. These start a new
 * Map each time that their entries have turned over, so no table grows old, however few and large the calls.
 */

import { hash } from "node:crypto";

const LONG_KEY = 200;

export class ChurnMap<Key, Value> {
  #map = new Map<Key, Value>();
  #deletions = 0;

  get size(): number {
    return this.#map.size;
  }

  get(key: Key): Value | undefined {
    return this.#map.get(key);
  }

  has(key: Key): boolean {
    return this.#map.has(key);
  }

  set(key: Key, value: Value): void {
    this.#map.set(key, value);
  }

  delete(key: Key): boolean {
    if (!this.#map.delete(key)) return false;
    if (++this.#deletions > 2 * this.#map.size) {
      const renewed = new Map<Key, Value>();
      for (const [kept, value] of this.#map) renewed.set(kept, value);
      this.#map = renewed;
      this.#deletions = 0;
    }
    return true;
  }

  keys(): Key[] {
    return [...this.#map.keys()];
  }

  values(): Value[] {
    return [...this.#map.values()];
  }

  [Symbol.iterator](): Iterator<[Key, Value]> {
    return [...this.#map].values();
  }

  /** The oldest key. */
  get first(): Key | undefined {
    return this.#map.keys().next().value;
  }
}

export class ChurnSet<Item> extends ChurnMap<Item, true> {
  add(item: Item): void {
    this.set(item, true);
  }
}

/** A Map for keys that peers choose. When it is full, the older half is forgotten. */
export class BoundedMap<Key, Value> extends Map<Key, Value> {
  constructor(readonly limit: number) {
    super();
  }

  override set(key: Key, value: Value): this {
    if (this.size >= this.limit && !this.has(key)) {
      for (const oldest of [...this.keys()].slice(0, Math.ceil(this.limit / 2))) this.delete(oldest);
    }
    return super.set(key, value);
  }
}

/** A key for text of any length, so that a limit on the number of entries also limits their bytes. */
export function shortKey(text: string): string {
  return text.length > LONG_KEY ? hash("sha256", text) : text;
}
