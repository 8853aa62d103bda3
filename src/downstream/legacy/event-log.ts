import type { Quota, Reservation } from "../../runtime/quota.ts";

const MAX_EVENTS = 1000;
/** How long an event is kept after it was written. A client notices a dead connection well within it. */
const REPLAY_MS = 120_000;

export interface LoggedEvent {
  readonly stream: number;
  readonly sequence: number;
  readonly text: string;
  /** When it was last written to a connection, if it ever was. */
  writtenAt: number | undefined;
}

/** The recent events of one legacy HTTP session, for a client that resumes a stream. The oldest make room. */
export class EventLog {
  #events: LoggedEvent[] = [];
  readonly #held: Reservation;

  constructor(
    readonly maxBytes: number,
    readonly heldBytes: Quota,
    readonly caller: string,
  ) {
    this.#held = heldBytes.reserve(caller, 0);
  }

  add(event: LoggedEvent): void {
    this.#events.push(event);
    this.#held.force(this.#held.amount + event.text.length);
    if (this.heldBytes.tight(this.caller)) this.#keep(({ writtenAt }) => writtenAt === undefined);
    while (
      this.#events.length > MAX_EVENTS ||
      (this.#held.amount > this.maxBytes && this.#events.length > 1)
    ) {
      // The oldest that was written goes first, since the client has probably read it.
      const seen = this.#events.findIndex(({ writtenAt }) => writtenAt !== undefined);
      const [dropped] = this.#events.splice(Math.max(seen, 0), 1);
      this.#held.force(this.#held.amount - (dropped?.text.length ?? 0));
    }
  }

  /** A stream's events after the one that the client saw last. If it names none, those never written. */
  missed(stream: number, after: number | undefined): LoggedEvent[] {
    const isMissed = ({ sequence, writtenAt }: LoggedEvent) =>
      after === undefined ? writtenAt === undefined : sequence > after;
    return this.#events.filter((event) => event.stream === stream && isMissed(event));
  }

  expire(now: number): void {
    this.#keep(({ writtenAt }) => writtenAt === undefined || now - writtenAt < REPLAY_MS);
  }

  clear(): void {
    this.#keep(() => false);
  }

  #keep(wanted: (event: LoggedEvent) => boolean): void {
    if (this.#events.length === 0) return;
    this.#events = this.#events.filter(wanted);
    this.#held.force(this.#events.reduce((sum, { text }) => sum + text.length, 0));
  }
}
