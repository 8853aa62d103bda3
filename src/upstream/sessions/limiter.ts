import { Slots } from "../../runtime/slots.ts";
import type { Context } from "../context.ts";

/** A session, as the room sees it. */
export interface Evictable {
  /** Undefined if it serves all callers. */
  readonly caller: string | undefined;
  /** Since when it has had no call, listener or task. */
  readonly idleSince: number | undefined;
  /** Nobody would notice its end. */
  readonly holdsNothing: boolean;
  evict(): void;
}

const RECHECK_MS = 100;
const LONGEST_SWEEP_MS = 30_000;

/** Limits the sessions toward one server, and decides which ones end. */
export class SessionLimiter {
  readonly #context: Context;
  readonly #all: Slots;
  readonly #byCaller = new Map<string, Slots>();
  readonly #sessions = new Set<Evictable>();
  /** Evicted, with their processes still going. */
  readonly #leaving = new Set<Evictable>();
  readonly #sweeper: NodeJS.Timeout;

  constructor(context: Context) {
    this.#context = context;
    this.#all = new Slots("sessions", context.limits.sessions);
    const period = Math.min(context.timeouts.idleMs / 2, LONGEST_SWEEP_MS);
    this.#sweeper = setInterval(() => this.#sweep(), period).unref();
  }

  get size(): number {
    return this.#all.taken;
  }

  /** Resolves to the function that gives the place back, or rejects with `overloaded`. */
  async admit(session: Evictable, signal: AbortSignal): Promise<() => void> {
    const { caller } = session;
    const leaveOwn = caller === undefined ? undefined : await this.#takeOwn(caller, signal);
    const leaveAll = await this.#take(this.#all, caller, signal, () => true).catch((error) => {
      leaveOwn?.();
      throw error;
    });
    this.#sessions.add(session);
    return () => {
      this.#sessions.delete(session);
      this.#leaving.delete(session);
      leaveAll();
      leaveOwn?.();
    };
  }

  close(): void {
    clearInterval(this.#sweeper);
    this.clear();
  }

  /** Ends every session. */
  clear(): void {
    for (const session of this.#sessions) this.#evict(session);
  }

  async #takeOwn(caller: string, signal: AbortSignal): Promise<(() => void) | undefined> {
    const { sessions, sessionsPerCaller } = this.#context.limits;
    if (sessionsPerCaller >= sessions) return undefined;
    const slots = this.#byCaller.get(caller) ?? new Slots("sessionsPerCaller", sessionsPerCaller);
    this.#byCaller.set(caller, slots);
    return this.#take(slots, caller, signal, (session) => session.caller === caller);
  }

  async #take(
    slots: Slots,
    caller: string | undefined,
    signal: AbortSignal,
    counts: (session: Evictable) => boolean,
  ): Promise<() => void> {
    signal.throwIfAborted();
    const taken = slots.take(this.#context.timeouts.queueMs, signal);
    const makeRoom = () => {
      if ([...this.#leaving].filter(counts).length >= slots.waiting) return;
      const idle = this.#idle().filter(counts);
      const victim =
        idle.find((session) => session.holdsNothing) ?? idle.find((session) => session.caller === caller);
      if (victim) this.#evict(victim);
    };
    makeRoom();
    const timer = setInterval(makeRoom, RECHECK_MS);
    return taken.finally(() => clearInterval(timer));
  }

  /** Longest idle first. */
  #idle(): Evictable[] {
    const idle = [...this.#sessions].filter((session) => session.idleSince !== undefined);
    return idle.sort((a, b) => (a.idleSince ?? 0) - (b.idleSince ?? 0));
  }

  #evict(session: Evictable): void {
    this.#sessions.delete(session);
    this.#leaving.add(session);
    session.evict();
  }

  #sweep(): void {
    const cutoff = performance.now() - this.#context.timeouts.idleMs;
    for (const session of this.#idle()) {
      // The last one stays, so that the next call does not wait for a start.
      if ((session.idleSince ?? 0) < cutoff && this.#sessions.size > 1) this.#evict(session);
    }
    for (const [caller, slots] of this.#byCaller) if (slots.taken === 0) this.#byCaller.delete(caller);
  }
}
