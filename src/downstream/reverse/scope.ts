import { ChurnSet } from "../../protocol/churn.ts";
import { type BridgeError, CANCELLED } from "../../protocol/errors.ts";

/**
 * The lifetime of a piece of work: a session, a call in it, a question in that. A scope that ends takes
 * its timer and its children with it, so closing a session frees everything.
 */
export class Scope {
  readonly #controller = new AbortController();
  readonly #parent: Scope | undefined;
  #children: ChurnSet<Scope> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #reason: BridgeError | undefined;

  constructor(parent?: Scope) {
    this.#parent = parent;
    if (!parent) return;
    if (parent.#reason) {
      this.abort(parent.#reason);
    } else {
      parent.#children ??= new ChurnSet();
      parent.#children.add(this);
    }
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  get aborted(): boolean {
    return this.#reason !== undefined;
  }

  throwIfAborted(): void {
    if (this.#reason) throw this.#reason;
  }

  /** Sets the scope's one timer. */
  after(ms: number, action: () => void): void {
    this.clearTimer();
    if (!this.#reason) this.#timer = setTimeout(action, ms);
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
        waiting.signal.addEventListener("abort", () => reject(waiting.#reason));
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

  abort(reason = CANCELLED): void {
    if (this.#reason) return;
    this.#reason = reason;
    this.release();
    this.#controller.abort(reason);
  }

  /** Ends a scope whose own work is done. What still runs inside it is aborted. */
  release(): void {
    this.clearTimer();
    if (this.#parent) this.#parent.#children?.delete(this);
    if (this.#children) for (const child of this.#children.keys()) child.abort(this.#reason);
  }
}
