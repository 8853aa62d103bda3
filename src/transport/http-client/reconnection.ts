import { doubling } from "../../runtime/backoff.ts";
import type { Cursor } from "./event-reader.ts";

const backoffMs = doubling(100, 30_000);
const MAX_RETRY_MS = 3_600_000;
/** A connection that lasted this long was a good one, even if nothing came on it. */
const HEALTHY_MS = 5000;

/** An event stream's cursor, and the pace of its reconnections. */
export class Reconnection implements Cursor {
  lastEventId: string | undefined;
  retryMs = 0;
  /** Connections in a row that brought nothing. */
  failures = 0;
  #seen: string | undefined;
  #openedAt = Number.POSITIVE_INFINITY;

  opened(now: number): void {
    this.#openedAt = now;
  }

  /** Takes note that a connection has ended, and says how long to wait before the next. */
  ended(now: number): number {
    const progressed = this.lastEventId !== this.#seen || now - this.#openedAt >= HEALTHY_MS;
    this.failures = progressed ? 0 : this.failures + 1;
    this.#seen = this.lastEventId;
    this.#openedAt = Number.POSITIVE_INFINITY;
    return Math.max(backoffMs(this.failures), Math.min(this.retryMs, MAX_RETRY_MS));
  }
}
