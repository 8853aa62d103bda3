import type { Fields } from "../../protocol/json/fields.ts";
import type { Recalled, RememberedLists } from "./remembered.ts";

/** A file that would stay the same is written again only after this long, to show that it is still true. */
const REWRITE_MS = 3_600_000;

/** What is remembered of one server for one kind of client: one file of the `RememberedLists`. */
export class SourceMemory {
  readonly #lists: Pick<RememberedLists, "recall" | "remember">;
  readonly #keyNow: () => Promise<string | undefined>;
  #recalled: Recalled | undefined;
  #writtenKey: string | undefined;

  /** `keyNow` resolves to undefined if nothing may be remembered. */
  constructor(
    lists: Pick<RememberedLists, "recall" | "remember">,
    keyNow: () => Promise<string | undefined>,
  ) {
    this.#lists = lists;
    this.#keyNow = keyNow;
  }

  async recall(): Promise<Recalled | undefined> {
    const key = await this.#keyNow();
    this.#recalled = key === undefined ? undefined : await this.#lists.recall(key);
    return this.#recalled;
  }

  async remember(results: Fields): Promise<void> {
    const recalled = this.#recalled;
    this.#recalled = undefined;
    const key = await this.#keyNow();
    this.#writtenKey ??= key;
    // A session that has seen a login or a logout is not what a fresh one would be.
    if (key === undefined || key !== this.#writtenKey) return;
    if (recalled?.results.json !== results.json || recalled.ageMs > REWRITE_MS)
      this.#lists.remember(key, results);
  }
}
