import type { BridgeError } from "../protocol/errors.ts";
import type { Id, Message } from "../protocol/message.ts";
import type { Receiver } from "./channel.ts";

/** The way to a channel's receiver. It keeps the promise that nothing follows the end. */
export class Inbox {
  #receiver: Receiver | undefined;

  get open(): boolean {
    return this.#receiver !== undefined;
  }

  start(receiver: Receiver): void {
    this.#receiver = receiver;
  }

  deliver(message: Message, related?: Id): void {
    this.#receiver?.message(message, related);
  }

  fail(id: Id, error: BridgeError): void {
    this.#receiver?.failed(id, error);
  }

  /** The other side, or a fault, ended the channel. */
  end(cause: BridgeError): void {
    const receiver = this.#receiver;
    this.stop();
    receiver?.closed(cause);
  }

  /** The owner closed the channel, and needs no telling. */
  stop(): void {
    this.#receiver = undefined;
  }
}
