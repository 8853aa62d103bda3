import type { Context } from "./context.ts";
import { Slots } from "./slots.ts";

/** A session, as the room sees it. */
export interface Tenant {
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
export class Room {
  readonly #context: Context;
  readonly #all: Slots;
  readonly #byCaller = new Map<string, Slots>();
  readonly #tenants = new Set<Tenant>();
  /** Evicted, with their processes still going. */
  readonly #leaving = new Set<Tenant>();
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
  async admit(tenant: Tenant, signal: AbortSignal): Promise<() => void> {
    const { caller } = tenant;
    const leaveOwn = caller === undefined ? undefined : await this.#takeOwn(caller, signal);
    const leaveAll = await this.#take(this.#all, caller, signal, () => true).catch((error) => {
      leaveOwn?.();
      throw error;
    });
    this.#tenants.add(tenant);
    return () => {
      this.#tenants.delete(tenant);
      this.#leaving.delete(tenant);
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
    for (const tenant of this.#tenants) this.#evict(tenant);
  }

  async #takeOwn(caller: string, signal: AbortSignal): Promise<(() => void) | undefined> {
    const { sessions, sessionsPerCaller } = this.#context.limits;
    if (sessionsPerCaller >= sessions) return undefined;
    const slots = this.#byCaller.get(caller) ?? new Slots("sessionsPerCaller", sessionsPerCaller);
    this.#byCaller.set(caller, slots);
    return this.#take(slots, caller, signal, (tenant) => tenant.caller === caller);
  }

  async #take(
    slots: Slots,
    caller: string | undefined,
    signal: AbortSignal,
    counts: (tenant: Tenant) => boolean,
  ): Promise<() => void> {
    signal.throwIfAborted();
    const taken = slots.take(this.#context.timeouts.queueMs, signal);
    const makeRoom = () => {
      if ([...this.#leaving].filter(counts).length >= slots.waiting) return;
      const idle = this.#idle().filter(counts);
      const victim =
        idle.find((tenant) => tenant.holdsNothing) ?? idle.find((tenant) => tenant.caller === caller);
      if (victim) this.#evict(victim);
    };
    makeRoom();
    const timer = setInterval(makeRoom, RECHECK_MS);
    return taken.finally(() => clearInterval(timer));
  }

  /** Longest idle first. */
  #idle(): Tenant[] {
    const idle = [...this.#tenants].filter((tenant) => tenant.idleSince !== undefined);
    return idle.sort((a, b) => (a.idleSince ?? 0) - (b.idleSince ?? 0));
  }

  #evict(tenant: Tenant): void {
    this.#tenants.delete(tenant);
    this.#leaving.add(tenant);
    tenant.evict();
  }

  #sweep(): void {
    const cutoff = performance.now() - this.#context.timeouts.idleMs;
    for (const tenant of this.#idle()) {
      // The last one stays, so that the next call does not wait for a start.
      if ((tenant.idleSince ?? 0) < cutoff && this.#tenants.size > 1) this.#evict(tenant);
    }
    for (const [caller, slots] of this.#byCaller) if (slots.taken === 0) this.#byCaller.delete(caller);
  }
}
