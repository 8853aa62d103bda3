import { failed, formatMessage, type Message } from "../protocol/message.ts";
import type { DialOptions } from "./dial.ts";
import { glimpse } from "./glimpse.ts";
import { Outbox } from "./outbox.ts";
import { ServerInbox } from "./server-inbox.ts";

/** A server that is busy reads nothing for a while, and several of the largest requests must fit meanwhile. */
const BURST = 4;

/** Both directions of a connection that carries all of a server's messages: stdio, or a WebSocket. */
export class ServerPipe extends ServerInbox {
  readonly outbox: Outbox;

  constructor(options: DialOptions) {
    super(options);
    this.outbox = new Outbox(options.limits.bufferedBytes);
  }

  send(message: Message): void {
    if (!this.open) return;
    if (message.kind === "request" && this.outbox.backlog > BURST * this.options.limits.bufferedBytes) {
      this.refuse(message.id, this.error("overloaded", "is not reading its requests", { retryable: true }));
    } else if (this.outbox.overflowing) {
      queueMicrotask(() => this.end(this.error("upstream_closed", "stopped reading its input")));
    } else {
      this.outbox.push(formatMessage(message));
    }
  }

  /** Whichever side waits on a message that is too long gets an error. */
  oversized(head: string, tail: string): void {
    const seen = glimpse(head, tail);
    if (!seen) this.noise(this.options.limits.responseBytes);
    else if (seen.kind === "response") this.fail(seen.id, this.tooLarge());
    else this.send({ kind: "response", id: seen.id, reply: failed(this.tooLarge()) });
  }
}
