import { BridgeError } from "../protocol/errors.ts";
import type { Fields } from "../protocol/fields.ts";
import type { Reply } from "../protocol/message.ts";
import type { Peer } from "../transport/peer.ts";
import { type Backoff, type Backoffs, unrun } from "./backoff.ts";
import type { Connector, Greeted } from "./connector.ts";
import { type Context, closedByBridge } from "./context.ts";
import type { Room, Tenant } from "./room.ts";

/** What is needed to open sessions toward a server. */
export interface Access {
  readonly context: Context;
  readonly connector: Connector;
  readonly room: Room;
  readonly backoffs: Backoffs;
}

export interface LinkOwner<Connection> extends Tenant {
  /** The params of `initialize`, or undefined toward a modern server. */
  readonly greeting: Fields | undefined;
  /** Whether somebody listens, who would send no request to bring a dead connection back. */
  readonly wanted: boolean;
  /** Takes over a new connection, and restores on it what the last one had. */
  attach(greeted: Greeted): Connection | Promise<Connection>;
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
  readonly #access: Access;
  readonly #owner: LinkOwner<Connection>;
  readonly #backoff: Backoff;
  readonly #stop = new AbortController();
  #state: State<Connection> = { kind: "down" };
  #peer: Peer | undefined;
  /** The cause of an end that was no failure. */
  #ownCause: BridgeError | undefined;
  /** Resolves when the last process has gone and its place in the room is free. */
  #vacated: Promise<void> | undefined;

  constructor(access: Access, owner: LinkOwner<Connection>) {
    this.#access = access;
    this.#owner = owner;
    this.#backoff = access.backoffs.of(owner.caller ?? owner.greeting?.json ?? "");
  }

  get current(): Connection | undefined {
    return this.#state.kind === "up" && this.#state.connection.peer.open ? this.#state.connection : undefined;
  }

  get closed(): boolean {
    return this.#stop.signal.aborted || this.#access.connector.closed;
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
    this.#ownCause ??= closedByBridge(this.#access.context);
    void this.#peer?.close(this.#ownCause);
  }

  close(): void {
    this.#stop.abort(closedByBridge(this.#access.context));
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

  async #greet(): Promise<Greeted> {
    const { context, connector, room } = this.#access;
    const leave = await room.admit(this.#owner, this.#stop.signal);
    try {
      const greeted = await connector.open(this.#owner.caller, this.#owner.greeting, this.#stop.signal);
      this.#peer = greeted.peer;
      this.#vacated = this.#watch(greeted.peer).then(leave);
      return greeted;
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
      this.#access.context.metrics.restart();
    }
    this.#revive();
    this.#owner.detached?.();
    await peer.channel.close();
  }
}
