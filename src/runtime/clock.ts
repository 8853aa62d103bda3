/** Time as a parameter, so that a test can make it pass. */
export interface Clock {
  /** In milliseconds, from any fixed start. */
  readonly now: number;
  /** Runs `task` after `ms`. Returns the function that calls it off. */
  schedule(ms: number, task: () => void): () => void;
}

export const REAL_CLOCK: Clock = {
  get now() {
    return performance.now();
  },
  schedule(ms, task) {
    const timer = setTimeout(task, ms);
    return () => clearTimeout(timer);
  },
};
