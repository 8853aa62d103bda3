import type { Call } from "../protocol/call.ts";
import { BridgeError, TRY_SOON } from "../protocol/errors.ts";
import { LARGE_BYTES } from "../protocol/json/bytes.ts";
import { bytesIn, COMPLETE_REPLY, EMPTY_REPLY, type Reply } from "../protocol/message.ts";
import { factsOf } from "../protocol/methods.ts";
import { OVERHEAD, Quota, type Reservation } from "../runtime/quota.ts";
import { follow, Stop } from "../runtime/stop.ts";
import type { Context } from "../upstream/context.ts";
import type { Next, Stage } from "./stage.ts";

/** A request up to this size may go on with its call even when `heldBytes` is used up. */
const SMALL_BYTES = 4096;

/** Admits a server's requests under its limits, and turns new ones away during a drain. */
export class Admission {
  readonly #heldBytes: Quota;
  readonly #tasks: Pick<Quota, "used">;
  readonly #calls: Quota;
  readonly #listeners: Quota;
  readonly #listens = new Set<Stop>();
  #draining = false;
  #lingersUntil = 0;

  constructor({
    limits,
    heldBytes,
    tasks,
  }: Pick<Context, "limits" | "heldBytes"> & { tasks: Pick<Quota, "used"> }) {
    this.#heldBytes = heldBytes;
    this.#tasks = tasks;
    this.#calls = Quota.under(limits, "calls");
    this.#listeners = Quota.under(limits, "listeners");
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
      const reply = await (isListen ? this.#listen(call, next) : next(call));
      bytes.release();
      if (bytesIn(reply) >= LARGE_BYTES) this.#checkRoomFor(reply, call);
      return reply;
    } catch (error) {
      // A bridge that is only full or stopping must not pass for a dead one.
      if (call.method === "ping" && BridgeError.from(error).status === 503) return EMPTY_REPLY;
      throw error;
    } finally {
      place.release();
      bytes.release();
    }
  };

  /** For `lingerMs` it still takes the new calls of sessions that are on this replica, which no other could serve. */
  drain(lingerMs = 0): void {
    if (!this.#draining) this.#lingersUntil = performance.now() + lingerMs;
    this.#draining = true;
    for (const stop of this.#listens) stop.abort();
  }

  #lingers({ method, client, pinned }: Call): boolean {
    const bound = client ? method !== "initialize" : pinned === true;
    return bound && !factsOf(method).subscribes && performance.now() < this.#lingersUntil;
  }

  #enter(call: Call, place: Reservation, bytes: Reservation): void {
    // A merged endpoint took such a call before the drain, and has been starting this server for it.
    const taken = call.routed?.server !== undefined;
    if (this.#draining && !taken && !continues(call) && !this.#lingers(call)) throw drainingError();
    place.resize(1);
    const length = call.params.byteLength;
    const cost = OVERHEAD.call + length;
    const { name } = call.caller;
    // New calls leave this free. Parked calls and tasks give memory back only if a later request gets in.
    const headroom = Math.min(this.#heldBytes.total, this.#heldBytes.perCaller) / 8;
    if (!this.#heldBytes.fits(name, cost + headroom)) {
      if (!continues(call)) throw this.#heldBytes.refusal(name, cost + headroom);
      if (length > SMALL_BYTES) this.#heldBytes.check(name, cost);
    }
    bytes.force(cost);
  }

  /**
   * A result is held until its client has read it, and its size was unknown when the call was admitted. The
   * one that crosses the limit is kept. Those behind it are dropped, or slow readers could fill any memory.
   */
  #checkRoomFor(reply: Reply, { method, caller }: Call): void {
    if (this.#heldBytes.fits(caller.name, 0)) return;
    // The result of one of the bridge's tasks is counted already, and collecting it is what makes room.
    if (factsOf(method).aboutTask && this.#tasks.used > 0) return;
    throw this.#heldBytes.dropped(caller.name, bytesIn(reply));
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
