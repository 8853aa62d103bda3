import { BridgeError } from "../protocol/errors.ts";
import { isValidUtf8, type Json, jsonArray, type Piece } from "../protocol/json/bytes.ts";
import {
  CANCELLATION,
  failed,
  formatMessage,
  formatPieces,
  type Id,
  type Invalid,
  isUnanswerable,
  type Message,
  NULL_ID,
  type Pieces,
  parseMessage,
} from "../protocol/message.ts";
import { Inbox } from "./channel.ts";
import { type ClientLimits, ClientOutbox, tooLarge } from "./client-outbox.ts";
import { type RecoveredId, recoverId } from "./recover-id.ts";

/** How long a close waits for a client that reads nothing. */
const CLOSING_MS = 10_000;

interface Batch {
  /** The requests without a response, and one more while the batch is being read. */
  waiting: number;
  answers: Json[];
  bytes: number;
}

/** Both directions of a connection that carries all of a client's messages: stdio, or a WebSocket. */
export class ClientDuplex extends Inbox {
  readonly outbox: ClientOutbox;
  /** The batches that wait for each id. A client may repeat an id, and is then answered twice. */
  readonly #batches = new Map<Id, Batch[]>();
  #writable = true;

  /** `disconnect` drops the connection without waiting for the client. */
  constructor(
    private readonly limits: ClientLimits,
    private readonly caller: string,
    disconnect: () => void,
  ) {
    super();
    this.outbox = new ClientOutbox(limits, caller, (why) => {
      this.lost(why);
      disconnect();
    });
  }

  /** Takes one line or frame. */
  read(bytes: Piece): void {
    if (!isValidUtf8(bytes)) {
      this.#reject(recoverId(bytes), new BridgeError("parse_error", "The message is not valid UTF-8"));
      return;
    }
    const parsed = parseMessage(bytes, "client");
    if (parsed.kind === "batch") this.#readBatch(parsed.items);
    else if (parsed.kind !== "invalid") this.#accept(parsed);
    else if (parsed.error.reason === "parse_error") this.#reject(undefined, parsed.error);
    else if (!isUnanswerable(parsed))
      this.#reject(recoverId(bytes) ?? { kind: "request", id: parsed.id }, parsed.error);
  }

  oversized(head: string, tail: string): void {
    const failure = tooLarge(this.limits);
    this.limits.logRefusal(failure, this.caller);
    this.#reject(recoverId(head, tail), failure);
  }

  send(message: Message): void {
    const batch = message.kind === "response" ? this.#claim(message.id) : undefined;
    if (batch) this.#settle(batch, formatMessage(message));
    else this.#write(formatPieces(message));
  }

  /** Stops delivery, and resolves once what was sent has been written or the client has been given up on. */
  flush(): Promise<void> {
    this.stop();
    this.#writable = false;
    return this.outbox.finish(CLOSING_MS);
  }

  /** The client cannot be written to any more. */
  lost(why: string): void {
    this.#writable = false;
    this.outbox.discard();
    queueMicrotask(() => this.end(new BridgeError("cancelled", why)));
  }

  #accept(message: Message): void {
    this.deliver(message);
    if (message.kind !== "notification" || message.method !== CANCELLATION) return;
    // A cancelled request gets no response.
    const batch = this.#claim(message.params.get("requestId") ?? NULL_ID);
    if (batch) this.#settle(batch);
  }

  /**
   * Answers bad input with an error. A bad response fails the bridge's request instead, and its id is not
   * repeated: the client would take the error for the reply to its own request of that id.
   */
  #reject(seen: RecoveredId | undefined, error: BridgeError): void {
    if (seen?.kind === "response") this.fail(seen.id, error);
    this.#write([this.#refusal(seen?.kind === "request" ? seen.id : NULL_ID, error)]);
  }

  #readBatch(items: readonly (Message | Invalid)[]): void {
    const batch: Batch = { waiting: 1, answers: [], bytes: 0 };
    for (const item of items) {
      if (item.kind === "request") {
        batch.waiting++;
        this.#batches.set(item.id, [...(this.#batches.get(item.id) ?? []), batch]);
      }
      if (item.kind !== "invalid") this.#accept(item);
      else if (!isUnanswerable(item)) batch.answers.push(this.#refusal(item.id, item.error));
    }
    this.#settle(batch);
  }

  #claim(id: Id): Batch | undefined {
    const batches = this.#batches.get(id);
    if (batches?.length === 1) this.#batches.delete(id);
    return batches?.pop();
  }

  #settle(batch: Batch, answer?: Json): void {
    if (answer) batch.answers.push(answer);
    batch.bytes += answer?.length ?? 0;
    // A thousand large results would not fit in memory, so such a batch is answered in several arrays.
    if (--batch.waiting > 0 && batch.bytes <= this.limits.bufferedBytes) return;
    if (batch.answers.length > 0) this.#write([jsonArray(batch.answers)]);
    batch.answers = [];
    batch.bytes = 0;
  }

  #write(pieces: Pieces): void {
    if (this.#writable) this.outbox.push(pieces);
  }

  #refusal(id: Id, failure: BridgeError): Json {
    this.limits.activity.refused({ failure, caller: this.caller, request: { id } });
    return formatMessage({ kind: "response", id, reply: failed(failure) });
  }
}
