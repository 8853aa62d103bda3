import { say } from "../output.ts";

const QUIET_MS = 5000;

/** Says on stderr what the doctor is waiting for, so that a server which never answers is no mystery. */
export class Progress {
  readonly #timer: NodeJS.Timeout;

  constructor(subject: string, limitMs: number) {
    const started = performance.now();
    if (process.stderr.isTTY) void say(`Checking ${subject}...`);
    this.#timer = setInterval(() => {
      const seconds = Math.round((performance.now() - started) / 1000);
      void say(
        `Still waiting for ${subject} after ${seconds} s. Each answer may take ${limitMs / 1000} s (timeouts.startMs).`,
      );
    }, QUIET_MS);
  }

  /** Notes that a step is done, so that there is nothing to say for a while. */
  advance(): void {
    this.#timer.refresh();
  }

  end(): void {
    clearInterval(this.#timer);
  }
}
