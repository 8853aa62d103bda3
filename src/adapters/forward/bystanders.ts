/**
 * The callers who may be at work on a shared connection without being on its floor: in a request that
 * cannot carry questions, or in one that was cancelled and may run on. A question could be theirs.
 */
export class Bystanders {
  readonly #busy = new Map<string, number>();
  readonly #cancelled = new Set<string>();

  /** Whether a request was ever cancelled here. */
  get tainted(): boolean {
    return this.#cancelled.size > 0;
  }

  /** Whether there is none but this caller. */
  areOnly(caller: string): boolean {
    return [...this.#busy.keys(), ...this.#cancelled].every((other) => other === caller);
  }

  async during<T>(caller: string, request: Promise<T>): Promise<T> {
    this.#busy.set(caller, (this.#busy.get(caller) ?? 0) + 1);
    return request.finally(() => {
      const left = (this.#busy.get(caller) ?? 1) - 1;
      if (left === 0) this.#busy.delete(caller);
      else this.#busy.set(caller, left);
    });
  }

  cancelled(caller: string): void {
    // Two are enough to know that any caller has another beside it.
    if (this.#cancelled.size < 2) this.#cancelled.add(caller);
  }
}
