import PQueue from "p-queue";
import { overLimit } from "./quota.ts";

/** A number of places, with a bounded wait for one. */
export class Slots {
  readonly #queue: PQueue;

  /** `name` is the setting that gives `count`. */
  constructor(
    readonly name: string,
    readonly count: number,
  ) {
    this.#queue = new PQueue({ concurrency: count });
  }

  get taken(): number {
    return this.#queue.pending;
  }

  get waiting(): number {
    return this.#queue.size;
  }

  /** Resolves to the function that frees the place, or rejects with `overloaded` after `waitMs`. */
  take(waitMs: number, signal?: AbortSignal): Promise<() => void> {
    return new Promise((resolve, reject) => {
      // Only a wait is ever aborted: p-queue would free a running task's place too.
      const wait = new AbortController();
      const giveUp = () => {
        stopWaiting();
        wait.abort(signal?.reason ?? overLimit(this.name, this.count));
      };
      const timer = setTimeout(giveUp, waitMs);
      const stopWaiting = () => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", giveUp);
      };
      signal?.addEventListener("abort", giveUp);
      const hold = () => {
        stopWaiting();
        return new Promise<void>((free) => resolve(free));
      };
      this.#queue.add(hold, { signal: wait.signal }).catch(reject);
    });
  }
}
