import { createParser, type EventSourceMessage, type EventSourceParser } from "eventsource-parser";
import { detached } from "../../protocol/json/bytes.ts";
import { EDGE_BYTES } from "../recover-id.ts";

const EVENT_END = /\n\r?\n|\r\r/g;
const ENDS_EVENT = /\n\r?\n$/;
const COMMENTS = /^(?::[^\r\n]*\r?\n|\r?\n){1,100}$/;
/** Room for an event's `id` and `event` lines, beside its data. */
const FIELD_BYTES = 1024;

export interface EventListener {
  /** The `data` is a byte string. */
  event(data: string, type: string): void;
  /** The two ends of an event's data that is over the limit. */
  oversized(head: string, tail: string): void;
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
  #tail = "";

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

  feed(bytes: string): void {
    if (this.#state.kind === "skipping") {
      this.#skip(this.#state.head, bytes);
      return;
    }
    const keepAlive = (this.#tail === "" || this.#tail.endsWith("\n")) && COMMENTS.test(bytes);
    if (!keepAlive) this.#unfinished += bytes.length;
    this.#parser.feed(bytes);
    // The parser says nothing of an event without data, such as a heartbeat.
    if (ENDS_EVENT.test(bytes.slice(-3))) this.#unfinished = 0;
    this.#tail = this.#unfinished === 0 ? "" : this.#tail.slice(-EDGE_BYTES) + bytes;
    if (this.#unfinished <= this.limit + FIELD_BYTES) return;
    // Ending the event early makes the parser hand over what it holds, which shows how the event began.
    this.#state = { kind: "cutting" };
    this.#parser.feed("\n\n");
    this.#unfinished = 0;
    if (!this.skipping) this.#state = { kind: "reading" };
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
    EVENT_END.lastIndex = Math.max(0, this.#tail.length - 2);
    const end = EVENT_END.exec(bytes)?.index ?? -1;
    this.#tail = bytes.slice(-EDGE_BYTES);
    if (end < 0) return;
    this.#state = { kind: "reading" };
    this.listener.oversized(head, bytes.slice(0, end));
    this.feed(bytes.slice(end));
  }
}
