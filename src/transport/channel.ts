import type { BridgeError } from "../protocol/errors.ts";
import type { Id, Message } from "../protocol/message.ts";

export type TransportKind = "stdio" | "http" | "sse" | "websocket";

/** One two-way flow of messages, toward a client or a server. It frames; `Peer` gives the meaning. */
export interface Channel {
  readonly kind: TransportKind;
  /** Begins delivery. It is called once, before any `send`. */
  start(receiver: Receiver): void;
  /** Keeps the order of messages. It never throws: failures go to the receiver, in a later tick. */
  send(message: Message, options?: SendOptions): void;
  /** Resolves once everything that the channel held, a process included, is gone. It may be repeated. */
  close(): Promise<void>;
}

export interface SendOptions {
  /** The other side's request that this message belongs to, for transports with a stream per request. */
  readonly related?: Id | undefined;
  /** `Mcp-Param-*` headers, for modern HTTP. */
  readonly headers?: Readonly<Record<string, string>> | undefined;
}

export interface Receiver {
  /** `related` is our own request on whose response stream the message came, if it did. */
  message(message: Message, related?: Id): void;
  /** Our request will get no reply. The channel goes on. */
  failed(id: Id, error: BridgeError): void;
  /** The other side, or a fault, ended the channel. It comes once at most, and nothing follows it. */
  closed(cause: BridgeError): void;
}
