import type { Connect, InProcessTransport } from "../config/settings.ts";
import { fromJson, toJson } from "../protocol/json/bytes.ts";
import { formatMessage, type Message } from "../protocol/message.ts";
import type { Channel, DialOptions, Receiver } from "./channel.ts";
import { EDGE_BYTES } from "./recover-id.ts";
import { ServerInbox } from "./server-inbox.ts";

/** A server in the bridge's own process. It takes and gives plain objects, as the official SDKs do. */
export class InProcessChannel implements Channel {
  readonly kind = "in-process";
  readonly #connect: Connect;
  readonly #inbox: ServerInbox;
  /** What was sent before the server had started its transport. */
  #early: Message[] | undefined = [];
  #closed = false;

  readonly #transport: InProcessTransport = {
    start: async () => {
      const early = this.#early ?? [];
      this.#early = undefined;
      for (const message of early) this.send(message);
    },
    send: async (message) => {
      const bytes = toJson(message);
      const fits = bytes.length <= this.#inbox.options.limits.responseBytes;
      // In a later turn, as on any other transport, so that a busy server cannot starve the sockets.
      setImmediate(() =>
        fits
          ? this.#inbox.read(bytes)
          : this.#inbox.skip(bytes.slice(0, EDGE_BYTES), bytes.slice(-EDGE_BYTES), this),
      );
    },
    close: async () => {
      setImmediate(() => this.#inbox.end(this.#inbox.error("upstream_closed", "closed its transport")));
    },
  };

  constructor(connect: Connect, options: DialOptions) {
    this.#connect = connect;
    this.#inbox = new ServerInbox(options);
  }

  start(receiver: Receiver): void {
    this.#inbox.start(receiver);
    void this.#run(() => this.#connect(this.#transport));
  }

  send(message: Message): void {
    if (this.#early) this.#early.push(message);
    else void this.#run(() => this.#closed || this.#transport.onmessage?.(fromJson(formatMessage(message))));
  }

  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    this.#inbox.stop();
    await this.#run(() => this.#transport.onclose?.());
  }

  /** Runs the server's code. What it throws ends this session, and its text goes only to the log. */
  async #run(code: () => unknown): Promise<void> {
    try {
      await Promise.resolve().then(code);
    } catch (err) {
      this.#inbox.options.log.error({ err }, "the server threw an error");
      this.#inbox.end(this.#inbox.error("upstream_closed", "threw an error, which is in the bridge's log"));
    }
  }
}
