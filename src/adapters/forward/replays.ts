import { bytesIn, type Reply } from "../../protocol/message.ts";
import { PerCallerCache } from "../../runtime/per-caller-cache.ts";
import type { Reservation } from "../../runtime/quota.ts";
import type { Context } from "../../upstream/context.ts";
import type { HandleRecords } from "../../upstream/handles.ts";
import { Outcomes } from "../../upstream/outcomes.ts";

/** What one server's replays may take of `heldBytes`: this much, or this share of that limit if it is less. */
const MOST_BYTES = 64 * 1024 * 1024;
const MOST_SHARE = 1 / 16;
/** Each counts for at least this much, so that about 10,000 are kept at most. */
const LEAST_BYTES = 6 * 1024;

interface Replay {
  readonly binding: string;
  readonly reply: Reply;
  readonly bytes: Reservation;
}

/** The replies to finished retries, for a client that sends the same retry again. They give way to new work. */
export class Replays {
  readonly #context: Context;
  readonly #kept: PerCallerCache<Replay>;
  /** The same for other replicas, in case this one has gone by then. */
  readonly #outcomes: Outcomes;

  /** A handle's entry in `records` ends with its replay. */
  constructor(context: Context, records: HandleRecords) {
    const { limits, heldBytes } = context;
    const room = Math.min(MOST_BYTES, limits.heldBytes * MOST_SHARE);
    const dropped = (handle: string, { bytes }: Replay) => {
      bytes.release();
      records.delete(handle);
      this.#outcomes.delete(handle);
    };
    this.#context = context;
    this.#outcomes = new Outcomes(context, "requestState");
    this.#kept = new PerCallerCache({ total: room, perCaller: room }, dropped, (caller) =>
      heldBytes.tight(caller),
    );
  }

  find(caller: string, handle: string): Pick<Replay, "binding" | "reply"> | undefined {
    return this.#kept.get(caller, handle);
  }

  keep(caller: string, handle: string, binding: string, reply: Reply): void {
    const { heldBytes, timeouts, closing } = this.#context;
    // Nothing would release its bytes any more.
    if (closing.aborted) return;
    const weight = Math.max(bytesIn(reply), LEAST_BYTES);
    const bytes = heldBytes.reserve(caller, 0).force(weight);
    void this.#outcomes.save(handle, binding, { kind: "finished", reply }, timeouts.parkMs);
    this.#kept.add(caller, handle, { binding, reply, bytes }, timeouts.parkMs, weight);
  }

  close(): void {
    this.#kept.expire(Infinity);
    this.#kept.close();
  }
}
