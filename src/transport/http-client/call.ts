import type { BridgeError } from "../../protocol/errors.ts";
import { type Id, type Message, NULL_ID, type Request } from "../../protocol/message.ts";
import { within } from "../../runtime/deadline.ts";
import type { SendOptions } from "../channel.ts";
import type { ServerInbox } from "../server-inbox.ts";
import { type HttpOutcome, headerOf, type Page, type ResponseHeaders } from "./body.ts";
import type { ExchangeListener, HttpExchange } from "./exchange.ts";
import { errorIn, isSuccess, suggestsSse } from "./pages.ts";
import { Reconnection } from "./reconnection.ts";
import type { HttpRequests } from "./requests.ts";
import type { SseResult } from "./sse.ts";
import { isTransient } from "./status.ts";

const MAX_RESUMPTIONS = 5;
/** How long a stream may go on after its response. Letting it end saves the connection. */
const LINGER_MS = 1000;
/** A server that answers in JSON sends no head until the call is done. It has had the request by then. */
const HEAD_START_MS = 250;

export interface CallOwner {
  /** Whether a stream is open on which the response to an accepted request can come. */
  listening(): boolean;
  /** Tries HTTP+SSE. */
  fallBack(then: (result: SseResult) => void): void;
}

/**
 * One request: its POST, and the GETs that resume its stream. It ends in a response, a failure or a
 * cancellation.
 */
export class HttpCall implements ExchangeListener {
  readonly cursor = new Reconnection();
  readonly impatient = true;
  readonly #inbox: ServerInbox;
  readonly #modern: boolean;
  #state: "posted" | "accepted" | "resuming" | "settled" = "posted";
  #exchange: HttpExchange | undefined;
  #timer: NodeJS.Timeout | undefined;
  #onAccepted: (() => void) | undefined;

  constructor(
    private readonly requests: HttpRequests,
    private readonly owner: CallOwner,
    readonly request: Request,
    options: SendOptions | undefined,
  ) {
    this.#inbox = requests.remote.inbox;
    this.#modern = requests.isModern(request);
    this.#exchange = requests.post(request, this, options);
  }

  /** The reply has come, by whatever way, or is no longer owed. */
  settle(): void {
    this.#state = "settled";
    clearTimeout(this.#timer);
    if (this.#exchange) this.#timer = setTimeout(() => this.abort(), LINGER_MS).unref();
  }

  abort(): void {
    this.#state = "settled";
    clearTimeout(this.#timer);
    this.#exchange?.abort();
  }

  /** Withdraws the request. A legacy server is told by `tell`, but not before it has the request. */
  async cancel(tell: () => Promise<void>): Promise<void> {
    const state = this.#state;
    this.#state = "settled";
    clearTimeout(this.#timer);
    if (this.#modern || (state === "posted" && this.#exchange?.unsent)) return this.abort();
    if (state === "posted") {
      const accepted = new Promise<void>((resolve) => {
        this.#onAccepted = resolve;
      });
      await within(HEAD_START_MS, accepted);
    }
    await tell();
    this.settle();
  }

  head(headers: ResponseHeaders, streaming: boolean): void {
    if (this.#state === "posted") this.#state = "accepted";
    if (this.#state === "resuming" && streaming) this.cursor.opened(performance.now());
    else if (this.#opensSession) this.requests.sessionId = headerOf(headers, "mcp-session-id");
    this.#onAccepted?.();
  }

  event(data: string, type: string): void {
    if (type === "message") this.#inbox.read(data, this);
  }

  oversized(): void {
    this.#fail(this.#inbox.tooLarge());
  }

  deliver(message: Message): void {
    const { id } = this.request;
    if (message.kind !== "response") this.#inbox.deliver(message, id);
    else this.#inbox.deliver(message.id === NULL_ID && message.reply.error ? { ...message, id } : message);
  }

  fail(id: Id, error: BridgeError): void {
    this.#inbox.fail(id, error);
  }

  done(outcome: HttpOutcome): void {
    this.#exchange = undefined;
    if (this.#state === "settled") clearTimeout(this.#timer);
    else if (outcome.kind === "stream" || this.#state === "resuming") this.#resume(outcome);
    else if (outcome.kind === "fault") this.#fail(outcome.error);
    else if (isSuccess(outcome)) this.#read(outcome);
    else if (this.#opensSession && suggestsSse(outcome)) this.#fallBack(outcome);
    else this.#refused(outcome);
  }

  get #opensSession(): boolean {
    const posting = this.#state !== "resuming";
    return posting && this.request.method === "initialize" && !this.#modern && !this.requests.endpoint;
  }

  #read(page: Page): void {
    const { status, type, bytes } = page;
    const json = type.includes("json") || bytes.startsWith("{");
    if (json && bytes !== "") this.#inbox.read(bytes, this);
    if (this.#state === "settled") return;
    if (!this.#modern && this.owner.listening() && (status === 202 || this.requests.endpoint)) return;
    if (json)
      this.#fail(this.#inbox.error("upstream_invalid", `answered with HTTP ${status} but no response`));
    else this.#fail(this.requests.remote.statusError(status, ", and neither JSON nor an event stream"));
  }

  #refused(page: Page): void {
    const { id } = this.request;
    const expiry = this.#modern || this.#opensSession ? undefined : this.requests.noticeExpiry(page, id);
    if (expiry?.retryable) {
      this.#fail(this.#inbox.expired(expiry));
      return;
    }
    // The probe must not take a server's passing trouble for its answer.
    const noAnswer = this.request.method === "server/discover" && isTransient(page.status);
    const response = noAnswer ? undefined : errorIn(page);
    if (response) this.#inbox.deliver({ ...response, id });
    else this.#fail(this.requests.remote.statusError(page.status));
  }

  #fallBack(page: Page): void {
    this.requests.sessionId = undefined;
    this.owner.fallBack((result) => {
      if (this.#state === "settled") return;
      if (result === "connected") this.#exchange = this.requests.post(this.request, this);
      else if (result === "refused") this.#refused(page);
      else this.#fail(result);
    });
  }

  // The request has been written, so no failure from here on is retryable.
  #resume(outcome: HttpOutcome): void {
    const delay = this.cursor.ended(performance.now());
    if (outcome.kind === "fault" && outcome.error.reason === "response_too_large") {
      this.#fail(outcome.error);
    } else if (outcome.kind === "page" && this.requests.noticeExpiry(outcome)) {
      this.#fail(this.#inbox.expired());
    } else if (this.#resumable && (outcome.kind !== "page" || isTransient(outcome.status))) {
      this.#state = "resuming";
      this.#timer = setTimeout(() => {
        this.#exchange = this.requests.get(this);
      }, delay);
    } else if (!this.requests.endpoint) {
      this.#fail(this.#inbox.error("upstream_closed", "ended its stream without a response"));
    }
  }

  get #resumable(): boolean {
    const { lastEventId, failures } = this.cursor;
    return (
      !this.#modern && !this.requests.endpoint && lastEventId !== undefined && failures < MAX_RESUMPTIONS
    );
  }

  #fail(error: BridgeError): void {
    if (this.#state !== "settled") this.#inbox.fail(this.request.id, error);
  }
}
