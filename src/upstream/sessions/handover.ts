/**
 * A session on a remote legacy server is only an id and some cookies, so any replica can go on with it.
 *
 * 1. Whoever opens one takes a lease on its name, and saves it under `credentialsKey`.
 * 2. A replica that needs a session of that name takes the lease first, and resumes what was saved. If a live
 *    replica has the lease, or Redis fails, or it is stopping itself, it opens a session that is not saved.
 * 3. A replica that stops, or finds its lease taken, closes its connection and tells the server nothing.
 * 4. Any other end of the connection is the end of the session, and deletes what was saved.
 */
import { keyFrom, keyFromPassphrase } from "../../cluster/seal.ts";
import { SharedSessions } from "../../cluster/sessions/shared-sessions.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { Json } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { HttpSession } from "../../transport/channel.ts";
import type { Peer } from "../../transport/peer.ts";
import type { Handshaken } from "../connect/connector.ts";
import { type Context, isOverHttp } from "../context.ts";
import { newHandle } from "../handles.ts";

const FORMAT = 1;
/** Some load balancers set a cookie in every response, so changes are saved at most this often. */
const SAVE_MS = 1000;

/** The cause with which a connection ends when its session goes on elsewhere. */
export const HANDED_OVER = new BridgeError(
  "upstream_closed",
  "This replica has left its session on the server to another",
);

/** It is a stored format: add to it, and change nothing. */
interface Saved {
  readonly version: number;
  readonly id: string;
  readonly initializeResult: Json;
  readonly http: HttpSession;
}

export interface Reached extends Handshaken {
  /** Set if another replica could go on with its session. */
  readonly portable?: PortableSession;
}

/** A session that is wanted, and the two ways to get it. */
export interface Wanted {
  /** The same on every replica. */
  readonly name: string;
  /** No other replica can know the name, so there is nothing to look for. */
  readonly isNew: boolean;
  open(): Promise<Handshaken>;
  resume(http: HttpSession): Promise<Peer>;
  /** Closes the session with `PortableSession.leave`. */
  leave(): void;
}

/** Passes one server's sessions from replica to replica. */
export class Handover {
  /** Set once this replica is stopping. */
  leaving = false;
  readonly #context: Context;
  readonly #credentialsKey: string;
  readonly #held = new Set<Wanted>();
  #store: Promise<SharedSessions> | undefined;

  private constructor(context: Context, credentialsKey: string) {
    this.#context = context;
    this.#credentialsKey = credentialsKey;
  }

  /** Undefined if the server's sessions cannot move, or hold nothing. */
  static of(context: Context): Handover | undefined {
    const { cluster, settings, mode, credentialsKey, log } = context;
    if (!cluster.shared || !isOverHttp(context) || mode.pooled || settings.era === "modern") return undefined;
    if (credentialsKey !== undefined) return new Handover(context, credentialsKey);
    log.info("without credentialsKey, a legacy session on this server ends with its replica");
    return undefined;
  }

  async connect(wanted: Wanted): Promise<Reached> {
    if (this.leaving) return wanted.open();
    const key = `${this.#context.identity}:remote:${wanted.name}`;
    this.#store ??= this.#openStore();
    const store = await this.#store;
    const found = await this.#take(store, key, wanted).catch(() => store.release(key));
    if (!found) return wanted.open();
    const { saved } = found;
    try {
      const handshaken = saved
        ? {
            peer: await wanted.resume(saved.http),
            initializeResult: Fields.parse(saved.initializeResult) ?? Fields.EMPTY,
          }
        : await wanted.open();
      if (!handshaken.peer.channel.saveSession?.()) {
        store.release(key);
        return handshaken;
      }
      this.#held.add(wanted);
      void handshaken.peer.ended.then(() => this.#held.delete(wanted));
      const { idleMs } = this.#context.timeouts;
      return { ...handshaken, portable: new PortableSession(store, key, handshaken, saved?.id, idleMs) };
    } catch (error) {
      store.release(key);
      throw error;
    }
  }

  /** A replica that is stopping leaves all its sessions now, whatever is under way in them. */
  close(): void {
    if (this.leaving) for (const wanted of this.#held) wanted.leave();
  }

  /** Undefined unless this replica now has the lease. */
  async #take(store: SharedSessions, key: string, wanted: Wanted): Promise<{ saved?: Saved } | undefined> {
    if (wanted.isNew) return store.hold(key, wanted.leave).then(() => ({}));
    if (!(await store.claim(key, wanted.leave))) return undefined;
    const saved: Saved | null = JSON.parse((await store.read(key)) ?? "null");
    return saved?.version === FORMAT ? { saved } : {};
  }

  async #openStore(): Promise<SharedSessions> {
    const { cluster, identity } = this.#context;
    const secret = (await keyFromPassphrase(this.#credentialsKey, `sessions:${identity}`)).toString("hex");
    return new SharedSessions(cluster, (key) => keyFrom(secret + key));
  }
}

/** A session that this replica has the lease on, and keeps saved. */
export class PortableSession {
  /** It stays the same from replica to replica. */
  readonly id: string;
  /** Another replica opened it. */
  readonly resumed: boolean;
  readonly #store: SharedSessions;
  readonly #key: string;
  readonly #handshaken: Handshaken;
  readonly #idleMs: number;
  readonly #renewal: NodeJS.Timeout;
  #due: NodeJS.Timeout | undefined;
  #text = "";

  constructor(
    store: SharedSessions,
    key: string,
    handshaken: Handshaken,
    id: string | undefined,
    idleMs: number,
  ) {
    this.id = id ?? newHandle();
    this.resumed = id !== undefined;
    this.#store = store;
    this.#key = key;
    this.#handshaken = handshaken;
    this.#idleMs = idleMs;
    this.#save(true);
    this.#renewal = setInterval(() => this.#save(true), idleMs / 2).unref();
    void handshaken.peer.ended.then((cause) => {
      clearInterval(this.#renewal);
      clearTimeout(this.#due);
      if (cause !== HANDED_OVER) store.remove(key);
    });
  }

  /** A request has been made, whose response may have changed the cookies. */
  used(): void {
    this.#due ??= setTimeout(() => {
      this.#due = undefined;
      this.#save(false);
    }, SAVE_MS).unref();
  }

  /** Closes the connection, and leaves the session to the next replica. */
  leave(): void {
    const { peer } = this.#handshaken;
    if (!peer.open) return;
    this.#save(false);
    peer.channel.spareSession?.();
    void peer.close(HANDED_OVER);
    this.#store.release(this.#key);
  }

  #save(evenIfUnchanged: boolean): void {
    const { peer, initializeResult } = this.#handshaken;
    const http = peer.open && this.#store.holds(this.#key) ? peer.channel.saveSession?.() : undefined;
    if (!http) return;
    const saved: Saved = { version: FORMAT, id: this.id, initializeResult: initializeResult.json, http };
    const text = JSON.stringify(saved);
    if (evenIfUnchanged || text !== this.#text) void this.#store.save(this.#key, text, 1.5 * this.#idleMs);
    this.#text = text;
  }
}
