import type { Fields } from "../../protocol/fields.ts";
import { overLimit } from "../../protocol/quota.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import { within } from "../../transport/within.ts";
import type { Access } from "../link.ts";
import { Slots } from "../slots.ts";
import { Habits } from "./habits.ts";
import { isList } from "./lists.ts";
import type { OpenCall } from "./open-call.ts";
import { Session } from "./session.ts";

/** A call's place on a session. */
export interface Seat {
  readonly session: Session;
  leave(): void;
}

/** The sessions that serve one profile for all callers, in `shared` mode. */
export class SharedGroup {
  readonly #access: Access;
  readonly #greeting: Fields;
  readonly #emptied: () => void;
  readonly #habits: Habits;
  readonly #sessions = new Set<Session>();
  /** Sessions that one call has to itself, and the wait to become such a call. */
  readonly #reserved = new Set<Session>();
  readonly #reservations: Slots;

  constructor(access: Access, greeting: Fields, emptied: () => void) {
    this.#access = access;
    this.#greeting = greeting;
    this.#emptied = emptied;
    this.#habits = new Habits(access.context.settings.asks);
    this.#reservations = new Slots("poolSize", access.context.settings.poolSize);
  }

  /**
   * For what cannot carry questions. Lists and listens stay on one, so that cursors and subscriptions
   * hold.
   */
  sessionFor(method: string): Session {
    const pinned = isList(method) || method === LISTEN || method === "server/discover";
    const free = pinned ? undefined : [...this.#sessions].find((session) => !this.#reserved.has(session));
    return free ?? this.#sessions.values().next().value ?? this.#add();
  }

  async seat(open: OpenCall): Promise<Seat> {
    const free = this.#mayAsk(open) ? undefined : this.#leastBusy();
    if (free) return seatOn(free);
    const { settings, timeouts } = this.#access.context;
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
      if (session.calls === 0 && !this.#access.connector.closed) return this.seat(open);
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
    const habit = this.#habits.of(tool);
    return profile.askable && habit !== "quiet" && habit !== "mute";
  }

  /** Among those that no call has to itself. If all are busy and the pool has room, a new one. */
  #leastBusy(): Session | undefined {
    let best: Session | undefined;
    for (const session of this.#sessions) {
      if (!this.#reserved.has(session) && (!best || session.calls < best.calls)) best = session;
    }
    const { context, room } = this.#access;
    const mayGrow =
      this.#sessions.size < context.settings.poolSize && (!best || room.size < context.limits.sessions);
    return best?.calls !== 0 && mayGrow ? this.#add() : best;
  }

  #add(): Session {
    const remove = (session: Session) => {
      this.#sessions.delete(session);
      if (this.#sessions.size + this.#reserved.size + this.#reservations.waiting === 0) this.#emptied();
    };
    const session = new Session(this.#access, {
      caller: undefined,
      greeting: this.#greeting,
      habits: this.#habits,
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
