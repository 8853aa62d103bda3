import type { BridgeError } from "../../protocol/errors.ts";
import { messageIn, type Piece, WIRE } from "../../protocol/json/bytes.ts";
import type { ServerInbox } from "../server-inbox.ts";
import { withoutBom } from "../stdio/lines.ts";
import { type Cursor, type EventListener, EventReader } from "./event-reader.ts";

const EVENT_STREAM = /^text\/event-stream\b/i;
/** A chunk of one byte costs an object, and keeps alive the whole read that it came in. So runs of them are joined. */
const MAX_LOOSE_CHUNKS = 256;

export type ResponseHeaders = Readonly<Record<string, string | string[] | undefined>>;

/** A response that is no event stream, read whole. */
export interface WholeResponse {
  readonly kind: "page";
  readonly status: number;
  readonly headers: ResponseHeaders;
  /** A large JSON object stays a buffer. */
  readonly bytes: Piece;
}

/** How an HTTP request ended. An event stream ends as `stream` even if its connection broke. */
export type HttpOutcome =
  WholeResponse | { readonly kind: "stream" } | { readonly kind: "fault"; readonly error: BridgeError };

export interface BodyListener extends EventListener {
  readonly cursor?: Cursor;
  /** Whether an event that is too long ends the request at once, and not when it has passed. */
  readonly impatient?: boolean;
}

/** Reads a response's body, as events or as a whole, within `responseBytes`. */
export class BodyReader {
  readonly #events: EventReader | undefined;
  readonly #chunks: Buffer[] = [];
  /** How many of the chunks have been joined from others. */
  #joined = 0;
  #length = 0;

  constructor(
    private readonly status: number,
    private readonly headers: ResponseHeaders,
    private readonly inbox: ServerInbox,
    private readonly listener: BodyListener,
  ) {
    if (status === 200 && EVENT_STREAM.test(headerOf(headers, "content-type") ?? "")) {
      this.#events = new EventReader(inbox.options.limits.responseBytes, listener, listener.cursor);
    }
  }

  get streaming(): boolean {
    return this.#events !== undefined;
  }

  /** Returns false if the body is too large to go on with. */
  take(chunk: Buffer): boolean {
    if (this.#events) {
      this.#events.feed(chunk.toString(WIRE));
      return !(this.listener.impatient && this.#events.skipping);
    }
    if (this.#chunks.push(chunk) - this.#joined === MAX_LOOSE_CHUNKS)
      this.#chunks.push(Buffer.concat(this.#chunks.splice(this.#joined++)));
    this.#length += chunk.length;
    return this.#length <= this.inbox.options.limits.responseBytes;
  }

  outcome(error?: BridgeError): HttpOutcome {
    if (this.#events) return { kind: "stream" };
    if (error) return { kind: "fault", error };
    const chunks = this.#chunks.splice(0);
    const body = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks);
    const bytes = withoutBom(messageIn(body));
    return { kind: "page", status: this.status, headers: this.headers, bytes };
  }
}

export function headerOf(headers: ResponseHeaders, name: string): string | undefined {
  const value = headers[name];
  return Array.isArray(value) ? value.join(", ") : value;
}
