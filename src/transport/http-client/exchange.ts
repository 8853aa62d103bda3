import type { Dispatcher } from "undici";
import { BridgeError, CANCELLED } from "../../protocol/errors.ts";
import type { ChurnSet } from "../../runtime/collections.ts";
import type { Cookies } from "../cookies.ts";
import type { Remote } from "../remote.ts";
import { callAgent, streamAgent } from "./agent.ts";
import { type BodyListener, BodyReader, type HttpOutcome, headerOf, type ResponseHeaders } from "./body.ts";
import { Decoder } from "./decoding.ts";
import { deniesAccess, isRedirect, isSuccess } from "./status.ts";

/** How much of a redirect's or a refusal's body is read in order to keep its connection. */
const DISCARD_BYTES = 64 * 1024;

export interface HttpRequest {
  method: "GET" | "POST" | "DELETE";
  url: URL;
  readonly headers: Record<string, string | undefined>;
  body: Buffer | undefined;
  readonly cookies: Cookies;
  /** It opens a stream that stays open, as a session's or a subscription's does. */
  readonly lasting: boolean;
}

export interface ExchangeListener extends BodyListener {
  /** Whether a 401 or 403 is the answer, and no reason to renew the credentials. */
  readonly takesDenial?: boolean;
  /** Finds out whether a 401 or 403 is the server's way to say that it has lost the session. */
  sessionLost?(): Promise<boolean>;
  /** The head of the final response has come. */
  head?(headers: ResponseHeaders, streaming: boolean): void;
  /** It comes once, in a later tick, and not after `abort`. */
  done(outcome: HttpOutcome): void;
}

type Controller = Dispatcher.DispatchController;

type State =
  /** Waiting for credentials or a connection. The server does not have the request. */
  | { readonly kind: "unsent" }
  | { readonly kind: "sent" }
  /** A redirect or a denial is arriving. Its body is dropped, and `next` sends the request again. */
  | { readonly kind: "turned away"; readonly next: () => void; discarded: number }
  | { readonly kind: "reading"; readonly body: BodyReader; readonly decoder: Decoder | undefined }
  | { readonly kind: "over" };

const UNSENT: State = { kind: "unsent" };
const SENT: State = { kind: "sent" };
const OVER: State = { kind: "over" };

/**
 * One HTTP request, through its redirects and the renewal of its credentials. It implements undici's
 * handler interface, since that is much faster than `fetch`.
 */
export class HttpExchange implements Dispatcher.DispatchHandler {
  /** How much of the response's body has come. */
  bytesRead = 0;
  #state = UNSENT;
  #controller: Controller | undefined;
  #redirects = 0;
  #refusals = 0;
  /** The server has taken the request, and said with a 303 where to fetch the answer. */
  #fetchingAnswer = false;

  /** It is a member of `live` until it is over. */
  constructor(
    private readonly remote: Remote,
    private readonly request: HttpRequest,
    private readonly listener: ExchangeListener,
    private readonly live: ChurnSet<HttpExchange>,
  ) {
    live.add(this);
    this.#authorize();
  }

  /** The server cannot be working on the request. */
  get unsent(): boolean {
    return !this.#fetchingAnswer && (this.#state.kind === "unsent" || this.#state.kind === "turned away");
  }

