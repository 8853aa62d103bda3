import type { LegacyClient } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import { type Backoff, type Backoffs, unrun } from "../../runtime/backoff.ts";
import type { Peer } from "../../transport/peer.ts";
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

/** What a session is for. `Connection` is what its owner makes of each connection. */
export interface SessionOptions<Connection> {
  /** Undefined if it serves all callers. */
  readonly caller: string | undefined;
  /** The params of `initialize`, or undefined toward a modern server. */
  readonly initializeParams: Fields | undefined;
  /** Set if it is one legacy client's own. */
  readonly client?: LegacyClient;
  /** Takes over a new connection, and restores on it what the last one had. */
  attach(handshaken: Handshaken): Connection | Promise<Connection>;
  /** Whether somebody waits for notifications, and would send no request to bring a dead connection back. */
  subscribed?(): boolean;
  /** The session has ended, and its owner must forget it. */
  ended(): void;
}

const REVIVE_MS = 100;
/** A legacy client needs a moment to open its stream, and to send its next request. */
const SETTLE_MS = 1000;

type State<Connection> =
  | { readonly kind: "down" }
  | { readonly kind: "opening"; readonly connection: Promise<Connection> }
  | { readonly kind: "up"; readonly connection: Connection };

/**
 * A session toward a server of either era. It connects when it is used, and again after its connection
 * has died. Each connection, which for a stdio server is a process, takes a place from the limiter.
 */
export class Session<Connection extends { readonly peer: Peer }> implements Evictable {
  readonly caller: string | undefined;
  readonly #parts: ServerParts;
  readonly #options: SessionOptions<Connection>;
  readonly #backoff: Backoff;
  readonly #stop = new AbortController();
  #state: State<Connection> = { kind: "down" };
  #peer: Peer | undefined;
  /** The cause of an end that was no failure. */
  #ownCause: BridgeError | undefined;
  /** Resolves when the last process has gone and its place is free. */
  #vacated: Promise<void> | undefined;
  #calls = 0;
  #lastUse = performance.now();
  #onVacant: (() => void) | undefined;
  #toolRan = false;
  #tasksUntil = 0;

  constructor(parts: ServerParts, options: SessionOptions<Connection>) {
    this.caller = options.caller;
    this.#parts = parts;
    this.#options = options;
    this.#backoff = parts.backoffs.of(options.caller ?? options.initializeParams?.json ?? "");
  }

  get current(): Connection | undefined {
    return this.#state.kind === "up" && this.#state.connection.peer.open ? this.#state.connection : undefined;
  }

  get closed(): boolean {
    return this.#stop.signal.aborted || this.#parts.connector.closed;
  }

  /** Calls that have begun and not ended, parked ones included. */
  get calls(): number {
    return this.#calls;
  }

  get holdsTask(): boolean {
    return performance.now() < this.#tasksUntil;
  }

  get idleSince(): number | undefined {
    const { client, subscribed } = this.#options;
    const attended = client
      ? client.stream === "open" || performance.now() - this.#lastUse < SETTLE_MS
      : subscribed?.();
    return this.#calls > 0 || attended || this.holdsTask ? undefined : this.#lastUse;
  }

  get holdsNothing(): boolean {
    return !this.#toolRan || this.#options.client?.stream === "gone";
  }

  /**
   * Sends a request, and once more on a new connection if the old one was found dead before it ran.
   * A request that `leavesState` may leave something in the server that later ones rely on.
   */
  async use(send: (connection: Connection) => Reply | Promise<Reply>, leavesState = false): Promise<Reply> {
    this.#calls++;
    try {
      for (let first = true; ; first = false) {
        const connection = this.current ?? (await this.#connect());
        this.#toolRan ||= leavesState;
        const reply = await send(connection);
        if (!first || !reply.failure?.retryable) return reply;
        // The channel ends an expired session itself, once its other requests have learnt their fate.
        if (reply.failure.reason === "session_expired") await connection.peer.ended;
        if (connection.peer.open) return reply;
      }
    } finally {
      if (--this.#calls === 0) this.rest();
    }
  }

  /** Keeps it from counting as idle while its server holds a task that the bridge only passes through. */
  holdTask(ttlMs = Number.POSITIVE_INFINITY): void {
    const until = performance.now() + Math.min(ttlMs, this.#parts.context.timeouts.taskMs);
    this.#tasksUntil = Math.max(this.#tasksUntil, until);
  }

  /** Resolves when its calls have ended. */
  vacant(): Promise<void> {
    return new Promise((resolve) => {
      this.#onVacant = resolve;
      if (this.#calls === 0) resolve();
    });
  }

  /** Notes that a use has ended. */
  rest(): void {
    this.#lastUse = performance.now();
    if (this.#calls === 0) this.#onVacant?.();
    this.#endIfEmpty();
  }

  /** Ends the connection. The next use opens another. */
  reset(): void {
    this.#ownCause ??= closedByBridge(this.#parts.context);
    void this.#peer?.close(this.#ownCause);
  }

  evict(): void {
    if (!this.closed) this.#options.ended();
    this.close();
  }

  close(): void {
    this.#stop.abort(closedByBridge(this.#parts.context));
    this.reset();
  }

  #endIfEmpty(): void {
    if (!this.current && !this.#options.client && this.idleSince !== undefined) this.evict();
  }

  #connect(): Promise<Connection> {
    if (this.#state.kind !== "opening") this.#state = { kind: "opening", connection: this.#open() };
    return this.#state.connection;
  }

  async #open(): Promise<Connection> {
    try {
      await this.#vacated;
      await this.#backoff.wait(this.#stop.signal);
      this.#stop.signal.throwIfAborted();
      const connection = await this.#options.attach(await this.#handshake());
      this.#stop.signal.throwIfAborted();
      this.#state = { kind: "up", connection };
      return connection;
    } catch (error) {
      this.#state = { kind: "down" };
      this.reset();
      throw unrun(error);
    }
  }

  async #handshake(): Promise<Handshaken> {
    const { context, connector, limiter } = this.#parts;
    const leave = await limiter.admit(this, this.#stop.signal);
    try {
      const handshaken = await connector.open(this.caller, this.#options.initializeParams, this.#stop.signal);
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

  async #watch(peer: Peer): Promise<void> {
    const cause = await peer.ended;
    if (cause !== this.#ownCause && !this.closed) {
      this.#backoff.fail(cause, true);
      this.#parts.context.metrics.restart();
    }
    this.#toolRan = false;
    this.#revive();
    this.#endIfEmpty();
    await peer.channel.close();
  }

  #revive(): void {
    const { subscribed } = this.#options;
    if (this.closed || !subscribed?.()) return;
    const connect = () => subscribed() && !this.current && this.#connect().catch(() => this.#revive());
    setTimeout(connect, this.#backoff.remaining() + REVIVE_MS).unref();
  }
}
