import { BridgeError, methodNotFound } from "../../protocol/errors.ts";
import { fromJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { type Id, type Message, NULL_ID, type Request, type Response } from "../../protocol/message.ts";
import { factsOf } from "../../protocol/methods.ts";
import { within } from "../../runtime/deadline.ts";
import { ownId, type SendOptions } from "../channel.ts";
import { HeartbeatWatch } from "../path-watch.ts";
import type { ServerInbox } from "../server-inbox.ts";
import { type HttpOutcome, headerOf, type ResponseHeaders, type WholeResponse } from "./body.ts";
import { Reconnection } from "./event-reader.ts";
import type { ExchangeListener, HttpExchange } from "./exchange.ts";
import type { HttpRequests } from "./requests.ts";
import type { SseResult } from "./sse.ts";
import { errorIn, isSuccess, isTransient, provesSession, suggestsSse } from "./status.ts";

export const DISCOVER = "server/discover";

const MAX_RESUMPTIONS = 5;
/** How long a stream may go on after its response. Letting it end saves the connection. */
const LINGER_MS = 1000;
/**
 * How long a cancellation waits for the head of its request's response, so as not to overtake the request.
 * A server that answers in JSON sends no head until the call is done.
 */
const HEAD_START_MS = 250;

/** How long a response may follow an `endpoint` event, which some servers of both transports send first. */
const ENDPOINT_GRACE_MS = 250;

export interface CallOwner {
  /** Whether a stream is open on which the response to an accepted request can come. */
  listening(): boolean;
  /** Tries HTTP+SSE. */
  fallBack(): Promise<SseResult>;
  /** Finds out whether the server has lost the session. */
  sessionLost(): Promise<boolean>;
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
  /** While `checking`, a refusal is held back until it is known whether the session is lost. */
  #state: "posted" | "accepted" | "resuming" | "checking" | "settled" = "posted";
  /** The server answered the POST as if it were the GET of HTTP+SSE. */
  #sawEndpoint = false;
  #exchange: HttpExchange | undefined;
  #timer: NodeJS.Timeout | undefined;
  #onAccepted: (() => void) | undefined;
  /** For a subscription only, which its client opens again. A call's server may be too busy for heartbeats. */
  readonly #heartbeats: HeartbeatWatch | undefined;

  constructor(
    private readonly requests: HttpRequests,
    private readonly owner: CallOwner,
    readonly request: Request,
    options: SendOptions | undefined,
  ) {
    this.#inbox = requests.remote.inbox;
    this.#modern = requests.isModern(request);
    if (factsOf(request.method).subscribes) {
      this.#heartbeats = new HeartbeatWatch(() =>
        this.#fail(this.#inbox.error("upstream_closed", "went silent on its stream")),
      );
    }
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
    this.#heartbeats?.stop();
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
    this.heard(false);
    this.#onAccepted?.();
  }

  heard(heartbeat: boolean): void {
    this.#heartbeats?.heard(heartbeat);
  }

  event(data: string, type: string): void {
    if (type === "message") {
      this.#inbox.read(data, this);
    } else if (type === "endpoint" && this.#state === "accepted" && this.#mayBeSse && !this.#sawEndpoint) {
      this.#sawEndpoint = true;
      this.#timer = setTimeout(() => this.#switchToSse(), ENDPOINT_GRACE_MS);
    }
  }

  oversized(): void {
    this.#fail(this.#inbox.tooLarge());
  }

  deliver(message: Message): void {
    const { id } = this.request;
    if (message.kind !== "response") this.#inbox.deliver(message, id);
    else if (message.reply.error && (message.id === NULL_ID || ownId(message.id) === id))
      this.#refuse({ ...message, id });
    else this.#inbox.deliver(message);
  }

  async sessionLost(): Promise<boolean> {
    return this.#inSession && this.owner.sessionLost();
  }

  fail(id: Id, error: BridgeError): void {
    this.#inbox.fail(id, error);
  }

  done(outcome: HttpOutcome): void {
    this.#exchange = undefined;
    this.#heartbeats?.stop();
    if (this.#state === "settled") clearTimeout(this.#timer);
    else if (this.#state === "checking" || this.#sawEndpoint) return;
    else if (outcome.kind === "stream" || this.#state === "resuming") this.#resume(outcome);
    else if (outcome.kind === "fault") this.#fail(outcome.error);
    else if (isSuccess(outcome.status)) this.#read(outcome);
    else if (this.#opensSession && suggestsSse(outcome)) void this.#fallBack(() => this.#refused(outcome));
    else this.#refused(outcome);
  }

  get #opensSession(): boolean {
    const posting = this.#state !== "resuming";
    return posting && this.request.method === "initialize" && !this.#modern && !this.requests.endpoint;
  }

  get #inSession(): boolean {
    return !this.#modern && this.request.method !== "initialize" && this.requests.inSession;
  }

  /** Only a first request can show that the server speaks HTTP+SSE. It is harmless to send twice. */
  get #mayBeSse(): boolean {
    return this.#opensSession || (this.#modern && this.request.method === DISCOVER);
  }

  #read(page: WholeResponse): void {
    const { status, headers, bytes } = page;
    const json =
      typeof bytes !== "string" ||
      bytes.startsWith("{") ||
      headerOf(headers, "content-type")?.includes("json");
    if (json && bytes !== "") this.#inbox.read(bytes, this);
    if (this.#state === "settled" || this.#state === "checking") return;
    if (!this.#modern && this.owner.listening() && (status === 202 || this.requests.endpoint)) return;
    const error = json
      ? this.#inbox.error("upstream_invalid", `answered with HTTP ${status} but no response`)
      : this.requests.remote.statusError(status, ", and neither JSON nor an event stream");
    if (this.#opensSession) void this.#fallBack(() => this.#fail(error));
    else this.#refuse(error);
  }

  #refused(page: WholeResponse): void {
    const { id, method } = this.request;
    const { status } = page;
    const expiry = this.#inSession ? this.requests.noticeExpiry(page, id) : undefined;
    const response = errorIn(page);
    const retryAfter = headerOf(page.headers, "retry-after");
    // The probe must not take a server's passing trouble for its answer, nor may a client miss a delay.
    const passing = (method === DISCOVER && isTransient(status)) || (status === 429 && retryAfter);
    const ownError = response?.reply.error && fromJson(response.reply.error.json);
    const refusal =
      response && !passing ? { ...response, id } : this.requests.remote.refusal(status, retryAfter, ownError);
    if (expiry?.retryable) this.#fail(this.#inbox.expired(expiry));
    else if (expiry || status === 429) this.#conclude(refusal);
    else this.#refuse(refusal);
  }

  /** Ends the call with a refusal. If the session is lost, the next call must find that known already. */
  #refuse(refusal: Response | BridgeError): void {
    const explained = !(refusal instanceof BridgeError) && provesSession(refusal.reply);
    if (explained || !this.#inSession || this.#state === "settled") {
      this.#conclude(refusal);
      return;
    }
    this.#state = "checking";
    // The call may have run, and be the reason for the loss, so it is not retryable.
    void this.owner.sessionLost().then((lost) => this.#conclude(lost ? this.#inbox.expired() : refusal));
  }

  #conclude(refusal: Response | BridgeError): void {
    if (refusal instanceof BridgeError) this.#fail(refusal);
    else this.#inbox.deliver(refusal);
  }

  #switchToSse(): void {
    const { id, method } = this.request;
    const error = this.#inbox.error("upstream_invalid", "named an HTTP+SSE endpoint, but gives no stream");
    if (method === DISCOVER) this.#inbox.deliver(noDiscovery(id));
    else void this.#fallBack(() => this.#fail(error));
  }

  /** Sends `initialize` again over HTTP+SSE, or calls `otherwise` if the server does not speak that. */
  async #fallBack(otherwise: () => void): Promise<void> {
    this.#exchange?.abort();
    this.#sawEndpoint = false;
    this.requests.sessionId = undefined;
    const result = await this.owner.fallBack();
    if (this.#state === "settled") return;
    if (result === "connected") this.#exchange = this.requests.post(this.request, this);
    else if (result === "refused") otherwise();
    else this.#fail(result);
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
      this.#refuse(this.#inbox.error("upstream_closed", "ended its stream without a response"));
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

/** The answer to the era probe on behalf of an HTTP+SSE server. That transport is legacy, whatever it would say. */
export function noDiscovery(id: Id): Response {
  return { kind: "response", id, reply: { error: Fields.of(methodNotFound().toJSON()) } };
}
