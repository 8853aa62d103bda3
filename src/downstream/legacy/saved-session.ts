import type { SessionStore } from "../../cluster/sessions/store.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import { within } from "../../runtime/deadline.ts";

/** How long a request that has changed its session waits for the store. */
const SAVE_WAIT_MS = 100;
/** A session that is in use is saved again after this part of `idleMs`, so that it does not expire there. */
const REFRESH_SHARE = 0.1;

/** One client's session in the store, for as long as this process holds it. */
export class SavedSession {
  readonly key: string;
  readonly #store: SessionStore;
  readonly #idleMs: number;
  /** Unset before the handshake, and once the session is no longer this process's to save. */
  #record: SessionRecord | undefined;
  #seenAt = performance.now();
  #writing = Promise.resolve();
  /** The write that follows the present one. It takes along every change that is made until it starts. */
  #next: Promise<void> | undefined;
  #held = true;

  constructor(store: SessionStore, key: string, idleMs: number) {
    this.key = key;
    this.#store = store;
    this.#idleMs = idleMs;
  }

  /** Saves the record now, and at each of its changes. */
  track(record: SessionRecord): Promise<void> | undefined {
    this.#record = this.#held ? record : undefined;
    record.save = () => this.#save();
    return record.save();
  }

  /** Keeps it from expiring before `idleMs` have passed since the client was seen. */
  refresh(seenAt: number): void {
    if (seenAt - this.#seenAt > this.#idleMs * REFRESH_SHARE) void this.#save(seenAt);
  }

  /** Writes what has yet to be written, and no later change. */
  freeze(seenAt: number): void {
    this.refresh(seenAt);
    if (this.#next) void this.#write();
    this.#record = undefined;
  }

  /** Leaves the session to the next process. */
  release(): void {
    if (this.abandon()) this.#store.release(this.key);
  }

  remove(): void {
    if (this.abandon()) this.#store.remove(this.key);
  }

  /** Touches the store no more. Says whether it still held the session. */
  abandon(): boolean {
    const held = this.#held;
    this.#held = false;
    this.#record = undefined;
    return held;
  }

  #save(seenAt = performance.now()): Promise<void> | undefined {
    if (!this.#record) return undefined;
    this.#seenAt = seenAt;
    this.#next ??= this.#writing.then(() => {
      this.#next = undefined;
      this.#writing = this.#write();
      return this.#writing;
    });
    return within(SAVE_WAIT_MS, this.#next);
  }

  async #write(): Promise<void> {
    const ttlMs = this.#seenAt + this.#idleMs - performance.now();
    if (this.#record) await this.#store.save(this.key, this.#record.format(), ttlMs);
  }
}
