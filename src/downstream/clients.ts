import { SessionFiles } from "../cluster/sessions/session-files.ts";
import { SharedSessions } from "../cluster/sessions/shared-sessions.ts";
import type { SessionStore } from "../cluster/sessions/store.ts";
import type { Caller } from "../protocol/call.ts";
import { SessionRecord } from "../protocol/session-record.ts";
import { drainingError } from "../routing/admit.ts";
import type { Endpoint } from "../routing/endpoint.ts";
import type { Services } from "../routing/services.ts";
import { within } from "../runtime/deadline.ts";
import { Quota, type Reservation } from "../runtime/quota.ts";
import { newHandle } from "../upstream/handles.ts";
import { isFor } from "../upstream/subject.ts";
import { Client, type ClientChannel } from "./client.ts";
import type { EventLog } from "./legacy/event-log.ts";
import { SavedSession } from "./legacy/saved-session.ts";

const LONGEST_SWEEP_MS = 30_000;
const HAND_OVER_MS = 50;
const RECONNECT_MS = 2000;

export interface ClientSession {
  readonly id: string;
  readonly client: Client;
  /** Set on Streamable HTTP, the one transport whose session is not tied to a connection. */
  readonly log: EventLog | undefined;
  readonly place: Reservation;
  /** Set once other processes can find it. */
  saved: SavedSession | undefined;
  lastSeen: number;
}

/** Makes the channel for a session that another process began. */
type Reopen = (record: SessionRecord) => [ClientChannel, EventLog];

/** The clients that this process serves, within their limits, and the way of their sessions to and from others. */
export class Clients {
  readonly #services: Services;
  readonly #store: SessionStore;
  readonly #sessions = new Map<string, ClientSession>();
  /** The sessions that are being read from the store, by key. */
  readonly #arriving = new Map<string, Promise<void>>();
  readonly #quota: Quota;
  readonly #timers: NodeJS.Timeout[];
  #draining = false;

  constructor(services: Services) {
    const { cluster, log, settings } = services;
    const { limits, timeouts } = settings;
    this.#services = services;
    this.#store = cluster.shared
      ? new SharedSessions(cluster)
      : new SessionFiles(cluster.id, timeouts.idleMs, log);
    this.#quota = Quota.under(limits, "clientSessions");
    this.#timers = [
      setInterval(() => this.#sweep(), Math.min(timeouts.idleMs / 2, LONGEST_SWEEP_MS)).unref(),
    ];
    services.metrics.clientSessions(() => this.size);
  }

  /** Throws `overloaded` unless the caller may have one more, if need be at the cost of its own idle ones. */
  makeRoom(caller: string): void {
    try {
      this.#quota.check(caller);
    } catch (error) {
      const idle = [...this.#sessions.values()].filter(
        (session) => session.client.caller.name === caller && session.client.idle,
      );
      if (idle.length === 0) throw error;
      // A tenth at a time, so that a client which never says goodbye does not cost a search each time.
      idle.sort((a, b) => a.lastSeen - b.lastSeen).length = Math.ceil(idle.length / 10);
      for (const session of idle) this.#end(session);
    }
  }

  get size(): number {
    return this.#sessions.size;
  }

