import { bufferOf, type Piece } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import {
  formatPieces,
  type Id,
  type Message,
  type Notification,
  parseMessage,
  type Reply,
  type Request,
} from "../../protocol/message.ts";
import { isModern, Meta } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import { encodeHeader } from "../../protocol/mirror.ts";
import { ChurnSet } from "../../runtime/collections.ts";
import { within } from "../../runtime/deadline.ts";
import { type SizedCache, sizedCache } from "../../runtime/sized-cache.ts";
import type { Forwarded, SendOptions } from "../channel.ts";
import { Cookies } from "../cookies.ts";
import type { Remote } from "../remote.ts";
import type { HttpOutcome, ResponseHeaders, WholeResponse } from "./body.ts";
import { type ExchangeListener, HttpExchange, type HttpRequest } from "./exchange.ts";
import { expiryIn } from "./status.ts";

/** For the requests that the channel makes of its own accord. */
const ASK_MS = 10_000;
const GOODBYE_MS = 1000;
/** Enough for 10,000 callers with a load balancer's usual cookies. */
const CALLERS_COOKIE_BYTES = 32 * 1024 * 1024;

/** What came back for a message of the channel's own. */
export interface OwnResponse {
  readonly outcome: HttpOutcome;
  readonly headers: ResponseHeaders;
  readonly reply: Reply | undefined;
}

/** Makes the HTTP requests of one session or connection, with the headers of each message's era. */
export class HttpRequests {
  /** What a legacy server's answer to `initialize` settled. */
  sessionId: string | undefined;
  revision: string | undefined;
  /** Where messages go, if the server speaks HTTP+SSE. */
  endpoint: URL | undefined;
  onClose: (() => void) | undefined;
  cookies = new Cookies();
  /** A modern server has no sessions, so its cookies are kept by caller. */
  #callersCookies: SizedCache<Cookies> | undefined;
  readonly #live = new ChurnSet<HttpExchange>();
  /** It counts down, far from the ids of `Peer`. It is a number since some servers take nothing else. */
  #pingId = 2 ** 31;

  /** `onExpired` is called whenever the server shows that it has lost the session. */
  constructor(
    readonly remote: Remote,
    readonly onExpired: () => void = () => {},
  ) {}

  get inSession(): boolean {
    return (this.sessionId ?? this.endpoint) !== undefined;
  }

  isModern(message: Message): boolean {
    return message.kind !== "response" && this.endpoint === undefined && isModern(message.params);
  }

  post(
    message: Message,
    listener: ExchangeListener,
    options?: SendOptions,
    forwarded?: Forwarded,
  ): HttpExchange {
    const headers = this.#headers("application/json, text/event-stream", forwarded);
    headers["content-type"] = "application/json";
    if (message.kind !== "response" && this.isModern(message)) {
      const { method, params } = message;
      const { nameKey } = factsOf(method);
      Object.assign(headers, options?.headers);
      headers["mcp-session-id"] = undefined;
      headers["mcp-protocol-version"] = encoded(params.meta.string(Meta.protocolVersion));
      headers["mcp-method"] = encodeHeader(method);
      headers["mcp-name"] = nameKey ? encoded(params.string(nameKey)) : options?.headers?.["mcp-name"];
    }
    const pieces = formatPieces(message).map(bufferOf);
    const body = pieces.length === 1 ? pieces[0] : Buffer.concat(pieces);
    const url = this.endpoint ?? this.remote.url;
    const cookies = this.#cookiesOf(this.endpoint ? undefined : options?.caller);
    const lasting = message.kind === "request" && factsOf(message.method).subscribes;
    return this.#send({ method: "POST", url, headers, body, cookies, lasting }, listener);
  }

  /** Opens an event stream, or resumes the one that the listener's cursor is in. */
  get(listener: ExchangeListener): HttpExchange {
    const headers = this.#headers("text/event-stream");
    headers["last-event-id"] = listener.cursor?.lastEventId;
    return this.#sendBodiless("GET", headers, listener);
  }

