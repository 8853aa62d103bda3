// What has happened so far, for tests that wait for what happens next.
import { EventEmitter, once } from "node:events";

const DEADLINE_MS = 40_000;

export class Journal<Entry> {
  readonly entries: Entry[] = [];
  readonly #taken = new Set<Entry>();
  readonly #changes = new EventEmitter().setMaxListeners(0);

  add(entry: Entry) {
    this.entries.push(entry);
    this.#changes.emit("change");
  }

  /** The first entry, past or future, that fits. */
  async first(fits: (entry: Entry) => unknown, name: unknown = fits): Promise<Entry> {
    const signal = AbortSignal.timeout(DEADLINE_MS);
    for (;;) {
      const found = this.entries.find(fits);
      if (found) return found;
      await once(this.#changes, "change", { signal }).catch(() => {
        throw new Error(`Waited in vain for ${name}`);
      });
    }
  }

  /** The same, among those that `next` has not yet given. */
  next(fits: (entry: Entry) => unknown = () => true, name: unknown = fits): Promise<Entry> {
    return this.first((entry) => !this.#taken.has(entry) && fits(entry) && this.#taken.add(entry), name);
  }
}
