/**
 * What waits for a client that reads slowly, on any transport. It counts under `heldBytes`, and a client
 * that keeps reading may be as far behind as that allows. A client is cut off in two cases:
 *
 * - It has stopped reading, and what waits for it is in the way.
 * - Memory is short, and it goes on falling behind.
 */
import { BridgeError } from "../protocol/errors.ts";
import { LARGE_BYTES } from "../protocol/json/bytes.ts";
import type { Pieces } from "../protocol/message.ts";
import type { Quota, Reservation } from "../runtime/quota.ts";
import type { Activity } from "../telemetry/activity/activity.ts";
import type { RefusalLog } from "../telemetry/log-quota.ts";
import { Outbox, type Sink } from "./outbox.ts";

/** What bounds a client's messages in both directions, and where a refusal is logged. */
export interface ClientLimits {
  readonly requestBytes: number;
  readonly bufferedBytes: number;
  readonly heldBytes: Quota;
  readonly logRefusal: RefusalLog;
  readonly activity: Pick<Activity, "refused">;
}

/** A reader that takes nothing for this long has stopped. */
const STALL_MS = 30_000;
/** The part of `heldBytes` by which a reader may still fall behind once memory is short. */
const GRACE = 1 / 64;

export class ClientOutbox extends Outbox {
  readonly #held: Reservation;
  /** How far behind the reader may be. It is finite only while memory is short. */
  #maxBacklog = Infinity;
  #stallMs = STALL_MS;
  #stall: NodeJS.Timeout | undefined;
  #finishing = false;

  /** `disconnect` drops the connection without waiting for the client. */
  constructor(
    private readonly limits: ClientLimits,
    private readonly caller: string,
    private readonly disconnect: (why: string) => void,
  ) {
    super(limits.bufferedBytes);
    this.#held = limits.heldBytes.reserve(caller, 0);
  }

  override connect(sink: Sink): void {
    super.connect((pieces, whole, done) =>
      sink(pieces, whole, () => {
        done();
        this.#held.force(this.kept);
      }),
    );
  }

  override push(pieces: Pieces): void {
    const { heldBytes } = this.limits;
    // Results may use all of the memory. A flood of notifications must leave half of it to them.
    const large = pieces.some((piece) => piece.length >= LARGE_BYTES);
    const short = large ? !heldBytes.fits(this.caller, 0) : heldBytes.tight(this.caller);
    this.#maxBacklog = short ? Math.min(this.#maxBacklog, this.backlog + GRACE * heldBytes.total) : Infinity;
    if (this.backlog > this.#maxBacklog) {
      this.#cut("reads too slowly for the memory that is left. Raise limits.heldBytes");
      return;
    }
    super.push(pieces);
    this.#held.force(this.kept);
    if (this.backlog >= Math.min(LARGE_BYTES, this.limits.bufferedBytes)) this.#watch();
  }

  /** Nothing follows. Resolves once the reader has taken the rest, or nothing of it for `stallMs`. */
  finish(stallMs = STALL_MS): Promise<void> {
    this.#finishing = true;
    this.#stallMs = stallMs;
    this.#unwatch();
    if (this.backlog > 0) this.#watch();
    return this.drained();
  }

  override discard(): void {
    super.discard();
    this.#held.release();
    this.#maxBacklog = Infinity;
    this.#unwatch();
  }

  #watch(): void {
    const { written } = this;
    this.#stall ??= setTimeout(() => {
      this.#stall = undefined;
      if (this.written > written || !this.#inTheWay) this.#watch();
      else this.#cut(`has read nothing for ${this.#stallMs / 1000} s, while ${this.backlog} bytes waited`);
    }, this.#stallMs);
  }

  #unwatch(): void {
    clearTimeout(this.#stall);
    this.#stall = undefined;
  }

  /** Otherwise the client may only be paused, as in a debugger, and keeping it costs little. */
  get #inTheWay(): boolean {
    const { bufferedBytes, heldBytes } = this.limits;
    return this.#finishing || this.backlog > bufferedBytes || heldBytes.tight(this.caller);
  }

  #cut(because: string): void {
    const why = `A client was cut off, since it ${because}`;
    this.limits.logRefusal(new BridgeError("no_room", why), this.caller);
    this.disconnect(why);
    this.discard();
  }
}

export function tooLarge({ requestBytes }: ClientLimits): BridgeError {
  const message = `The message is larger than ${requestBytes} bytes (limits.requestBytes). Send less, or raise that`;
  return new BridgeError("request_too_large", message);
}
