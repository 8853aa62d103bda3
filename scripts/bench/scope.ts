/** Owns what a trial starts, and ends the trial at the first failure of any of it. */
export class Scope {
  readonly #cleanups: (() => unknown)[] = [];
  #open = true;
  fail: (error: unknown) => void = () => {};

  /** Work that a failure overtook may still start something: that is ended at once. */
  defer(cleanup: () => unknown): void {
    if (this.#open) this.#cleanups.push(cleanup);
    else cleanup();
  }

  async run<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await new Promise((resolve, reject) => {
        this.fail = reject;
        work().then(resolve, reject);
      });
    } finally {
      this.#open = false;
      for (const cleanup of this.#cleanups.reverse()) await cleanup();
    }
  }
}
