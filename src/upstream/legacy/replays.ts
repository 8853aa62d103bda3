import type { Reply } from "../../protocol/message.ts";

const MAX_REPLAYS = 10_000;
const MAX_BYTES = 64 * 1024 * 1024;

interface Replay {
  readonly binding: string;
  readonly reply: Reply;
  readonly bytes: number;
  readonly expires: number;
}

/** The outcomes of finished retries, for a client that sends the same retry again. The oldest make room. */
export class Replays {
  readonly #replays = new Map<string, Replay>();
  readonly #ttlMs: number;
  readonly #dropped: (handle: string) => void;
  #bytes = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(ttlMs: number, dropped: (handle: string) => void) {
    this.#ttlMs = ttlMs;
    this.#dropped = dropped;
  }

  has(handle: string): boolean {
    return this.#replays.has(handle);
  }

  get(handle: string, binding: string): Reply | undefined {
    const replay = this.#replays.get(handle);
    return replay?.binding === binding ? replay.reply : undefined;
  }

  add(handle: string, binding: string, reply: Reply): void {
    const bytes = (reply.result ?? reply.error).json.length;
    this.#replays.set(handle, { binding, reply, bytes, expires: performance.now() + this.#ttlMs });
    this.#bytes += bytes;
    if (!this.#timer || this.#replays.size > MAX_REPLAYS || this.#bytes > MAX_BYTES) this.#trim();
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  /** Trims with some slack, since finding the oldest entry of a Map gets slower with each deletion. */
  #trim(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const now = performance.now();
    for (const [handle, { bytes, expires }] of this.#replays) {
      const fits =
        this.#replays.size <= MAX_REPLAYS * 0.9 &&
        (this.#bytes <= MAX_BYTES * 0.9 || this.#replays.size === 1);
      if (fits && expires > now) {
        this.#timer = setTimeout(() => this.#trim(), expires - now).unref();
        return;
      }
      this.#replays.delete(handle);
      this.#bytes -= bytes;
      this.#dropped(handle);
    }
  }
}