  add(
    endpoint: Endpoint,
    caller: Caller,
    channel: ClientChannel,
    log?: EventLog,
    id = newHandle(),
  ): ClientSession {
    const session: ClientSession = {
      id,
      client: new Client(endpoint, caller, channel, this.#services),
      place: this.#quota.reserve(caller.name, 0).force(1),
      log,
      saved: undefined,
      lastSeen: performance.now(),
    };

    this.#sessions.set(id, session);
    void session.client.peer.ended.then(() => this.#remove(session));
    return session;
  }

  /** Lets other replicas find a new HTTP session, and on Streamable HTTP lets a later process take it up. */
  async publish(session: ClientSession): Promise<void> {
    if (!session.log && !this.#services.cluster.shared) return;
    await this.#store.hold(this.#attachStore(session).key, () => this.#lose(session.id));
  }

  /** The session, if it is here and is this caller's on this endpoint. */
  find(endpoint: Endpoint, caller: string, id: string): ClientSession | undefined {
    const session = this.#sessions.get(id);
    if (session?.client.endpoint !== endpoint || session.client.caller.name !== caller) return undefined;
    if (this.#draining && this.#handOverIfQuiet(session)) return undefined;
    session.lastSeen = performance.now();
    return session;
  }

  /** The other replica that has a session. Rejects with `store_unavailable`. */
  replicaOf(endpoint: Endpoint, caller: string, id: string): Promise<string | undefined> {
    return this.#store.replicaOf(this.#keyOf(endpoint, caller, id));
  }

  /** The replica that `replicaOf` gave has died, or has let go of the session. */
  forgetReplica(endpoint: Endpoint, caller: string, id: string): void {
    this.#services.cluster.leases.forget(this.#keyOf(endpoint, caller, id));
  }

  /** Goes on with a session that no live process has, if it is in the store. Afterwards `find` gives it. */
  async takeUp(endpoint: Endpoint, caller: Caller, id: string, reopen: Reopen): Promise<void> {
    const key = this.#keyOf(endpoint, caller.name, id);
    const take = async () => {
      const text = await this.#store.take(key, () => this.#lose(id));
      if (text === undefined) return;
      const stored = SessionRecord.parse(text);
      const record = isFor(stored?.subject, caller.credential) ? stored : undefined;
      try {
        if (this.#draining) throw drainingError();
        if (record) this.makeRoom(caller.name);
      } catch (error) {
        this.#store.release(key);
        throw error;
      }
      if (!record) return this.#store.release(key);
      const session = this.add(endpoint, caller, ...reopen(record), id);
      const connected = session.client.resume(record);
      void this.#attachStore(session).track(record);
      // If the request is a DELETE, it can end the session on a remote server only over a connection.
      await within(RECONNECT_MS, connected);
    };
    if (this.#draining) throw drainingError();
    if (this.#sessions.has(id) && !this.#arriving.has(key)) return;
    const arrival = this.#arriving.get(key) ?? take().finally(() => this.#arriving.delete(key));
    this.#arriving.set(key, arrival);
    await arrival;
  }

  /** Set while `takeUp` is at work on this session. */
  arrivalOf(endpoint: Endpoint, caller: string, id: string): Promise<void> | undefined {
    return this.#arriving.get(this.#keyOf(endpoint, caller, id));
  }

  /** Hands a new endpoint the clients of the one that had its name. */
  adopt(endpoint: Endpoint): void {
    for (const session of this.#sessions.values()) {
      const { id, client, saved } = session;
      if (client.endpoint.name !== endpoint.name) continue;
      client.moveTo(endpoint);
      if (saved && saved.key !== this.#keyOf(endpoint, client.caller.name, id)) {
        saved.remove();
        void this.publish(session);
      }
      if (session.log && client.record) void session.saved?.track(client.record);
    }
  }

  /** Ends the sessions on an endpoint. */
  dismiss(endpoint: Endpoint): void {
    for (const session of this.#sessions.values())
      if (session.client.endpoint === endpoint) this.#end(session);
  }

  /** Takes up no more sessions. With replicas, each one goes to them as soon as it has nothing under way. */
  drain(): void {
    this.#draining = true;
    const handOver = () => {
      for (const session of this.#sessions.values()) this.#handOverIfQuiet(session);
    };
    if (this.#services.cluster.shared) this.#timers.push(setInterval(handOver, HAND_OVER_MS).unref());
  }

  /** Saves the sessions as they stand. That their servers are then stopped is no news for the next process. */
  freeze(): void {
    for (const session of this.#sessions.values()) if (session.log) session.saved?.freeze(session.lastSeen);
  }

  async close(): Promise<void> {
    for (const timer of this.#timers) clearInterval(timer);
    const sessions = [...this.#sessions.values()];
    for (const session of sessions) this.#handOver(session);
    await Promise.all([this.#store.close(), ...sessions.map(({ client }) => client.peer.channel.close())]);
  }

  /**
   * With the caller in it, nobody else's request finds the session. Replicas must agree on the server's
   * settings. A bridge that is alone may well have been restarted in order to change them.
   */
  #keyOf({ identity, name }: Endpoint, caller: string, id: string): string {
    return `${this.#services.cluster.shared ? identity : name}:client:${JSON.stringify([caller, id])}`;
  }

  #attachStore(session: ClientSession): SavedSession {
    const { id, client, log } = session;
    const key = this.#keyOf(client.endpoint, client.caller.name, id);
    const saved = new SavedSession(this.#store, key, this.#services.settings.timeouts.idleMs);
    session.saved = saved;
    if (log) client.onInitialized = (record) => saved.track(record);
    return saved;
  }

  #handOverIfQuiet(session: ClientSession): boolean {
    const leaves = this.#services.cluster.shared && session.log !== undefined && session.client.quiet;
    if (leaves) this.#handOver(session);
    return leaves;
  }

  #handOver(session: ClientSession): void {
    if (session.log) {
      session.saved?.freeze(session.lastSeen);
      // Its sessions on servers are let go first, so that whoever takes it finds those free.
      session.client.handOver();
      session.saved?.release();
    }
    this.#end(session);
  }

  /** Another replica has taken the session, while this one was out of touch. */
  #lose(id: string): void {
    const session = this.#sessions.get(id);
    session?.saved?.abandon();
    if (session) this.#handOver(session);
  }

  #end(session: ClientSession): void {
    this.#remove(session);
    session.client.end();
  }

  #remove(session: ClientSession): void {
    if (this.#sessions.get(session.id) !== session) return;
    this.#sessions.delete(session.id);
    session.place.release();
    session.saved?.remove();
  }

  #sweep(): void {
    const now = performance.now();
    for (const session of this.#sessions.values()) {
      session.log?.expire(now);
      if (!session.client.idle) session.lastSeen = now;
      if (now - session.lastSeen > this.#services.settings.timeouts.idleMs) this.#end(session);
      else session.saved?.refresh(session.lastSeen);
    }
  }
}
