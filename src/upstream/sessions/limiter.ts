import { availableParallelism } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { getHeapStatistics } from "node:v8";
import { BridgeError, TRY_SOON } from "../../protocol/errors.ts";
import type { Loss } from "../../protocol/tool-state.ts";
import { type Memory, readMemory } from "../../runtime/memory.ts";
import { overLimit } from "../../runtime/quota.ts";
import { logQuota } from "../../telemetry/log-quota.ts";
import type { Context } from "../context.ts";
import { EVICTABLE_MS, type Evictable, GRACE_MS, isAbandoned, victimFor, type Waiter } from "./eviction.ts";

/** The limits without `limits.sessions`. */
const MAX_CONNECTIONS = 10_000;
const MAX_PROCESSES = 1000;
const MAX_PROCESSES_PER_CALLER = 32;
/** A session on a remote server lives in the heap. With a hundred tools it takes nearly this, and all may take half. */
const CONNECTION_BYTES = 64 * 1024;
/** What a process that has yet to start is expected to need, and how much memory stays free. */
const PROCESS_BYTES = 64 * 1024 * 1024;
const FREE_SHARE = 0.1;
const MOST_FREE_BYTES = 512 * 1024 * 1024;

const STARTS_AT_ONCE = Math.max(4, availableParallelism());
/** A process that takes longer to start is waiting for something, so the next one need not wait for it. */
const START_TURN_MS = 5000;
const RECHECK_MS = 100;
const SWEEP_MS = 1000;

/** What a session has from the limiter, for as long as one connection lasts. */
export interface Place {
  /** The handshake is over, so the next process may start. */
  started(): void;
  /** The process has gone. */
  release(): void;
}

interface Queued extends Waiter {
  readonly session: Evictable;
  /** When it came. `since` is when it began to wait for room, and not just for its turn to start. */
  readonly arrived: number;
  since: number;
  settle(outcome: Place | BridgeError): void;
}

/** Limits the sessions toward one server, lets a few processes start at a time, and ends sessions. */
export class SessionLimiter {
  readonly #context: Context;
  readonly #readMemory: () => Memory;
  readonly #processes: boolean;
  /** The limit without `limits.sessions`. */
  readonly #usualLimit: number;
  readonly #mayLog: () => boolean;

  /** Each session that has a place, with a promise of its release. */
  readonly #sessions = new Map<Evictable, Promise<void>>();
  readonly #byCaller = new Map<string | undefined, Set<Evictable>>();
  readonly #starting = new Set<Evictable>();
  /** Evicted, with their processes still going. */
  readonly #leaving = new Set<Evictable>();
  readonly #queue = new Set<Queued>();
  readonly #sweeper: NodeJS.Timeout;
  /** How many processes have ended for those who wait. As many may start, however short memory is. */
  #replaceable = 0;
  #memory: (Memory & { readonly until: number }) | undefined;
  #recheck: { readonly ms: number; readonly timer: NodeJS.Timeout } | undefined;

  constructor(context: Context, memory = readMemory) {
    const { settings, timeouts, log } = context;
    this.#context = context;
    this.#readMemory = memory;
    this.#processes = settings.target.kind === "command";
    this.#usualLimit = this.#processes ? MAX_PROCESSES : connectionsFitting(memory());
    this.#mayLog = logQuota(log, "more ended sessions", 5);
    this.#sweeper = setInterval(() => this.#sweep(), Math.min(timeouts.idleMs / 2, SWEEP_MS)).unref();
  }

  get size(): number {
    return this.#sessions.size;
  }