  abort(): void {
    if (this.#state.kind === "reading") this.#state.decoder?.destroy();
    this.#state = OVER;
    this.live.delete(this);
    this.#controller?.abort(CANCELLED);
  }

  onRequestStart(controller: Controller): void {
    this.#controller = controller;
    if (this.#state === OVER) controller.abort(CANCELLED);
    else this.#state = SENT;
  }

  onResponseStart(_controller: Controller, status: number, headers: ResponseHeaders): void {
    if (status < 200) return;
    const { method, url, cookies } = this.request;
    cookies.store(url, headers["set-cookie"]);
    // After a 301 or 302 a POST may have run, so it cannot be repeated, and as a GET it would mean nothing.
    const location =
      isRedirect(status) && (method !== "POST" || status > 302) && headerOf(headers, "location");
    if (location) {
      this.#fetchingAnswer ||= status === 303 && method === "POST";
      this.#state = { kind: "turned away", next: () => this.#redirect(status, location), discarded: 0 };
    } else if (this.#fetchingAnswer && !isSuccess(status)) {
      this.#fail(this.remote.statusError(status));
    } else if (deniesAccess(status) && !this.listener.takesDenial) {
      this.#state = { kind: "turned away", next: () => this.#recover(status, headers), discarded: 0 };
    } else {
      const body = new BodyReader(status, headers, this.remote.inbox, this.listener);
      const encoding = headerOf(headers, "content-encoding");
      this.#state = { kind: "reading", body, decoder: encoding ? this.#decoder(encoding, body) : undefined };
      this.listener.head?.(headers, body.streaming);
    }
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    const state = this.#state;
    this.bytesRead += chunk.length;
    if (state.kind === "reading") {
      if (!state.decoder) this.#take(state.body, chunk);
      else if (state.decoder.backlog <= this.remote.inbox.options.limits.responseBytes)
        state.decoder.write(chunk);
      else this.#fail(this.remote.inbox.tooLarge());
    } else if (state.kind === "turned away") {
      state.discarded += chunk.length;
      if (state.discarded > DISCARD_BYTES) controller.abort(CANCELLED);
    }
  }

  onResponseEnd(): void {
    this.#end(undefined);
  }

  onResponseError(_controller: Controller, error: Error): void {
    // Before the request has started, this is a failure to connect, or a header that undici refuses.
    if (this.#state === UNSENT) this.#unreachable(error);
    else if (this.#state !== OVER) this.#end(this.remote.broken(error));
  }

  #end(error: BridgeError | undefined): void {
    const state = this.#state;
    this.#controller = undefined;
    if (state.kind === "turned away") {
      this.#state = UNSENT;
      state.next();
    } else if (state.kind !== "reading") {
      this.#fail(error);
    } else if (state.decoder && (state.body.streaming || !error)) {
      state.decoder.end();
    } else {
      this.#finish(state.body.outcome(error));
    }
  }

  #authorize(): void {
    const { credentials } = this.remote;
    if (!credentials) {
      this.#dispatch();
      return;
    }
    const authorize = async () => {
      this.request.headers.authorization = await credentials.authorization();
      this.#dispatch();
    };
    authorize().catch((error) => this.#fail(error));
  }

  #dispatch(): void {
    if (this.#state === OVER) return;
    const { method, url, headers, body, cookies, lasting } = this.request;
    const agent = lasting ? streamAgent : callAgent;
    headers.cookie = cookies.header(url, this.remote.headers.cookie);
    try {
      agent.dispatch({ origin: url.origin, path: url.pathname + url.search, method, headers, body }, this);
    } catch (error) {
      this.#unreachable(error as Error);
    }
  }

  #unreachable(error: Error): void {
    queueMicrotask(() => this.#fail(this.remote.unreachable(error)));
  }

  #redirect(status: number, location: string): void {
    const { request } = this;
    try {
      request.url = this.remote.redirected(status, location, request.url, ++this.#redirects);
    } catch (error) {
      this.#fail(error);
      return;
    }
    if (status === 303) {
      request.method = "GET";
      request.body = request.headers["content-type"] = undefined;
    }
    this.#dispatch();
  }

  /**
   * Deals with a 401 or 403. Some servers answer so for a session that they have lost. Without a challenge
   * that is looked into first, since a renewal may open a browser.
   */
  async #recover(status: number, headers: ResponseHeaders): Promise<void> {
    const { remote, listener } = this;
    const challenge = headerOf(headers, "www-authenticate");
    const refusal = {
      status,
      challenge,
      sent: this.request.headers.authorization,
      attempt: ++this.#refusals,
    };
    const checkSession = async () => {
      // RFC 9110 says of a 401 alone that the request has not been applied.
      if (await listener.sessionLost?.()) throw remote.inbox.expired({ retryable: status === 401 });
    };
    try {
      if (!challenge) await checkSession();
      const { forwarded } = remote.inbox.options;
      if (forwarded) throw forwarded.denial(status, challenge);
      if (await remote.credentials?.recover(refusal)) return this.#authorize();
      if (challenge) await checkSession();
      this.#fail(remote.statusError(status));
    } catch (error) {
      this.#fail(error);
    }
  }

  #decoder(encoding: string, body: BodyReader): Decoder | undefined {
    return Decoder.for(encoding, {
      data: (chunk) => this.#take(body, chunk),
      end: () => this.#finish(body.outcome()),
      broken: (did) => this.#fail(this.remote.inbox.error("upstream_invalid", did)),
    });
  }

  #take(body: BodyReader, chunk: Buffer): void {
    if (!body.take(chunk)) this.#fail(this.remote.inbox.tooLarge());
  }

  #fail(error: unknown): void {
    if (this.#state === OVER) return;
    const cause = BridgeError.from(error);
    this.#finish({ kind: "fault", error: this.#fetchingAnswer ? cause.afterStart() : cause });
  }

  #finish(outcome: HttpOutcome): void {
    if (this.#state === OVER) return;
    this.abort();
    this.listener.done(outcome);
  }
}
