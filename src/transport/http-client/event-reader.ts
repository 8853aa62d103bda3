import { createParser, type EventSourceMessage, type EventSourceParser } from "eventsource-parser";
import { detached } from "../../protocol/json/bytes.ts";
import { doubling } from "../../runtime/backoff.ts";
import { EDGE_BYTES } from "../recover-id.ts";

const OTHER_LINE_END = /\r\n?/g;
const COMMENTS = /^(?::[^\n]*\n|\n){1,100}$/;
/** An event's last lines, from its `id` on, if no data follows the id. The blank line may begin the next match. */
const ID_WITHOUT_DATA = /\nid(?:: ?([^\n\0]*))?\n(?:(?!data[:\n]|id(?::[^\n\0]*)?\n)[^\n]+\n){0,16}(?=\n)/g;
/** Room for an event's `id` and `event` lines, beside its data. */
const FIELD_BYTES = 1024;

export interface EventListener {
  /** The `data` is a byte string. */
  event(data: string, type: string): void;
  /** The two ends of an event's data that is over the limit. */
  oversized(head: string, tail: string): void;
  /** Bytes have come. A `heartbeat` is nothing but comments. */
  heard?(heartbeat: boolean): void;
}

/** How far a stream has been read, and when to come back. It outlives the stream's connections. */
export interface Cursor {
  lastEventId?: string | undefined;
  retryMs?: number;
}

/** Reads server-sent events, and passes over one that is too long without keeping it. */
export class EventReader {
  readonly #parser: EventSourceParser;
  /** Bytes in the chunks since the one that last ended an event. */
  #unfinished = 0;
  #state: { kind: "reading" } | { kind: "cutting" } | { kind: "skipping"; head: string } = {
    kind: "reading",
  };
  /** The last bytes of the event that is being read. */
  #tail = "";
  /** The last bytes of the stream, in which an `id` line may have begun. */
  #recent = "\n";
  /** The last chunk ended in a carriage return, so a line feed that comes next belongs to the same line end. */
  #afterReturn = false;

  constructor(
    private readonly limit: number,
    private readonly listener: EventListener,
    private readonly cursor: Cursor = {},
  ) {
    this.#parser = createParser({
      onEvent: (event) => this.#dispatch(event),
      onRetry: (ms) => {
        cursor.retryMs = ms;
      },
    });
  }

  /** It is inside an event that is too long. */
  get skipping(): boolean {
    return this.#state.kind === "skipping";
  }

  /** Lines may end in three ways, and all that follows knows only the line feed. */
  feed(chunk: string): void {
    const bytes = this.#afterReturn && chunk.startsWith("\n") ? chunk.slice(1) : chunk;
    this.#afterReturn = chunk.endsWith("\r");
    this.#read(bytes.includes("\r") ? bytes.replace(OTHER_LINE_END, "\n") : bytes);
  }

  #read(bytes: string): void {
    const heartbeat = (this.#tail === "" || this.#tail.endsWith("\n")) && COMMENTS.test(bytes);
    this.listener.heard?.(heartbeat);
    if (this.#state.kind === "skipping") {
      this.#skip(this.#state.head, bytes);
      return;
    }
    if (!heartbeat) this.#unfinished += bytes.length;
    this.#parse(bytes);
    // The parser says nothing of an event without data, such as a heartbeat.
    if (bytes.endsWith("\n\n")) this.#unfinished = 0;
    this.#tail = this.#unfinished === 0 ? "" : (this.#tail + bytes.slice(-EDGE_BYTES)).slice(-EDGE_BYTES);
    if (this.#unfinished <= this.limit + FIELD_BYTES) return;
    // Ending the event early makes the parser hand over what it holds, which shows how the event began.
    this.#state = { kind: "cutting" };
    this.#parser.feed("\n\n");
    this.#unfinished = 0;
    if (!this.skipping) this.#state = { kind: "reading" };
  }

  /** The parser drops an event without data, but its id is still where the stream resumes. */
  #parse(bytes: string): void {
    // The middle of a long line needs no search, and so no copy.
    if (bytes.length > FIELD_BYTES && !bytes.includes("\n")) {
      this.#recent = "";
      this.#parser.feed(bytes);
      return;
    }
    const text = this.#recent + bytes;
    let fed = this.#recent.length;
    this.#recent = text.endsWith("\n\n") ? "\n" : text.slice(-FIELD_BYTES);
    for (const { 0: found, 1: id, index } of text.includes("\nid") ? text.matchAll(ID_WITHOUT_DATA) : []) {
      const end = index + found.length + 1;
      if (end <= fed) continue;
      this.#parser.feed(text.slice(fed, end));
      this.cursor.lastEventId = id || undefined;
      fed = end;
    }
    this.#parser.feed(text.slice(fed));
  }

  #dispatch({ id, event, data }: EventSourceMessage): void {
    this.#unfinished = 0;
    if (id !== undefined) this.cursor.lastEventId = id || undefined;
    if (this.#state.kind === "cutting") {
      this.#state = { kind: "skipping", head: detached(data.slice(0, EDGE_BYTES)) };
    } else if (data.length > this.limit) {
      this.listener.oversized(data, data);
    } else if (data !== "") {
      this.listener.event(data, event ?? "message");
    }
  }

  #skip(head: string, chunk: string): void {
    const bytes = this.#tail + chunk;
    // The blank line may have begun in the chunk before.
    const end = bytes.indexOf("\n\n", this.#tail.length - 1);
    this.#tail = bytes.slice(-EDGE_BYTES);
    if (end < 0) return;
    this.#state = { kind: "reading" };
    this.listener.oversized(head, bytes.slice(0, end));
    this.#read(bytes.slice(end));
  }
}

const backoffMs = doubling(100, 30_000);
/** The longest that a server can make a stream wait before it is opened again. */
export const MAX_RETRY_MS = 3_600_000;
/** A connection that lasted this long was a good one, even if nothing came on it. */
const HEALTHY_MS = 5000;

/** An event stream's cursor, and the pace of its reconnections. */
export class Reconnection implements Cursor {
  lastEventId: string | undefined;
  retryMs = 0;
  /** Connections in a row that brought nothing. */
  failures = 0;
  #seen: string | undefined;
  #openedAt = Number.POSITIVE_INFINITY;

  opened(now: number): void {
    this.#openedAt = now;
  }

  /** Takes note that a connection has ended, and says how long to wait before the next. */
  ended(now: number): number {
    const progressed = this.lastEventId !== this.#seen || now - this.#openedAt >= HEALTHY_MS;
    this.failures = progressed ? 0 : this.failures + 1;
    this.#seen = this.lastEventId;
    this.#openedAt = Number.POSITIVE_INFINITY;
    return Math.max(backoffMs(this.failures), Math.min(this.retryMs, MAX_RETRY_MS));
  }
}