  get #limit(): number {
    return this.#context.limits.sessions ?? this.#usualLimit;
  }

  get #limitPerCaller(): number {
    const { limits, authenticated } = this.#context;
    const usualShare = this.#processes && !limits.sessions ? MAX_PROCESSES_PER_CALLER : undefined;
    if (!authenticated) return usualShare ?? Infinity;
    return limits.sessionsPerCaller ?? usualShare ?? Math.ceil(this.#limit / 2);
  }

  /** How many sessions there can be now. */
  get capacity(): number {
    if (!this.#processes || this.#context.limits.sessions) return this.#limit;
    const now = performance.now();
    if (!this.#memory || now > this.#memory.until)
      this.#memory = { ...this.#readMemory(), until: now + RECHECK_MS };
    const { total, available } = this.#memory;
    const spare = available - Math.min(total * FREE_SHARE, MOST_FREE_BYTES);
    const more = Math.max(Math.floor(spare / PROCESS_BYTES) - this.#starting.size, this.#replaceable);
    return Math.min(Math.max(this.size + more, 1), this.#limit);
  }

  /** Resolves when the session may connect, or rejects with `overloaded`. */
  admit(session: Evictable, signal: AbortSignal): Promise<Place> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const abort = () => waiter.settle(signal.reason);
      const settle = (outcome: Place | BridgeError) => {
        this.#queue.delete(waiter);
        signal.removeEventListener("abort", abort);
        if (outcome instanceof Error) reject(outcome);
        else resolve(outcome);
      };
      const now = performance.now();
      const waiter: Queued = { session, caller: session.caller, arrived: now, since: now, settle };
      signal.addEventListener("abort", abort);
      this.#queue.add(waiter);
      if (this.#queue.size === 1) this.#serve();
      else this.#serveIn(0);
    });
  }

  /** The refusal of a session for which there is no room, with the time that room is likely to take. */
  refusal(caller?: string): BridgeError {
    const { limits, timeouts, authenticated } = this.#context;
    const own = this.#atShare(caller);
    const now = performance.now();
    const idleSince = idleAmong(own ?? this.#sessions.keys())[0]?.idleSince;
    const waitMs = idleSince === undefined ? timeouts.queueMs : Math.max(0, idleSince + EVICTABLE_MS - now);
    if (own && authenticated) return overLimit("sessionsPerCaller", this.#limitPerCaller, waitMs);
    if (own) return overLimit("sessionsPerCaller", this.#limitPerCaller, waitMs, "Set limits.sessions");
    const { capacity } = this;
    const remedy =
      limits.sessions || capacity === this.#limit
        ? undefined
        : "No more processes fit in memory. Add memory, or set limits.sessions";
    return overLimit("sessions", capacity, waitMs, remedy);
  }

  /**
   * Ends what a newcomer's caller has left behind, after a short grace: that process may hold a lock.
   * If a tool ran in one, it returns a promise of their end.
   */
  makeWayFor({ caller, client }: Evictable): Promise<unknown> | undefined {
    const own = this.#byCaller.get(caller);
    // A server that can run so many times has no lock to fight over.
    if (!own || own.size > MAX_PROCESSES_PER_CALLER) return undefined;
    const awaited: Promise<void>[] = [];
    for (const session of own) {
      // Where it is not known from where the newcomer connects, the one that left stands in for it.
      if (session.leftAt === undefined || !(client?.loopback ?? session.client?.loopback)) continue;
      const ended = this.#endUnlessBack(session, session.leftAt);
      if (!session.holdsNothing || this.#leaving.has(session)) awaited.push(ended);
    }
    return awaited.length > 0 ? Promise.all(awaited) : undefined;
  }

  /** Ends every connection, or every one of a caller's, even if it is in use. */
  evictAll(cause: Loss, why: BridgeError, caller?: string): void {
    const sessions = caller === undefined ? this.#sessions.keys() : (this.#byCaller.get(caller) ?? []);
    for (const session of [...sessions]) session.evict(cause, why);
  }

  /** Ends every session. */
  clear(): void {
    for (const session of [...this.#queue].map(({ session }) => session)) session.close();
    for (const session of this.#sessions.keys()) session.close();
  }

  close(): void {
    clearInterval(this.#sweeper);
    this.clear();
  }

  /** Gives places to those who wait, in order. One who must go on waiting holds up no other caller. */
  #serve(): void {
    const { queueMs, startMs } = this.#context.timeouts;
    const now = performance.now();
    const { capacity } = this;
    const unclaimed = new Set(this.#leaving);
    // There may be thousands, so they are sorted once for all who wait.
    let allIdle: Evictable[] | undefined;
    const idleIn = (among: Set<Evictable> | undefined) => {
      if (among) return idleAmong(among);
      allIdle ??= idleAmong(this.#sessions.keys());
      return allIdle;
    };
    let othersMayEnd = true;
    for (const waiter of this.#queue) {
      const { caller } = waiter;
      const own = this.#atShare(caller);
      if (own || this.size >= capacity) {
        const among = own ?? (othersMayEnd ? undefined : (this.#byCaller.get(caller) ?? new Set()));
        const coming = claimOne(unclaimed, among) || this.#makeRoom(waiter, idleIn(among), now);
        if (!coming && !own) othersMayEnd = false;
        if (!coming && now - waiter.since >= queueMs) waiter.settle(this.refusal(caller));
      } else if (this.#mayStart(caller)) waiter.settle(this.#place(waiter.session));
      else if (now - waiter.arrived < startMs) waiter.since = now;
      else {
        const message = "Too many processes wait to start. Raise timeouts.startMs, or use shared sessions";
        waiter.settle(new BridgeError("overloaded", message, TRY_SOON));
      }
    }
    this.#serveIn(RECHECK_MS);
  }

  #serveIn(ms: number): void {
    if (this.#queue.size === 0 || (this.#recheck && this.#recheck.ms <= ms)) return;
    clearTimeout(this.#recheck?.timer);
    const serve = () => {
      this.#recheck = undefined;
      this.#serve();
    };
    this.#recheck = { ms, timer: setTimeout(serve, ms) };
  }

  /** A caller's sessions, if it may have no more. */
  #atShare(caller: string | undefined): Set<Evictable> | undefined {
    const own = caller === undefined ? undefined : this.#byCaller.get(caller);
    return own && own.size >= this.#limitPerCaller ? own : undefined;
  }

  /** One caller cannot take every turn, so a server that hangs on its `initialize` delays nobody else. */
  #mayStart(caller: string | undefined): boolean {
    if (this.#starting.size >= STARTS_AT_ONCE) return false;
    return [...this.#starting].filter((other) => other.caller === caller).length < STARTS_AT_ONCE - 1;
  }

  /** Ends one of these idle sessions for a waiter, if one can end now, and says whether it did. */
  #makeRoom(waiter: Waiter, idle: readonly Evictable[], now: number): boolean {
    const staying = idle.filter((session) => !this.#leaving.has(session));
    const victim = victimFor(waiter, staying, now);
    if (victim) this.#evict(victim, "evicted", waiter);
    return victim !== undefined;
  }

  #place(session: Evictable): Place {
    if (this.#replaceable > 0) this.#replaceable--;
    const own = this.#byCaller.get(session.caller) ?? new Set();
    this.#byCaller.set(session.caller, own.add(session));
    let released = () => {};
    this.#sessions.set(
      session,
      new Promise((resolve) => {
        released = resolve;
      }),
    );
    const started = () => {
      clearTimeout(turn);
      this.#memory = undefined;
      if (this.#starting.delete(session)) this.#serveIn(0);
    };
    const turn = this.#processes ? setTimeout(started, START_TURN_MS).unref() : undefined;
    if (turn) this.#starting.add(session);
    const release = () => {
      started();
      if (this.#leaving.has(session) && this.#replaceable < this.#queue.size) this.#replaceable++;
      for (const holder of [this.#sessions, this.#leaving, own]) holder.delete(session);
      if (own.size === 0) this.#byCaller.delete(session.caller);
      released();
      this.#serveIn(0);
    };
    return { started, release };
  }

  async #endUnlessBack(session: Evictable, leftAt: number): Promise<void> {
    await sleep(Math.max(0, leftAt + GRACE_MS.replaced - performance.now()), undefined, { ref: false });
    if (session.leftAt === leftAt) this.#evict(session, "left");
    if (this.#leaving.has(session)) await this.#sessions.get(session);
  }

  #evict(session: Evictable, cause: Loss, waiter?: Waiter): void {
    if (!this.#sessions.has(session) || this.#leaving.has(session)) return;
    const { caller, leftAt, holdsNothing } = session;
    if (!holdsNothing && this.#mayLog()) {
      const { log } = this.#context;
      if (cause === "idle") log.info({ caller }, "ended a session that was idle for timeouts.idleMs");
      else if (leftAt !== undefined) log.info({ caller }, "ended the session of a client that has left");
      else log.warn({ caller, cause: this.refusal(waiter?.caller).message }, "ended a session to make room");
    }
    this.#leaving.add(session);
    session.evict(cause);
  }

  #sweep(): void {
    const now = performance.now();
    const cutoff = now - this.#context.timeouts.idleMs;
    const overdue: Evictable[] = [];
    for (const session of this.#sessions.keys()) {
      if (isAbandoned(session, now)) this.#evict(session, "left");
      else if ((session.idleSince ?? now) < cutoff) overdue.push(session);
    }
    // The last one stays, so that the next call does not wait for a start.
    for (const session of idleAmong(overdue))
      if (this.size - this.#leaving.size > 1) this.#evict(session, "idle");
  }
}

/** Longest idle first. */
function idleAmong(sessions: Iterable<Evictable>): Evictable[] {
  const idle: [Evictable, number][] = [];
  for (const session of sessions) {
    const { idleSince } = session;
    if (idleSince !== undefined) idle.push([session, idleSince]);
  }
  return idle.sort((a, b) => a[1] - b[1]).map(([session]) => session);
}

/** Takes one of the sessions that are ending anyway, if there is one `among` these, or among all. */
function claimOne(unclaimed: Set<Evictable>, among: ReadonlySet<Evictable> | undefined): boolean {
  for (const session of unclaimed) if (among?.has(session) ?? true) return unclaimed.delete(session);
  return false;
}

function connectionsFitting({ total }: Memory): number {
  const half = Math.min(getHeapStatistics().heap_size_limit, total) / 2;
  return Math.min(Math.ceil(half / CONNECTION_BYTES), MAX_CONNECTIONS);
}
