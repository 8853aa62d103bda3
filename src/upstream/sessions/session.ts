import type { LegacyClient } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { detached } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import {
  afterLoss,
  type Loss,
  markLoss,
  noToolState,
  refuseAfterLoss,
  type ToolState,
} from "../../protocol/tool-state.ts";
import { type Backoffs, unrun } from "../../runtime/backoff.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import type { Peer } from "../../transport/peer.ts";
import type { Connector } from "../connect/connector.ts";
import { type Context, closedByBridge } from "../context.ts";
import type { Evictable } from "./eviction.ts";
import type { Handover, PortableSession, Reached, Wanted } from "./handover.ts";
import type { SessionLimiter } from "./limiter.ts";

/** What is needed to open sessions toward a server. */
export interface ServerParts {
  readonly context: Context;
  readonly connector: Connector;
  readonly limiter: SessionLimiter;
  readonly backoffs: Backoffs;
  /** Set if the server's legacy sessions can move between replicas. */
  readonly handover?: Handover | undefined;
}

/** What a session is for. `Connection` is what its owner makes of each connection. */
export interface SessionOptions<Connection> {
  /** Undefined if it serves all callers. */
  readonly caller: string | undefined;
  /** The params of `initialize`, or undefined toward a modern server. */
  readonly initializeParams: Fields | undefined;
  /** Set if it is one legacy client's own. */
  readonly client?: LegacyClient;
  /** Set if a client relies on what its tools leave in the session, and must be told when that is lost. */
  readonly toolState?: ToolState | undefined;
  /** The first tool is about to run on a connection that can keep state. */
  readonly toolRuns?: (() => void) | undefined;
  /** Set if another replica may go on with it. */
  readonly travels?: Pick<Wanted, "name" | "isNew"> | undefined;
  /** Takes over a new connection, and restores on it what the last one had. */
  attach(handshaken: Reached): Connection | Promise<Connection>;
  /** Whether somebody waits for notifications, and would send no request to bring a dead connection back. */
  subscribed?(): boolean;
  /** The session has ended for good, and its owner must forget it. */
  ended?(): void;
}

