import { CANCELLED } from "../../protocol/errors.ts";
import type { Message } from "../../protocol/message.ts";
import { type Channel, Inbox, type Receiver } from "../../transport/channel.ts";
import { event, type Responder } from "../http/responder.ts";
import type { Posted } from "./streamable-channel.ts";

/** A legacy client's HTTP+SSE session. It lasts as long as its one stream. */
export class SseChannel implements Channel {
  readonly kind = "sse";
  readonly #inbox = new Inbox();
  readonly #stream: Responder;
  readonly #left = () => this.#inbox.end(CANCELLED);

  constructor(stream: Responder) {
    this.#stream = stream;
  }

  start(receiver: Receiver): void {
    this.#inbox.start(receiver);
    if (this.#stream.signal.aborted) queueMicrotask(this.#left);
    else this.#stream.signal.addEventListener("abort", this.#left);
  }

  /** Tells the client where to post. */
  announce(endpoint: string): void {
    this.#stream.open();
    this.#stream.write(`event: endpoint\ndata: ${endpoint}\n\n`);
  }

  post({ messages }: Posted, responder: Responder): void {
    responder.send(202, []);
    for (const message of messages) this.#inbox.deliver(message);
  }

  send(message: Message): void {
    this.#stream.write(event(message));
  }

  async close(): Promise<void> {
    this.#inbox.stop();
    this.#stream.signal.removeEventListener("abort", this.#left);
    this.#stream.end();
  }
}
