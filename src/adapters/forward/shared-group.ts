import type { Reply } from "../../protocol/message.ts";
import { factsOf } from "../../protocol/methods.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import { within } from "../../runtime/deadline.ts";
import { overLimit } from "../../runtime/quota.ts";
import { Slots } from "../../runtime/slots.ts";
import type { ServerParts, Session } from "../../upstream/sessions/session.ts";
import type { AskHistory } from "./ask-history.ts";
import type { LegacyConnection } from "./connection.ts";
import type { OpenCall } from "./open-call.ts";

export type LegacySession = Session<LegacyConnection>;
export type Send = (connection: LegacyConnection) => Reply | Promise<Reply>;

/** The sessions that serve one profile for all callers, in `shared` mode. */
export class SharedGroup {
  readonly #parts: ServerParts;
  readonly #open: (ended: () => void) => LegacySession;
  readonly #emptied: () => void;
  readonly #history: AskHistory;
  readonly #sessions = new Set<LegacySession>();
  /** Sessions that one call has to itself, and the wait to become such a call. */
  readonly #reserved = new Set<LegacySession>();
  readonly #reservations: Slots;

  constructor(
    parts: ServerParts,
    history: AskHistory,
    open: (ended: () => void) => LegacySession,
    emptied: () => void,
  ) {
    this.#parts = parts;
    this.#open = open;
    this.#emptied = emptied;
    this.#history = history;
    this.#reservations = new Slots("poolSize", parts.context.settings.poolSize);
  }

  /**
   * For what cannot carry questions. Lists and listens stay on one, so that cursors and subscriptions
   * hold.
   */
  sessionFor(method: string): LegacySession {
    const pinned = factsOf(method).list || method === LISTEN || method === "server/discover";
    const free = pinned ? undefined : [...this.#sessions].find((session) => !this.#reserved.has(session));
    return free ?? this.#sessions.values().next().value ?? this.#add();
  }

  async run(open: OpenCall, send: Send): Promise<Reply> {
    const free = this.#mayAsk(open) ? undefined : this.#leastBusy();
    if (free) return free.use(send);
    const { settings, timeouts } = this.#parts.context;
    const release = await this.#reservations.take(timeouts.queueMs);
    const session = this.#leastBusy() ?? this.#add();
    // The wait may have taught that the tool is quiet.
    if (!this.#mayAsk(open)) {
      release();
      return session.use(send);
    }
    this.#reserved.add(session);
    const unreserve = () => {
      this.#reserved.delete(session);
      release();
    };
    if (session.calls > 0) await within(timeouts.queueMs, session.vacant());
    if (session.calls > 0 || session.closed) {
      unreserve();
      if (session.calls === 0 && !this.#parts.connector.closed) return this.run(open, send);
      throw overLimit("poolSize", settings.poolSize);
    }
    // A cancelled call may still ask, and its question must not reach this one's caller.
    if (session.current?.bystanders.tainted) session.reset();
    return session.use(send).finally(unreserve);
  }

  #mayAsk({ profile, tool }: OpenCall): boolean {
    return profile.askable && this.#history.mayAsk(tool);
  }

  /** Among those that no call has to itself. If all are busy and the pool has room, a new one. */
  #leastBusy(): LegacySession | undefined {
    let best: LegacySession | undefined;
    for (const session of this.#sessions) {
      if (!this.#reserved.has(session) && (!best || session.calls < best.calls)) best = session;
    }
    const { context, limiter } = this.#parts;
    const mayGrow =
      this.#sessions.size < context.settings.poolSize && (!best || limiter.size < context.limits.sessions);
    return best?.calls !== 0 && mayGrow ? this.#add() : best;
  }

  #add(): LegacySession {
    const session = this.#open(() => {
      this.#sessions.delete(session);
      if (this.#sessions.size + this.#reservations.taken + this.#reservations.waiting === 0) this.#emptied();
    });
    this.#sessions.add(session);
    return session;
  }
}
