import { BridgeError } from "../../protocol/errors.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import type { Peer } from "../../transport/peer.ts";
import { type Backoff, type Backoffs, unrun } from "../connect/backoff.ts";
import type { Connector, Handshaken } from "../connect/connector.ts";
import { type Context, closedByBridge } from "../context.ts";
import type { Evictable, SessionLimiter } from "./limiter.ts";

/** What is needed to open sessions toward a server. */
export interface ServerParts {
  readonly context: Context;
  readonly connector: Connector;
  readonly limiter: SessionLimiter;
  readonly backoffs: Backoffs;
}

export interface LinkOwner<Connection> extends Evictable {
  /** The params of `initialize`, or undefined toward a modern server. */
  readonly initializeParams: Fields | undefined;
  /** Whether somebody listens, who would send no request to bring a dead connection back. */
  readonly wanted: boolean;
  /** Takes over a new connection, and restores on it what the last one had. */
  attach(handshaken: Handshaken): Connection | Promise<Connection>;
  /** The connection has ended. */
  detached?(): void;
}

const REVIVE_MS = 100;

type State<Connection> =
  | { readonly kind: "down" }
  | { readonly kind: "opening"; readonly connection: Promise<Connection> }
  | { readonly kind: "up"; readonly connection: Connection };

/** A connection to a server that is opened when it is needed, and again after it has died. */
export class Link<Connection extends { readonly peer: Peer }> {
  readonly #parts: ServerParts;
  readonly #owner: LinkOwner<Connection>;
  readonly #backoff: Backoff;
  readonly #stop = new AbortController();
  #state: State<Connection> = { kind: "down" };
  #peer: Peer | undefined;
  /** The cause of an end that was no failure. */
  #ownCause: BridgeError | undefined;
  /** Resolves when the last process has gone and its place in the room is free. */
  #vacated: Promise<void> | undefined;

  constructor(parts: ServerParts, owner: LinkOwner<Connection>) {
    this.#parts = parts;
    this.#owner = owner;
    this.#backoff = parts.backoffs.of(owner.caller ?? owner.initializeParams?.json ?? "");
  }

  get current(): Connection | undefined {
    return this.#state.kind === "up" && this.#state.connection.peer.open ? this.#state.connection : undefined;
  }

  get closed(): boolean {
    return this.#stop.signal.aborted || this.#parts.connector.closed;
  }

  connect(): Connection | Promise<Connection> {
    const { current } = this;
    if (current) return current;
    if (this.#state.kind !== "opening") this.#state = { kind: "opening", connection: this.#open() };
    return this.#state.connection;
  }

  /** Sends a request, and once more on a new connection if the old one was found dead before it ran. */
  async use(send: (connection: Connection) => Promise<Reply>): Promise<Reply> {
    const connection = this.current ?? (await this.connect());
    const reply = await send(connection);
    if (!reply.failure?.retryable) return reply;
    // The channel ends an expired session itself, once its other requests have learnt their fate.
    if (reply.failure.reason === "session_expired") await connection.peer.ended;
    return connection.peer.open ? reply : send(await this.connect());
  }

  /** Ends the connection. The next use opens another. */
  reset(): void {
    this.#ownCause ??= closedByBridge(this.#parts.context);
    void this.#peer?.close(this.#ownCause);
  }

  close(): void {
    this.#stop.abort(closedByBridge(this.#parts.context));
    this.reset();
  }

  async #open(): Promise<Connection> {
    try {
      await this.#vacated;
      await this.#backoff.wait(this.#stop.signal);
      this.#stop.signal.throwIfAborted();
      const connection = await this.#owner.attach(await this.#greet());
      this.#stop.signal.throwIfAborted();
      this.#state = { kind: "up", connection };
      return connection;
    } catch (error) {
      this.#state = { kind: "down" };
      this.reset();
      throw unrun(error);
    }
  }

  async #greet(): Promise<Handshaken> {
    const { context, connector, limiter } = this.#parts;
    const leave = await limiter.admit(this.#owner, this.#stop.signal);
    try {
      const handshaken = await connector.open(
        this.#owner.caller,
        this.#owner.initializeParams,
        this.#stop.signal,
      );
      this.#peer = handshaken.peer;
      this.#vacated = this.#watch(handshaken.peer).then(leave);
      return handshaken;
    } catch (error) {
      leave();
      const cause = BridgeError.from(error);
      if (this.closed) throw cause;
      context.log.warn({ reason: cause.reason }, cause.message);
      this.#backoff.fail(cause, context.settings.target.kind === "url");
      throw cause;
    }
  }

  #revive(): void {
    if (this.closed || !this.#owner.wanted) return;
    const connect = async () => this.#owner.wanted && this.connect();
    setTimeout(() => connect().catch(() => this.#revive()), this.#backoff.remaining() + REVIVE_MS).unref();
  }

  async #watch(peer: Peer): Promise<void> {
    const cause = await peer.ended;
    if (cause !== this.#ownCause && !this.closed) {
      this.#backoff.fail(cause, true);
      this.#parts.context.metrics.restart();
    }
    this.#revive();
    this.#owner.detached?.();
    await peer.channel.close();
  }
}
