import type { Fields } from "../../protocol/json/fields.ts";
import { factsOf } from "../../protocol/methods.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import { within } from "../../runtime/deadline.ts";
import { overLimit } from "../../runtime/quota.ts";
import { Slots } from "../../runtime/slots.ts";
import type { ServerParts } from "../../upstream/sessions/link.ts";
import { AskHistory } from "./ask-history.ts";
import type { OpenCall } from "./open-call.ts";
import { Session } from "./session.ts";

/** A call's place on a session. */
export interface Seat {
  readonly session: Session;
  leave(): void;
}

/** The sessions that serve one profile for all callers, in `shared` mode. */
export class SharedGroup {
  readonly #parts: ServerParts;
  readonly #initializeParams: Fields;
  readonly #emptied: () => void;
  readonly #history: AskHistory;
  readonly #sessions = new Set<Session>();
  /** Sessions that one call has to itself, and the wait to become such a call. */
  readonly #reserved = new Set<Session>();
  readonly #reservations: Slots;

  constructor(parts: ServerParts, initializeParams: Fields, emptied: () => void) {
    this.#parts = parts;
    this.#initializeParams = initializeParams;
    this.#emptied = emptied;
    this.#history = new AskHistory(parts.context.settings.asks);
    this.#reservations = new Slots("poolSize", parts.context.settings.poolSize);
  }

  /**
   * For what cannot carry questions. Lists and listens stay on one, so that cursors and subscriptions
   * hold.
   */
  sessionFor(method: string): Session {
    const pinned = factsOf(method).list || method === LISTEN || method === "server/discover";
    const free = pinned ? undefined : [...this.#sessions].find((session) => !this.#reserved.has(session));
    return free ?? this.#sessions.values().next().value ?? this.#add();
  }

  async seat(open: OpenCall): Promise<Seat> {
    const free = this.#mayAsk(open) ? undefined : this.#leastBusy();
    if (free) return seatOn(free);
    const { settings, timeouts } = this.#parts.context;
    const release = await this.#reservations.take(timeouts.queueMs);
    const session = this.#leastBusy() ?? this.#add();
    // The wait may have taught that the tool is quiet.
    if (!this.#mayAsk(open)) {
      release();
      return seatOn(session);
    }
    this.#reserved.add(session);
    const unreserve = () => {
      this.#reserved.delete(session);
      release();
    };
    if (session.calls > 0) await within(timeouts.queueMs, session.vacant());
    if (session.calls > 0 || session.link.closed) {
      unreserve();
      if (session.calls === 0 && !this.#parts.connector.closed) return this.seat(open);
      throw overLimit("poolSize", settings.poolSize);
    }
    // A cancelled call may still ask, and its question must not reach this one's caller.
    if (session.link.current?.bystanders.tainted) session.link.reset();
    session.enter();
    const leave = () => {
      unreserve();
      session.leave();
    };
    return { session, leave };
  }

  #mayAsk({ profile, tool }: OpenCall): boolean {
    const habit = this.#history.of(tool);
    return profile.askable && habit !== "quiet" && habit !== "mute";
  }

  /** Among those that no call has to itself. If all are busy and the pool has room, a new one. */
  #leastBusy(): Session | undefined {
    let best: Session | undefined;
    for (const session of this.#sessions) {
      if (!this.#reserved.has(session) && (!best || session.calls < best.calls)) best = session;
    }
    const { context, limiter } = this.#parts;
    const mayGrow =
      this.#sessions.size < context.settings.poolSize && (!best || limiter.size < context.limits.sessions);
    return best?.calls !== 0 && mayGrow ? this.#add() : best;
  }

  #add(): Session {
    const remove = (session: Session) => {
      this.#sessions.delete(session);
      if (this.#sessions.size + this.#reserved.size + this.#reservations.waiting === 0) this.#emptied();
    };
    const session = new Session(this.#parts, {
      caller: undefined,
      initializeParams: this.#initializeParams,
      history: this.#history,
      remove,
    });
    this.#sessions.add(session);
    return session;
  }
}

export function seatOn(session: Session): Seat {
  session.enter();
  return { session, leave: () => session.leave() };
}
