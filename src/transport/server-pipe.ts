import type { BridgeError } from "../protocol/errors.ts";
import { formatPieces } from "../protocol/format.ts";
import type { Id, Message } from "../protocol/message.ts";
import type { DialOptions } from "./dial.ts";
import { Outbox, type Sink } from "./outbox.ts";
import { ServerInbox } from "./server-inbox.ts";

/**
 * A server that is busy reads nothing for a while, and several of the largest requests must fit
 * meanwhile.
 */
const BURST = 4;

/** Both directions of a connection that carries all of a server's messages: stdio, or a WebSocket. */
export class ServerPipe extends ServerInbox {
  readonly outbox: Outbox;
  /** The requests that wait for the connection, until there is one. */
  #unsent: Id[] | undefined = [];

  constructor(options: DialOptions) {
    super(options);
    this.outbox = new Outbox(options.limits.bufferedBytes);
  }

  connect(sink: Sink): void {
    this.#unsent = undefined;
    this.outbox.connect(sink);
  }

  /** There will be no connection, so no request has run. */
  unreachable(cause: BridgeError): void {
    this.outbox.discard();
    for (const id of this.#unsent?.splice(0) ?? []) this.fail(id, cause);
    this.end(cause);
  }

  send(message: Message): void {
    if (!this.open) return;
    if (message.kind === "request" && this.outbox.backlog > BURST * this.options.limits.bufferedBytes) {
      this.refuse(message.id, this.error("overloaded", "is not reading its requests", { retryable: true }));
    } else if (this.outbox.overflowing) {
      this.overflow();
    } else {
      if (message.kind === "request") this.#unsent?.push(message.id);
      this.outbox.push(formatPieces(message));
    }
  }

  oversized(head: string, tail: string): void {
    this.skip(head, tail, this);
  }
}
