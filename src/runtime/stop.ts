import { type BridgeError, CANCELLED } from "../protocol/errors.ts";

/** The part of `AbortSignal` that calls use. */
export interface Signal {
  readonly aborted: boolean;
  readonly reason: unknown;
  throwIfAborted(): void;
  addEventListener(type: "abort", listener: () => void): void;
  removeEventListener(type: "abort", listener: () => void): void;
}

/**
 * A signal and its controller in one. Node's own takes a kilobyte and several microseconds, and every
 * call needs one.
 */
export class Stop implements Signal {
  #reason: BridgeError | undefined;
  /** Nearly always there is one listener at most. */
  #first: (() => void) | undefined;
  #others: Set<() => void> | undefined;

  get aborted(): boolean {
    return this.#reason !== undefined;
  }

  get reason(): BridgeError | undefined {
    return this.#reason;
  }

  throwIfAborted(): void {
    if (this.#reason) throw this.#reason;
  }

  addEventListener(_type: "abort", listener: () => void): void {
    if (this.#first === listener) return;
    if (this.#others) this.#others.add(listener);
    else if (!this.#first) this.#first = listener;
    else this.#others = new Set([listener]);
  }

  removeEventListener(_type: "abort", listener: () => void): void {
    if (this.#first === listener) this.#first = undefined;
    if (this.#others?.delete(listener) && this.#others.size === 0) this.#others = undefined;
  }

  abort(reason = CANCELLED): void {
    if (this.#reason) return;
    this.#reason = reason;
    this.#first?.();
    for (const listener of this.#others ?? []) listener();
    this.#first = undefined;
    this.#others = undefined;
  }
}

/** Aborts `stop` when `signal` aborts, until the function that it returns is called. */
export function follow(signal: Signal, stop: Stop): () => void {
  const abort = () => stop.abort();
  if (signal.aborted) abort();
  else signal.addEventListener("abort", abort);
  return () => signal.removeEventListener("abort", abort);
}

/** Resolves when the signal aborts. */
export function aborted(signal: Signal): Promise<void> {
  return new Promise((resolve) =>
    signal.aborted ? resolve() : signal.addEventListener("abort", () => resolve()),
  );
}
