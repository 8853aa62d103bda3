import type { Call } from "../../protocol/call.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import type { Notification } from "../../protocol/message.ts";
import type { Handshaken } from "../../upstream/connect/connector.ts";
import { Link, type LinkOwner, type ServerParts } from "../../upstream/sessions/link.ts";
import type { AskHistory } from "./ask-history.ts";
import { LegacyConnection } from "./connection.ts";
import { type Listener, Listeners } from "./listeners.ts";

export interface SessionOptions {
  /** Undefined if it serves all callers. */
  readonly caller: string | undefined;
  readonly initializeParams: Fields;
  readonly history: AskHistory;
  /** Takes it out of its pool. */
  readonly remove: (session: Session) => void;
}

/** A pooled session toward a legacy server. While it has calls or listeners, it outlives its connections. */
export class Session implements LinkOwner<LegacyConnection> {
  readonly caller: string | undefined;
  readonly initializeParams: Fields;
  readonly link: Link<LegacyConnection>;
  /** A tool has run, so the server may hold state for it. */
  used = false;

  readonly #parts: ServerParts;
  readonly #options: SessionOptions;
  readonly #listeners = new Listeners();
  #calls = 0;
  #lastUse = performance.now();
  #onIdle: (() => void) | undefined;

  constructor(parts: ServerParts, options: SessionOptions) {
    this.caller = options.caller;
    this.initializeParams = options.initializeParams;
    this.link = new Link(parts, this);
    this.#parts = parts;
    this.#options = options;
  }

  /** Calls that have entered and not left, parked ones and tasks included. */
  get calls(): number {
    return this.#calls;
  }

  get idleSince(): number | undefined {
    return this.#calls + this.#listeners.size === 0 ? this.#lastUse : undefined;
  }

  get wanted(): boolean {
    return this.#listeners.size > 0;
  }

  get holdsNothing(): boolean {
    return !this.used || this.#parts.context.settings.sessions === "shared";
  }

  enter(): void {
    this.#calls++;
  }

  leave(): void {
    if (--this.#calls > 0) return;
    this.#onIdle?.();
    this.#rest();
  }

  /** Resolves when its calls have left. */
  vacant(): Promise<void> {
    return new Promise((resolve) => {
      this.#onIdle = resolve;
      if (this.#calls === 0) resolve();
    });
  }

  listen(connection: LegacyConnection, filter: Fields, notify: Call["notify"]): Listener {
    return this.#listeners.add(connection, filter, notify);
  }

  unlisten(listener: Listener): void {
    this.#listeners.remove(listener, this.link.current);
    this.#rest();
  }

  async attach(handshaken: Handshaken): Promise<LegacyConnection> {
    const declaresRoots = this.initializeParams.object("capabilities")?.has("roots") ?? false;
    const broadcast = (message: Notification) => this.#listeners.broadcast(message);
    const connection = new LegacyConnection(this.#parts.context, handshaken, {
      history: this.#options.history,
      declaresRoots,
      broadcast,
    });
    this.used = false;
    // Many servers ask for the roots as soon as they are initialised. That must precede the first call.
    if (declaresRoots) await connection.barrier.passed();
    await this.#listeners.restore(connection);
    return connection;
  }

  detached(): void {
    if (this.idleSince !== undefined && !this.link.current) this.evict();
  }

  evict(): void {
    if (!this.link.closed) this.#options.remove(this);
    this.link.close();
  }

  #rest(): void {
    this.#lastUse = performance.now();
    this.detached();
  }
}
