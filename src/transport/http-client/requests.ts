import { WIRE } from "../../protocol/json/bytes.ts";
import { formatMessage, type Id, type Message } from "../../protocol/message.ts";
import { isModern, Meta } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import { encodeHeader } from "../../protocol/mirror.ts";
import { ChurnSet } from "../../runtime/collections.ts";
import type { SendOptions } from "../channel.ts";
import type { Remote } from "../remote.ts";
import type { Page } from "./body.ts";
import { type ExchangeListener, HttpExchange, type HttpRequest } from "./exchange.ts";
import { expiryIn } from "./pages.ts";

/** Makes one channel's HTTP requests, with the headers of the message's era. */
export class HttpRequests {
  /** What a legacy server's answer to `initialize` settled. */
  sessionId: string | undefined;
  revision: string | undefined;
  /** Where messages go, if the server speaks HTTP+SSE. */
  endpoint: URL | undefined;
  readonly #live = new ChurnSet<HttpExchange>();

  constructor(
    readonly remote: Remote,
    private readonly onExpired: () => void,
  ) {}

  isModern(message: Message): boolean {
    return message.kind !== "response" && this.endpoint === undefined && isModern(message.params);
  }

  post(message: Message, listener: ExchangeListener, options?: SendOptions): HttpExchange {
    const headers = this.#headers("application/json, text/event-stream");
    headers["content-type"] = "application/json";
    if (message.kind !== "response" && this.isModern(message)) {
      const { method, params } = message;
      const { nameKey } = factsOf(method);
      Object.assign(headers, options?.headers);
      headers["mcp-session-id"] = undefined;
      headers["mcp-protocol-version"] = encoded(params.meta.string(Meta.protocolVersion));
      headers["mcp-method"] = encodeHeader(method);
      headers["mcp-name"] = nameKey && encoded(params.string(nameKey));
    }
    const body = Buffer.from(formatMessage(message), WIRE);
    return this.#send({ method: "POST", url: this.endpoint ?? this.remote.url, headers, body }, listener);
  }

  /** Opens an event stream, or resumes the one that the listener's cursor is in. */
  get(listener: ExchangeListener): HttpExchange {
    const headers = this.#headers("text/event-stream");
    headers["last-event-id"] = listener.cursor?.lastEventId;
    return this.#send({ method: "GET", url: this.remote.url, headers, body: undefined }, listener);
  }

  delete(listener: ExchangeListener): HttpExchange {
    const headers = this.#headers("application/json, text/event-stream");
    return this.#send({ method: "DELETE", url: this.remote.url, headers, body: undefined }, listener);
  }

  /** Says whether a page tells of the session's end, and if so passes the news on. */
  noticeExpiry(page: Page, id?: Id): ReturnType<typeof expiryIn> {
    const expiry = (this.sessionId ?? this.endpoint) === undefined ? undefined : expiryIn(page, id);
    if (expiry) this.onExpired();
    return expiry;
  }

  abortAll(): void {
    for (const exchange of this.#live.keys()) exchange.abort();
  }

  #headers(accept: string): HttpRequest["headers"] {
    const headers: HttpRequest["headers"] = Object.assign({}, this.remote.headers);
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

function encoded(value: string | undefined): string | undefined {
  return value === undefined ? undefined : encodeHeader(value);
}
