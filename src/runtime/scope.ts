import { CANCELLED } from "../protocol/errors.ts";
import { ChurnSet } from "./collections.ts";
import { Stop } from "./stop.ts";

/**
 * The lifetime of a piece of work: a session, a call in it, a question in that. A scope that ends takes
 * its timer and its children with it, so closing a session frees everything.
 */
export class Scope extends Stop {
  readonly #parent: Scope | undefined;
  #children: ChurnSet<Scope> | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(parent?: Scope) {
    super();
    this.#parent = parent;
    if (!parent) return;
    if (parent.reason) {
      this.abort(parent.reason);
    } else {
      parent.#children ??= new ChurnSet();
      parent.#children.add(this);
    }
  }

  /** Sets the scope's one timer. */
  after(ms: number, action: () => void): void {
    this.clearTimer();
    if (!this.aborted) this.#timer = setTimeout(action, ms);
  }

  clearTimer(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  /** Waits for the promise, but no longer than `ms` if that is given. An abort throws. */
  async wait<T>(promise: Promise<T> | undefined, ms?: number): Promise<T | undefined> {
    this.throwIfAborted();
    const waiting = new Scope(this);
    try {
      return await new Promise<T | undefined>((resolve, reject) => {
        waiting.addEventListener("abort", () => reject(waiting.reason));
        if (ms !== undefined) waiting.after(ms, () => resolve(undefined));
        promise?.then(resolve, reject);
      });
    } finally {
      waiting.release();
    }
  }

  async sleep(ms: number): Promise<void> {
    await this.wait(undefined, ms);
  }

  override abort(reason = CANCELLED): void {
    if (this.aborted) return;
    super.abort(reason);
    this.release();
  }

  /** Ends a scope whose own work is done. What still runs inside it is aborted. */
  release(): void {
    this.clearTimer();
    if (this.#parent) this.#parent.#children?.delete(this);
    if (this.#children?.size) for (const child of this.#children.keys()) child.abort(this.reason);
  }
}