const REVIVE_MS = 100;
/** How often an evicted session with subscriptions looks whether its client is back. */
const RETURN_MS = 1000;
const MAX_TASKS = 1000;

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
  readonly client: LegacyClient | undefined;
  readonly #parts: ServerParts;
  readonly #options: SessionOptions<Connection>;
  /** Whose backoff its failures count for. */
  readonly #culprit: string;
  readonly #toolState: ToolState;
  readonly #stop = new AbortController();
  #state: State<Connection> = { kind: "down" };
  #peer: Peer | undefined;
  #portable: PortableSession | undefined;
  #left = false;
  /** The cause of an end that was no failure. */
  #ownCause: BridgeError | undefined;
  /** Resolves when the last process has gone and its place is free. */
  #vacated: Promise<void> | undefined;
  #calls = 0;
  #lastUse = performance.now();
  /** When each open task expires, by its id. */
  #tasks: Map<string, number> | undefined;

  constructor(parts: ServerParts, options: SessionOptions<Connection>) {
    this.caller = options.caller;
    this.#parts = parts;
    this.#options = options;
    this.client = options.client;
    this.#culprit = options.caller ?? options.initializeParams?.json ?? "";
    this.#toolState = options.toolState ?? noToolState();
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

  /** How many tasks its server holds that the bridge only passes through. */
  get tasks(): number {
    for (const [id, until] of this.#tasks ?? []) if (until <= performance.now()) this.#tasks?.delete(id);
    return this.#tasks?.size ?? 0;
  }

  get idleSince(): number | undefined {
    const attended = this.client ? this.client.hasStream : this.#options.subscribed?.();
    // A connection that is being restored for its subscriptions has no call, and cannot be ended yet.
    const busy = this.#calls > 0 || this.#state.kind === "opening";
    return busy || attended || this.tasks > 0 ? undefined : this.#lastUse;
  }

  get leftAt(): number | undefined {
    const leftAt = this.client?.leftAt;
    if (leftAt === undefined || this.idleSince === undefined || this.#peer?.serving) return undefined;
    return Math.max(leftAt, this.#lastUse);
  }

  /** Whether `leave` would keep it. */
  get portable(): boolean {
    return this.#portable !== undefined && this.current !== undefined;
  }

  get holdsNothing(): boolean {
    return !this.#toolState.toolRan;
  }

  /**
   * Sends a request, and once more on a new connection if the old one was found dead before it ran.
   * A request that `leavesState` may leave something in the server that later ones rely on.
   */
  async use(send: (connection: Connection) => Reply | Promise<Reply>, leavesState = false): Promise<Reply> {
    const state = this.#toolState;
    const hadState = state.toolRan || state.loss !== undefined;
    this.#calls++;
    try {
      if (leavesState && state.loss)
        refuseAfterLoss(state, this.#parts.context.name, this.client !== undefined);
      for (let first = true; ; first = false) {
        const connection = this.current ?? (await this.#connect());
        if (leavesState && !state.toolRan) {
          const way = this.#parts.limiter.makeWayFor(this);
          if (way) await way;
          // The first try never ran, so the connection that it found dead held nothing.
          if (!first && !hadState) state.loss = undefined;
          state.toolRan = connection.peer.open && !connection.peer.channel.stateless;
          if (state.toolRan) this.#options.toolRuns?.();
        }
        const reply = await send(connection);
        if (!first || !reply.failure?.retryable)
          return leavesState && state.loss ? markLoss(state, reply) : reply;
        // The channel ends an expired session itself, once its other requests have learnt their fate.
        if (reply.failure.reason === "session_expired") await connection.peer.ended;
        if (connection.peer.open) return reply;
      }
    } finally {
      if (--this.#calls === 0) this.rest();
    }
  }

  /** Keeps it from counting as idle, until the task is released or expires. */
  holdTask(id: string, ttlMs = Infinity): void {
    this.#tasks ??= new BoundedMap(MAX_TASKS);
    this.#tasks.set(detached(id), performance.now() + Math.min(ttlMs, this.#parts.context.timeouts.taskMs));
  }

  releaseTask(id: string): void {
    this.#tasks?.delete(id);
  }

  /** Notes that a use has ended. */
  rest(): void {
    this.#lastUse = performance.now();
    this.#portable?.used();
    this.#endIfEmpty();
  }

  /** Ends the connection. The next use opens another. */
  reset(why = closedByBridge(this.#parts.context)): void {
    // A connection that was still being made when the session left comes here too.
    if (this.#left) this.#portable?.leave();
    if (this.#peer?.open) this.#ownCause = why;
    void this.#peer?.close(why);
  }

  evict(cause: Loss, why?: BridgeError): void {
    this.#lose(cause);
    this.reset(why);
    this.#endIfEmpty();
  }

  close(): void {
    if (this.#stop.signal.aborted) return;
    this.#stop.abort(closedByBridge(this.#parts.context));
    this.reset();
    this.#options.ended?.();
  }

  /** Closes it here. If it is portable, another replica goes on with it. */
  leave(): void {
    this.#left = true;
    this.close();
  }

  #lose(cause: Loss): void {
    Object.assign(
      this.#toolState,
      this.#options.toolState ? afterLoss(this.#toolState, cause) : noToolState(),
    );
    this.#tasks = undefined;
  }

  /** A legacy client's own session lasts as long as the client's. Any other is easily made again. */
  #endIfEmpty(): void {
    if (!this.current && !this.client && this.idleSince !== undefined) this.close();
  }

  #connect(): Promise<Connection> {
    if (this.#state.kind !== "opening") this.#state = { kind: "opening", connection: this.#open() };
    return this.#state.connection;
  }

  async #open(): Promise<Connection> {
    try {
      await this.#vacated;
      const handshaken = await this.#handshake();
      // Without a client there is no record, and what ran on another replica is not known.
      if (handshaken.portable?.resumed) this.#toolState.toolRan ||= !this.client;
      else if (this.#toolState.toolRan) this.#lose("restarted");
      const connection = await this.#options.attach(handshaken);
      this.#stop.signal.throwIfAborted();
      this.#state = { kind: "up", connection };
      return connection;
    } catch (error) {
      this.#state = { kind: "down" };
      this.reset();
      throw unrun(error);
    }
  }

  async #handshake(): Promise<Reached> {
    const { limiter, backoffs } = this.#parts;
    const { signal } = this.#stop;
    void limiter.makeWayFor(this);
    await backoffs.wait(this.#culprit, signal);
    const place = await limiter.admit(this, signal);
    try {
      // Others may have failed while this one waited for its turn.
      await backoffs.wait(this.#culprit, signal);
      const handshaken = await this.#reach(signal).catch((error) =>
        this.#failedToOpen(BridgeError.from(error)),
      );
      backoffs.opened();
      place.started();
      this.#peer = handshaken.peer;
      this.#portable = handshaken.portable;
      this.#vacated = this.#watch(handshaken.peer).then(place.release);
      return handshaken;
    } catch (error) {
      place.release();
      throw error;
    }
  }

  #reach(signal: AbortSignal): Promise<Reached> {
    const { connector, handover } = this.#parts;
    const { caller, initializeParams, travels } = this.#options;
    const open = () => connector.open(caller, initializeParams, signal);
    if (!handover || !travels || !initializeParams) return open();
    return connector.prepared.then(() =>
      handover.connect({
        ...travels,
        open,
        resume: (session) => connector.resume(caller, initializeParams, session),
        leave: () => this.leave(),
      }),
    );
  }

  #failedToOpen(cause: BridgeError): never {
    if (this.closed) throw cause;
    const { context, backoffs } = this.#parts;
    context.log.warn({ reason: cause.reason }, cause.message);
    backoffs.failedToOpen(this.#culprit, cause);
    throw cause;
  }

  async #watch(peer: Peer): Promise<void> {
    const cause = await peer.ended;
    const failed = cause !== this.#ownCause && !this.closed;
    if (failed) {
      this.#parts.backoffs.fail(this.#culprit, cause, true);
      this.#parts.context.metrics.restart();
    }
    this.#lose(cause.reason === "session_expired" ? "forgotten" : "crashed");
    this.#revive(!failed);
    this.#endIfEmpty();
    await peer.channel.close();
  }

  /** Connects again for the sake of subscriptions. After an eviction, not before the client is back. */
  #revive(evicted: boolean): void {
    const { subscribed } = this.#options;
    if (this.closed || !subscribed?.()) return;
    const connect = () => {
      if (this.current || !subscribed()) return;
      if (evicted && this.client?.hasStream === false) this.#revive(true);
      else this.#connect().catch(() => this.#revive(evicted));
    };
    const delayMs = this.#parts.backoffs.remaining(this.#culprit) + (evicted ? RETURN_MS : REVIVE_MS);
    setTimeout(connect, delayMs).unref();
  }
}
