import type { Channel } from "../channel.ts";
import { HeartbeatWatch } from "../path-watch.ts";
import { delayMs } from "../remote.ts";
import { type HttpOutcome, headerOf } from "./body.ts";
import { MAX_RETRY_MS, Reconnection } from "./event-reader.ts";
import type { ExchangeListener, HttpExchange } from "./exchange.ts";
import type { HttpRequests } from "./requests.ts";
import type { SessionCheck } from "./session-check.ts";
import { isTransient } from "./status.ts";

/** A legacy session's GET stream, which is kept open for as long as the server offers it. */
export class GetStream implements ExchangeListener {
  readonly cursor = new Reconnection();
  #state: "untried" | "granted" | "over" = "untried";
  #exchange: HttpExchange;
  #timer: NodeJS.Timeout | undefined;
  readonly #heartbeats = new HeartbeatWatch(() => {
    this.#exchange.abort();
    this.done({ kind: "stream" });
  });

  /** `onAnswer` is called whenever the server has granted or refused the stream. */
  constructor(
    private readonly requests: HttpRequests,
    private readonly channel: Channel,
    private readonly check: SessionCheck,
    private readonly onAnswer: () => void,
  ) {
    this.#exchange = requests.get(this);
  }

  get offered(): boolean {
    return this.#state !== "over";
  }

  /** Ends the reconnections. A connection that is open ends with the channel. */
  stop(): void {
    this.#state = "over";
    clearTimeout(this.#timer);
    this.#heartbeats.stop();
  }

  head(_headers: unknown, streaming: boolean): void {
    if (!streaming || this.#state === "over") return;
    this.#state = "granted";
    this.cursor.opened(performance.now());
    this.heard(false);
    this.onAnswer();
  }

  heard(heartbeat: boolean): void {
    if (this.offered) this.#heartbeats.heard(heartbeat);
  }

  /** A server that refuses the stream from the start may just have none. */
  async sessionLost(): Promise<boolean> {
    return this.#state === "granted" && this.check.lost();
  }

  event(data: string, type: string): void {
    if (type === "message") this.requests.remote.inbox.read(data);
  }

  oversized(head: string, tail: string): void {
    this.requests.remote.inbox.skip(head, tail, this.channel);
  }

  done(outcome: HttpOutcome): void {
    this.#heartbeats.stop();
    const delay = this.cursor.ended(performance.now());
    const asked = outcome.kind === "page" ? delayMs(headerOf(outcome.headers, "retry-after")) : undefined;
    const reopen = () => {
      this.#exchange = this.requests.get(this);
    };
    // A server with no route for GET refuses too, so only one that gave a stream puts its session in doubt.
    if (this.#state === "granted" && outcome.kind === "page" && !this.requests.noticeExpiry(outcome)) {
      if (outcome.status !== 409 && outcome.status !== 429) void this.check.lost();
    }
    if (this.offered && this.#worthAnotherTry(outcome))
      this.#timer = setTimeout(reopen, Math.max(delay, Math.min(asked ?? 0, MAX_RETRY_MS)));
    else this.stop();
    this.onAnswer();
  }

  #worthAnotherTry(outcome: HttpOutcome): boolean {
    const granted = this.#state === "granted";
    if (outcome.kind === "stream") return true;
    if (outcome.kind === "fault") return granted || outcome.error.reason !== "upstream_http";
    if (isTransient(outcome.status)) return true;
    if (!granted) return false;
    // The server may have forgotten the event, and still have a stream to give.
    const resumed = this.cursor.lastEventId !== undefined;
    this.cursor.lastEventId = undefined;
    return resumed;
  }
}
