import type { Channel } from "../channel.ts";
import type { HttpOutcome } from "./body.ts";
import type { ExchangeListener } from "./exchange.ts";
import { Reconnection } from "./reconnection.ts";
import type { HttpRequests } from "./requests.ts";
import { isTransient } from "./status.ts";

/** A legacy session's GET stream, which is kept open for as long as the server offers it. */
export class GetStream implements ExchangeListener {
  readonly cursor = new Reconnection();
  #state: "untried" | "granted" | "over" = "untried";
  #timer: NodeJS.Timeout | undefined;

  /** `onAnswer` is called whenever the server has granted or refused the stream. */
  constructor(
    private readonly requests: HttpRequests,
    private readonly channel: Channel,
    private readonly onAnswer: () => void,
  ) {
    requests.get(this);
  }

  get offered(): boolean {
    return this.#state !== "over";
  }

  /** No more reconnections. The link ends the connection that is open. */
  stop(): void {
    this.#state = "over";
    clearTimeout(this.#timer);
  }

  head(_headers: unknown, streaming: boolean): void {
    if (!streaming || this.#state === "over") return;
    this.#state = "granted";
    this.cursor.opened(performance.now());
    this.onAnswer();
  }

  event(data: string, type: string): void {
    if (type === "message") this.requests.remote.inbox.read(data);
  }

  oversized(head: string, tail: string): void {
    this.requests.remote.inbox.skip(head, tail, this.channel);
  }

  done(outcome: HttpOutcome): void {
    const delay = this.cursor.ended(performance.now());
    if (this.offered && this.#worthAnotherTry(outcome))
      this.#timer = setTimeout(() => this.requests.get(this), delay);
    else this.stop();
    this.onAnswer();
  }

  #worthAnotherTry(outcome: HttpOutcome): boolean {
    const granted = this.#state === "granted";
    if (outcome.kind === "stream") return true;
    if (outcome.kind === "fault") return granted || outcome.error.reason !== "upstream_http";
    if (isTransient(outcome.status)) return true;
    // A server with no route for GET says 404 too, so only one that had a stream is believed.
    if (!granted || this.requests.noticeExpiry(outcome)) return false;
    // The server may have forgotten the event, and still have a stream to give.
    const resumed = this.cursor.lastEventId !== undefined;
    this.cursor.lastEventId = undefined;
    return resumed;
  }
}
