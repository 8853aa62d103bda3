import type { Call } from "../protocol/call.ts";
import { BridgeError, TRY_SOON } from "../protocol/errors.ts";
import { COMPLETE_REPLY, EMPTY_REPLY, type Reply } from "../protocol/message.ts";
import { factsOf } from "../protocol/methods.ts";
import { Quota, type Reservation } from "../runtime/quota.ts";
import { follow, Stop } from "../runtime/stop.ts";
import type { Context } from "../upstream/context.ts";
import type { Next, Stage } from "./pipeline.ts";

/** A request up to this size may go on with its call even when `heldBytes` is used up. */
const SMALL_BYTES = 4096;

/** Admits a server's requests under its limits, and turns new ones away during a drain. */
export class Admission {
  readonly #heldBytes: Quota;
  readonly #calls: Quota;
  readonly #listeners: Quota;
  readonly #listens = new Set<Stop>();
  #draining = false;

  constructor({ limits, heldBytes }: Pick<Context, "limits" | "heldBytes">) {
    this.#heldBytes = heldBytes;
    this.#calls = new Quota("calls", limits.calls, limits.callsPerCaller);
    this.#listeners = new Quota("listeners", limits.listeners, limits.listenersPerCaller);
  }

  get calls(): number {
    return this.#calls.used;
  }

  get listeners(): number {
    return this.#listeners.used;
  }

  get draining(): boolean {
    return this.#draining;
  }

  /** The stage. */
  readonly admit: Stage = async (call, next) => {
    const isListen = factsOf(call.method).subscribes;
    const place = (isListen ? this.#listeners : this.#calls).reserve(call.caller.name, 0);
    const bytes = this.#heldBytes.reserve(call.caller.name, 0);
    try {
      this.#enter(call, place, bytes);
      return await (isListen ? this.#listen(call, next) : next(call));
    } catch (error) {
      // A bridge that is only full or stopping must not pass for a dead one.
      if (call.method === "ping" && BridgeError.from(error).status === 503) return EMPTY_REPLY;
      throw error;
    } finally {
      place.release();
      bytes.release();
    }
  };

  drain(): void {
    this.#draining = true;
    for (const stop of this.#listens) stop.abort();
  }

  #enter(call: Call, place: Reservation, bytes: Reservation): void {
    if (this.#draining && !continues(call)) throw drainingError();
    place.resize(1);
    const { length } = call.params.json;
    const fits = this.#heldBytes.fits(call.caller.name, length);
    // Parked calls and tasks give their memory back only when a later request finishes them.
    if (fits || (length <= SMALL_BYTES && continues(call))) bytes.force(length);
    else bytes.resize(length);
  }

  /** A listen runs until its client leaves, or until a drain ends it so that the client opens it elsewhere. */
  async #listen(call: Call, next: Next): Promise<Reply> {
    call.signal.throwIfAborted();
    const stop = new Stop();
    const unfollow = follow(call.signal, stop);
    this.#listens.add(stop);
    try {
      const reply = await next({ ...call, signal: stop });
      return this.#draining ? COMPLETE_REPLY : reply;
    } catch (error) {
      if (this.#draining) return COMPLETE_REPLY;
      throw error;
    } finally {
      unfollow();
      this.#listens.delete(stop);
    }
  }
}

/** Whether a request goes on with work that has begun: it is a later round of a call, or about a task. */
export function continues({ method, params, session }: Call): boolean {
  const { aboutTask, mayAsk } = factsOf(method);
  if (aboutTask) return true;
  if (!mayAsk || session) return false;
  return params.has("requestState") || (params.object("inputResponses")?.size ?? 0) > 0;
}

export function drainingError(): BridgeError {
  return new BridgeError("draining", "The bridge is shutting down, and has not run this request", TRY_SOON);
}
