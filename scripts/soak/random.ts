import { hash } from "node:crypto";

/** Choices that follow from a seed alone. Each visit has its own, so that timing cannot reorder them. */
export class Random {
  readonly #seed: string;
  #drawn = 0;

  constructor(seed: string) {
    this.#seed = seed;
  }

  /** A whole number from `least` to `most`. */
  between(least: number, most: number): number {
    const draw = hash("sha256", `${this.#seed} ${this.#drawn++}`, "buffer").readUInt32BE();
    return least + (draw % (most - least + 1));
  }

  oneIn(count: number): boolean {
    return this.between(1, count) === 1;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.between(0, items.length - 1)] as T;
  }
}
