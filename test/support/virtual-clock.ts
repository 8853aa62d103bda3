/** Time that passes only when a test says so. */
export function virtualClock() {
  let tasks = [];
  const clock = {
    now: 0,
    schedule(ms, task) {
      const entry = { at: clock.now + ms, task };
      tasks.splice(tasks.findLastIndex(({ at }) => at <= entry.at) + 1, 0, entry);
      return () => {
        tasks = tasks.filter((other) => other !== entry);
      };
    },
    /** Runs what is due in the next `ms`, or everything. */
    advance(ms = Number.POSITIVE_INFINITY) {
      const end = clock.now + ms;
      while (tasks.length > 0 && tasks[0].at <= end) {
        const { at, task } = tasks.shift();
        clock.now = at;
        task();
      }
      if (Number.isFinite(end)) clock.now = end;
    },
  };
  return clock;
}
