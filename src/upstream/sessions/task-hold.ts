import type { Context } from "../context.ts";

/**
 * Keeps a session from counting as idle while its server holds a task that the bridge only passes
 * through.
 */
export class TaskHold {
  #until = 0;

  get active(): boolean {
    return performance.now() < this.#until;
  }

  extend({ timeouts: { taskMs } }: Context, ttlMs = taskMs): void {
    this.#until = Math.max(this.#until, performance.now() + Math.min(ttlMs, taskMs));
  }
}
