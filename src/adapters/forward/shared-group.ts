import { failed, type Reply } from "../../protocol/message.ts";
import { factsOf } from "../../protocol/methods.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import type { ServerParts, Session } from "../../upstream/sessions/session.ts";
import type { AskHistory } from "./ask-history.ts";
import type { LegacyConnection } from "./connection.ts";
import type { OpenCall } from "./open-call.ts";

export type PooledSession = Session<LegacyConnection>;
export type Send = (connection: LegacyConnection) => Reply | Promise<Reply>;

/** A call that has had a session to itself for this long no longer counts toward `poolSize`. */
const BRIEF_MS = 250;
const RECHECK_MS = 100;
/** How long a session beyond `poolSize` may be idle. */
const SURPLUS_MS = 30_000;

export interface GroupOptions {
  readonly history: AskHistory;
  /** The sessions that one call has to itself, in all of the server's groups. */
  readonly reserved: Set<PooledSession>;
  open(ended: () => void): PooledSession;
  emptied(): void;
}

interface Queued {
  readonly open: OpenCall;
  readonly send: Send;
  /** Since when it has been held up by the limit on sessions. */
  since: number | undefined;
  readonly settle: (reply: Reply | Promise<Reply>) => void;
}

/**
 * The sessions that serve one profile for all callers, in `shared` mode. Quiet calls share up to
 * `poolSize` of them. A call that may ask has one to itself, so that its question can be nobody else's.
 * Quick ones take turns on `poolSize` sessions, and the pool grows for those that are slow or parked.
 */
export class SharedGroup {
  readonly #parts: ServerParts;
  readonly #options: GroupOptions;
  readonly #sessions = new Set<PooledSession>();
  /** The reserved sessions that still count toward `poolSize`. */
  readonly #brief = new Set<PooledSession>();
  readonly #queue = new Set<Queued>();
  #recheck: NodeJS.Timeout | undefined;
  #trimmer: NodeJS.Timeout | undefined;

  constructor(parts: ServerParts, options: GroupOptions) {
    this.#parts = parts;
    this.#options = options;
  }

  /**
   * For what cannot carry questions. Lists and listens stay on one, so that cursors and subscriptions
   * hold.
   */
  sessionFor(method: string): PooledSession {
    const pinned = factsOf(method).list || method === LISTEN || method === "server/discover";
    return (
      (pinned ? undefined : this.#unreserved()[0]) ?? this.#sessions.values().next().value ?? this.#add()
    );
  }

  run(open: OpenCall, send: Send): Promise<Reply> {
    const session = this.#mayAsk(open) ? undefined : this.#toShare();
    if (session) return session.use(send);
    return new Promise((settle) => {
      this.#queue.add({ open, send, since: undefined, settle });
      this.#serve("head");
    });
  }

  #mayAsk({ profile, tool }: OpenCall): boolean {
    return profile.askable && this.#options.history.mayAsk(tool);
  }

  /** A session that comes free concerns the head of the queue. Now and then all of it is looked at. */
  #serve(part: "head" | "all"): void {
    for (const queued of this.#queue) {
      const reply = this.#start(queued);
      if (!reply && part === "head") break;
      if (!reply) continue;
      this.#queue.delete(queued);
      queued.settle(reply);
    }
    if (this.#queue.size === 0 || this.#recheck) return;
    this.#recheck = setTimeout(() => {
      this.#recheck = undefined;
      this.#serve("all");
      this.#endIfEmpty();
    }, RECHECK_MS);
  }

  /** Undefined if the call must go on waiting. The wait may have taught that its tool is quiet. */
  #start(queued: Queued): Reply | Promise<Reply> | undefined {
    const { open, send } = queued;
    const { context, limiter } = this.#parts;
    if (open.outcome) return open.outcome;
    if (!this.#mayAsk(open)) {
      const session = this.#toShare();
      if (session) return session.use(send);
    } else if (this.#brief.size >= context.settings.poolSize) return undefined;
    else if (this.#mayReserve()) return this.#runAlone(send);
    queued.since ??= performance.now();
    return performance.now() - queued.since < context.timeouts.queueMs
      ? undefined
      : failed(limiter.refusal());
  }

  /** The last place stays for quiet calls, unless it is the only one. */
  #mayReserve(): boolean {
    const { limiter } = this.#parts;
    const { size } = this.#options.reserved;
    return size === 0 || size + 1 < limiter.size || size + 1 < limiter.capacity;
  }

  async #runAlone(send: Send): Promise<Reply> {
    const { reserved } = this.#options;
    const session = this.#unreserved().find(({ calls }) => calls === 0) ?? this.#add();
    reserved.add(session);
    this.#brief.add(session);
    // A cancelled call may still ask, and its question must not reach this one's caller.
    if (session.current?.bystanders.tainted) session.reset();
    const stopCounting = () => {
      this.#brief.delete(session);
      this.#serve("head");
    };
    let timer: NodeJS.Timeout | undefined;
    try {
      return await session.use((connection) => {
        timer ??= setTimeout(stopCounting, BRIEF_MS);
        return send(connection);
      });
    } finally {
      clearTimeout(timer);
      reserved.delete(session);
      stopCounting();
    }
  }

  /** The least busy session for a quiet call, or a new one if all are busy and the pool has room. */
  #toShare(): PooledSession | undefined {
    const { context, limiter } = this.#parts;
    const unreserved = this.#unreserved();
    const best = unreserved.reduce((a, b) => (a && a.calls <= b.calls ? a : b), unreserved[0]);
    if (!best) return this.#options.reserved.size < limiter.capacity ? this.#add() : undefined;
    const wanted = best.calls > 0 && unreserved.length + this.#brief.size < context.settings.poolSize;
    // One place stays for calls that may ask.
    return wanted && Math.max(limiter.size, this.#sessions.size) + 1 < limiter.capacity ? this.#add() : best;
  }

  #unreserved(): PooledSession[] {
    return [...this.#sessions].filter((session) => !this.#options.reserved.has(session));
  }

  #add(): PooledSession {
    const session = this.#options.open(() => {
      this.#sessions.delete(session);
      this.#endIfEmpty();
    });
    this.#sessions.add(session);
    this.#trimLater();
    return session;
  }

  #trimLater(): void {
    if (this.#trimmer || this.#sessions.size <= this.#parts.context.settings.poolSize) return;
    this.#trimmer = setTimeout(() => {
      this.#trimmer = undefined;
      const cutoff = performance.now() - SURPLUS_MS;
      for (const session of this.#unreserved().slice(this.#parts.context.settings.poolSize))
        if ((session.idleSince ?? Infinity) <= cutoff) session.close();
      this.#trimLater();
    }, SURPLUS_MS).unref();
  }

  #endIfEmpty(): void {
    if (this.#sessions.size + this.#queue.size === 0) this.#options.emptied();
  }
}
