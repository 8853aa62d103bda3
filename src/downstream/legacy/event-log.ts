import type { Quota } from "../../runtime/quota.ts";

const MAX_EVENTS = 1000;
/**
 * How long an event that was written may still be asked for. A client notices a dead connection well
 * within it.
 */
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
  #bytes = 0;

  constructor(
    readonly maxBytes: number,
    readonly heldBytes: Quota,
    readonly caller: string,
  ) {}

  add(event: LoggedEvent): void {
    this.#events.push(event);
    this.#count(event.text.length);
    if (this.heldBytes.tight(this.caller)) this.#keep(({ writtenAt }) => writtenAt === undefined);
    while (this.#events.length > MAX_EVENTS || (this.#bytes > this.maxBytes && this.#events.length > 1)) {
      // One that the client may never have seen goes last.
      const seen = this.#events.findIndex(({ writtenAt }) => writtenAt !== undefined);
      this.#count(-(this.#events.splice(Math.max(seen, 0), 1)[0]?.text.length ?? 0));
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
    this.#count(this.#events.reduce((sum, { text }) => sum + text.length, 0) - this.#bytes);
  }

  #count(bytes: number): void {
    this.#bytes += bytes;
    this.heldBytes.add(this.caller, bytes);
  }
}
