import type { Caller } from "../protocol/call.ts";
import type { Endpoint } from "../routing/endpoint.ts";
import type { Services } from "../routing/services.ts";
import { Quota, type Reservation } from "../runtime/quota.ts";
import { newHandle } from "../upstream/handles.ts";
import { Client, type ClientChannel } from "./client.ts";
import type { EventLog } from "./legacy/event-log.ts";

const LONGEST_SWEEP_MS = 30_000;

export interface ClientSession {
  readonly id: string;
  readonly client: Client;
  readonly log: EventLog | undefined;
  readonly place: Reservation;
  lastSeen: number;
}

/** The key of a session's lease. With the caller in it, nobody else's request finds the owner. */
export function leaseOf(endpoint: Endpoint, caller: string, id: string): string {
  return `${endpoint.identity}:client:${JSON.stringify([caller, id])}`;
}

/** The clients that are connected to this replica, within their limits. */
export class Clients {
  readonly #services: Services;
  readonly #sessions = new Map<string, ClientSession>();
  readonly #quota: Quota;
  readonly #sweeper: NodeJS.Timeout;

  constructor(services: Services) {
    const { limits, timeouts } = services.settings;
    this.#services = services;
    this.#quota = Quota.under(limits, "clientSessions");
    this.#sweeper = setInterval(() => this.#sweep(), Math.min(timeouts.idleMs / 2, LONGEST_SWEEP_MS)).unref();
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

  add(endpoint: Endpoint, caller: Caller, channel: ClientChannel, log?: EventLog): ClientSession {
    const session = {
      id: newHandle(),
      client: new Client(endpoint, caller, channel, this.#services),
      place: this.#quota.reserve(caller.name, 0).force(1),
      log,
      lastSeen: performance.now(),
    };

    this.#sessions.set(session.id, session);
    void session.client.peer.ended.then(() => this.#remove(session));
    return session;
  }

  /** The session, if it is here and is this caller's on this endpoint. */
  find(endpoint: Endpoint, caller: string, id: string): ClientSession | undefined {
    const session = this.#sessions.get(id);
    if (session?.client.endpoint !== endpoint || session.client.caller.name !== caller) return undefined;
    session.lastSeen = performance.now();
    return session;
  }

  /** Hands a new endpoint the clients of the one that had its name. */
  adopt(endpoint: Endpoint): void {
    const { cluster, log } = this.#services;
    for (const { id, client } of this.#sessions.values()) {
      if (client.endpoint.name !== endpoint.name) continue;
      const before = leaseOf(client.endpoint, client.caller.name, id);
      const lease = leaseOf(endpoint, client.caller.name, id);
      client.moveTo(endpoint);
      if (lease === before || !cluster.leases.holds(before)) continue;
      cluster.leases.release(before);
      cluster.leases.hold(lease).catch((err) => log.debug({ err }, "a client's lease could not be moved"));
    }
  }

  /** Ends the sessions on an endpoint. */
  dismiss(endpoint: Endpoint): void {
    for (const session of this.#sessions.values())
      if (session.client.endpoint === endpoint) this.#end(session);
  }

  async close(): Promise<void> {
    clearInterval(this.#sweeper);
    const sessions = [...this.#sessions.values()];
    for (const session of sessions) this.#end(session);
    await Promise.all(sessions.map(({ client }) => client.peer.channel.close()));
  }

  #end(session: ClientSession): void {
    this.#remove(session);
    session.client.end();
  }

  #remove({ id, place, client: { endpoint, caller } }: ClientSession): void {
    if (!this.#sessions.delete(id)) return;
    place.release();
    this.#services.cluster.leases.release(leaseOf(endpoint, caller.name, id));
  }

  #sweep(): void {
    const now = performance.now();
    for (const session of this.#sessions.values()) {
      session.log?.expire(now);
      if (!session.client.idle) session.lastSeen = now;
      else if (now - session.lastSeen > this.#services.settings.timeouts.idleMs) this.#end(session);
    }
  }
}
