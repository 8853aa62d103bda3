import { constants, createGunzip, type Gunzip } from "node:zlib";
import type { Dispatcher } from "undici";
import { BridgeError, CANCELLED } from "../../protocol/errors.ts";
import type { ChurnSet } from "../../runtime/collections.ts";
import type { Remote } from "../remote.ts";
import { agent } from "./agent.ts";
import { type BodyListener, BodyReader, type HttpOutcome, headerOf, type ResponseHeaders } from "./body.ts";
import { deniesAccess } from "./status.ts";

const MAX_REDIRECTS = 5;
/** How much of a redirect's or a refusal's body is read in order to keep its connection. */
const DISCARD_BYTES = 64 * 1024;

export interface HttpRequest {
  readonly method: "GET" | "POST" | "DELETE";
  url: URL;
  readonly headers: Record<string, string | undefined>;
  readonly body: Buffer | undefined;
}

export interface ExchangeListener extends BodyListener {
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
  | { readonly kind: "turned away"; readonly next: () => void; discarded: number }
  | { readonly kind: "reading"; readonly body: BodyReader; readonly gunzip: Gunzip | undefined }
  | { readonly kind: "over" };

const UNSENT: State = { kind: "unsent" };
const SENT: State = { kind: "sent" };
const OVER: State = { kind: "over" };

/**
 * One HTTP request, through its redirects and refusals. It is undici's handler, which is its fastest
 * way in.
 */
export class HttpExchange implements Dispatcher.DispatchHandler {
  #state = UNSENT;
  #controller: Controller | undefined;
  #redirects = 0;
  #refusals = 0;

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
    return this.#state.kind === "unsent" || this.#state.kind === "turned away";
  }

  abort(): void {
    if (this.#state.kind === "reading") this.#state.gunzip?.destroy();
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
    if (status === 307 || status === 308) {
      this.#state = { kind: "turned away", next: () => this.#redirect(status, headers), discarded: 0 };
    } else if (deniesAccess(status)) {
      this.#state = { kind: "turned away", next: () => this.#recover(status, headers), discarded: 0 };
    } else {
      const body = new BodyReader(status, headers, this.remote.inbox, this.listener);
      const gzipped = headerOf(headers, "content-encoding")?.toLowerCase() === "gzip";
      this.#state = { kind: "reading", body, gunzip: gzipped ? this.#gunzip(body) : undefined };
      this.listener.head?.(headers, body.streaming);
    }
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    const state = this.#state;
    if (state.kind === "reading") {
      if (!state.gunzip) this.#take(state.body, chunk);
      else if (state.gunzip.writableLength <= this.remote.inbox.options.limits.responseBytes)
        state.gunzip.write(chunk);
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
    // undici refuses a bad header within `dispatch`.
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
    } else if (state.gunzip && (state.body.streaming || !error)) {
      state.gunzip.end();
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
    const { method, url, headers, body } = this.request;
    try {
      agent.dispatch({ origin: url.origin, path: url.pathname + url.search, method, headers, body }, this);
    } catch (error) {
      this.#unreachable(error as Error);
    }
  }

  #unreachable(error: Error): void {
    queueMicrotask(() => this.#fail(this.remote.unreachable(error)));
  }

  #redirect(status: number, headers: ResponseHeaders): void {
    const url = this.remote.resolve(headerOf(headers, "location") ?? "", this.request.url);
    if (!url) this.#fail(this.remote.statusError(status, ", a redirect to another origin"));
    else if (++this.#redirects > MAX_REDIRECTS)
      this.#fail(this.remote.statusError(status, " too many times"));
    else {
      this.request.url = url;
      this.#dispatch();
    }
  }

  async #recover(status: number, headers: ResponseHeaders): Promise<void> {
    const challenge = headerOf(headers, "www-authenticate");
    const refusal = {
      status,
      challenge,
      sent: this.request.headers.authorization,
      attempt: ++this.#refusals,
    };
    try {
      if (await this.remote.credentials?.recover(refusal)) this.#authorize();
      else this.#fail(this.remote.statusError(status));
    } catch (error) {
      this.#fail(error);
    }
  }

  // An event stream may stop anywhere, so a missing gzip trailer is no fault.
  #gunzip(body: BodyReader): Gunzip {
    return createGunzip({ finishFlush: constants.Z_SYNC_FLUSH, chunkSize: 64 * 1024 })
      .on("data", (chunk: Buffer) => this.#take(body, chunk))
      .on("end", () => this.#finish(body.outcome()))
      .on("error", () => this.#fail(this.remote.inbox.error("upstream_invalid", "sent broken gzip")));
  }

  #take(body: BodyReader, chunk: Buffer): void {
    if (!body.take(chunk)) this.#fail(this.remote.inbox.tooLarge());
  }

  #fail(error: unknown): void {
    if (this.#state !== OVER) this.#finish({ kind: "fault", error: BridgeError.from(error) });
  }

  #finish(outcome: HttpOutcome): void {
    if (this.#state === OVER) return;
    this.abort();
    this.listener.done(outcome);
  }
}
