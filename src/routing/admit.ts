import type { Call } from "../protocol/call.ts";
import { BridgeError, TRY_SOON } from "../protocol/errors.ts";
import type { Fields } from "../protocol/json/fields.ts";
import { COMPLETE_REPLY, type Reply } from "../protocol/message.ts";
import { Quota } from "../runtime/quota.ts";
import { follow, Stop } from "../runtime/stop.ts";
import type { Context } from "../upstream/context.ts";

const SMALL_BYTES = 4096;

/** Admits a server's requests under its limits, and turns new ones away during a drain. */
export class Gate {
  readonly #heldBytes: Quota;
  readonly #calls: Quota;
  readonly #listeners: Quota;
  readonly #listens = new Set<Stop>();
  #draining = false;
  #onIdle: (() => void) | undefined;

  constructor({ limits, heldBytes }: Context) {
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

  /** Counts a request in, or throws. `leave` must follow, with the same arguments. */
  enter(method: string, params: Fields, caller: string): void {
    if (this.#draining && !continues(method, params)) throw drainingError();
    const bytes = params.json.length;
    this.#calls.check(caller);
    // What is held can only be freed by the requests that go on with it.
    if (!this.#heldBytes.fits(caller, bytes) && (bytes > SMALL_BYTES || !continues(method, params)))
      this.#heldBytes.check(caller, bytes);
    this.#heldBytes.add(caller, bytes);
    this.#calls.add(caller, 1);
  }

  leave(params: Fields, caller: string): void {
    this.#calls.give(caller);
    this.#heldBytes.give(caller, params.json.length);
    if (this.#calls.used === 0) this.#onIdle?.();
  }

  /** Resolves when no request is in flight. */
  idle(): Promise<void> {
    return new Promise((resolve) => {
      this.#onIdle = resolve;
      if (this.#calls.used === 0) resolve();
    });
  }

  /**
   * Runs a listen until its client leaves, or until a drain ends it so that the client opens it
   * elsewhere.
   */
  async listen(call: Call, run: (call: Call) => Promise<Reply>): Promise<Reply> {
    const { caller, params, signal } = call;
    if (this.#draining) throw drainingError();
    signal.throwIfAborted();
    this.#listeners.check(caller);
    this.#heldBytes.take(caller, params.json.length);
    this.#listeners.add(caller, 1);
    const stop = new Stop();
    const unfollow = follow(signal, stop);
    this.#listens.add(stop);
    try {
      const reply = await run({ ...call, signal: stop });
      return this.#draining ? COMPLETE_REPLY : reply;
    } catch (error) {
      if (this.#draining) return COMPLETE_REPLY;
      throw error;
    } finally {
      unfollow();
      this.#listens.delete(stop);
      this.#listeners.give(caller);
      this.#heldBytes.give(caller, params.json.length);
    }
  }

  drain(): void {
    this.#draining = true;
    for (const stop of this.#listens) stop.abort();
  }
}

/** Whether a request goes on with work that has begun. */
export function continues(method: string, params: Fields): boolean {
  return params.has("requestState") || params.has("inputResponses") || method.startsWith("tasks/");
}

export function drainingError(): BridgeError {
  return new BridgeError("draining", "The bridge is shutting down, and has not run this request", TRY_SOON);
}
