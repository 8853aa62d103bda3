import { type BridgeError, type ErrorDetails, type Reason, serverFault } from "../protocol/errors.ts";
import { bufferOf, encode, isValidUtf8, type Piece } from "../protocol/json/bytes.ts";
import { failed, formatPieces, type Id, type Message, parseMessage } from "../protocol/message.ts";
import { logQuota } from "../telemetry/log-quota.ts";
import { type Channel, type DialOptions, Inbox } from "./channel.ts";
import { Outbox, type Sink } from "./outbox.ts";
import { recoverId } from "./recover-id.ts";

/**
 * The bytes with U+FFFD in place of what is not UTF-8, as the SDKs read it. Passed on as it is, such a
 * byte would make a client close its WebSocket.
 */
export function wellFormed(bytes: Piece): Piece {
  return isValidUtf8(bytes) ? bytes : encode(bufferOf(bytes).toString());
}

/** Turns what a server sends into messages, on every transport. What is no message is skipped. */
export class ServerInbox extends Inbox {
  readonly #mayLog: () => boolean;

  constructor(readonly options: DialOptions) {
    super();
    this.#mayLog = logQuota(options.log, "the server's noise", 5);
  }

  /** Takes one line, frame, event or body. */
  read(bytes: Piece, into: Pick<Inbox, "deliver" | "fail"> = this): void {
    const parsed = parseMessage(wellFormed(bytes), "server");
    if (parsed.kind === "batch") {
      const messages = parsed.items.filter((item): item is Message => item.kind !== "invalid");
      for (const message of messages) into.deliver(message);
      if (messages.length < parsed.items.length) this.noise(bytes.length);
    } else if (parsed.kind === "invalid") {
      this.noise(bytes.length);
      const seen = recoverId(bytes);
      if (seen?.kind !== "response") return;
      into.fail(seen.id, this.error("upstream_invalid", `sent a broken response. ${parsed.error.message}`));
    } else {
      into.deliver(parsed);
    }
  }

  /** Takes the two ends of a message that is too long. Whichever side waits on it gets an error. */
  skip(head: string, tail: string, channel: Pick<Channel, "send">): void {
    const seen = recoverId(head, tail);
    if (!seen) this.noise(this.options.limits.responseBytes);
    else if (seen.kind === "response") this.fail(seen.id, this.tooLarge());
    else channel.send({ kind: "response", id: seen.id, reply: failed(this.tooLarge()) });
  }

  noise(bytes: number): void {
    this.options.onNoise?.();
    if (this.#mayLog()) this.options.log.warn({ bytes }, "Skipped output of the server's that is no message");
  }

  /** `fail` for use within `send`, which must not call back. */
  refuse(id: Id, error: BridgeError): void {
    queueMicrotask(() => this.fail(id, error));
  }

  error(reason: Reason, did: string, details?: ErrorDetails): BridgeError {
    return serverFault(this.options.name, reason, did, details);
  }

  /** Ends the channel, from within `send`, because more waits for the server than it will ever read. */
  overflow(): void {
    queueMicrotask(() => this.end(this.error("upstream_closed", "stopped reading its messages")));
  }

  expired(details?: ErrorDetails): BridgeError {
    return this.error("session_expired", "no longer knows the session", details);
  }

  tooLarge(): BridgeError {
    const limit = this.options.limits.responseBytes;
    return this.error("response_too_large", `sent more than ${limit} bytes (limits.responseBytes)`);
  }
}

/** How many times `bufferedBytes` may wait for a server. A busy one reads nothing for a while. */
const BURST = 4;

/** Both directions of a connection that carries all of a server's messages: stdio, or a WebSocket. */
export class ServerDuplex extends ServerInbox {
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

  /** Ends a channel that could not connect. Its requests were never sent, so they fail with `cause` as it is. */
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