  /** POSTs a message whose answer is for the channel itself. It renews no credentials, and never rejects. */
  ask(message: Request | Notification, forwarded?: Forwarded): Promise<OwnResponse> {
    return new Promise((resolve) => {
      let headers: ResponseHeaders = {};
      const finish = (outcome: HttpOutcome, reply?: Reply) => {
        clearTimeout(timer);
        exchange.abort();
        resolve({ outcome, headers, reply });
      };
      const timer = setTimeout(() => finish(this.timedOut()), ASK_MS).unref();
      const listener: ExchangeListener = {
        takesDenial: true,
        head(head) {
          headers = head;
        },
        event(data) {
          const reply = replyIn(data);
          if (reply) finish({ kind: "stream" }, reply);
        },
        oversized() {},
        done: (outcome) => finish(outcome, outcome.kind === "page" ? replyIn(outcome.bytes) : undefined),
      };
      const exchange = this.post(message, listener, undefined, forwarded);
    });
  }

  newPing(): Request {
    return { kind: "request", id: String(--this.#pingId) as Id, method: "ping", params: Fields.EMPTY };
  }

  timedOut(): HttpOutcome {
    return { kind: "fault", error: this.remote.inbox.error("timeout", "did not answer") };
  }

  /** Says whether a page tells of the session's end, and if so passes the news on. */
  noticeExpiry(page: WholeResponse, id?: Id): ReturnType<typeof expiryIn> {
    const expiry = this.inSession ? expiryIn(page, id) : undefined;
    if (expiry) this.onExpired();
    return expiry;
  }

  /** Tells the server that the session is over, and closes. */
  async endSession(): Promise<void> {
    if (this.sessionId !== undefined) {
      const headers = this.#headers("application/json, text/event-stream");
      await within(
        GOODBYE_MS,
        new Promise((done) => this.#sendBodiless("DELETE", headers, outcomeListener(done))),
      );
    }
    this.close();
  }

  /** Aborts all requests that are under way. */
  close(): void {
    for (const exchange of this.#live.keys()) exchange.abort();
    this.onClose?.();
  }

  #cookiesOf(caller: string | undefined): Cookies {
    if (caller === undefined) return this.cookies;
    this.#callersCookies ??= sizedCache(CALLERS_COOKIE_BYTES, (jar) => JSON.stringify(jar)?.length ?? 0);
    const kept = this.#callersCookies;
    const known = kept.get(caller);
    if (known) return known;
    const cookies = new Cookies();
    cookies.onChange = () => {
      // It enters anew, in order to be measured again.
      kept.delete(caller);
      kept.set(caller, cookies);
    };
    kept.set(caller, cookies);
    return cookies;
  }

  #sendBodiless(
    method: "GET" | "DELETE",
    headers: HttpRequest["headers"],
    listener: ExchangeListener,
  ): HttpExchange {
    return this.#send(
      {
        method,
        url: this.remote.url,
        headers,
        body: undefined,
        cookies: this.cookies,
        lasting: method === "GET",
      },
      listener,
    );
  }

  #headers(accept: string, forwarded = this.remote.inbox.options.forwarded): HttpRequest["headers"] {
    const headers: HttpRequest["headers"] = Object.assign({}, this.remote.headers, forwarded?.headers());
    headers.accept = accept;
    headers["accept-encoding"] = "gzip";
    headers["mcp-session-id"] = this.sessionId;
    headers["mcp-protocol-version"] = encoded(this.revision);
    return headers;
  }

  #send(request: HttpRequest, listener: ExchangeListener): HttpExchange {
    return new HttpExchange(this.remote, request, listener, this.#live);
  }
}

/** A listener for a request whose response carries no message. */
export function outcomeListener(done: ExchangeListener["done"]): ExchangeListener {
  return { event() {}, oversized() {}, done };
}

function replyIn(bytes: Piece): Reply | undefined {
  const parsed = parseMessage(bytes, "server");
  return parsed.kind === "response" ? parsed.reply : undefined;
}

function encoded(value: string | undefined): string | undefined {
  return value === undefined ? undefined : encodeHeader(value);
}
