import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Settings } from "../config/settings.ts";
import type { Clients } from "../downstream/clients.ts";
import type { Status } from "../downstream/http/admin.ts";
import type { Endpoint } from "../routing/endpoint.ts";
import { Route } from "../routing/route.ts";
import type { Services } from "../routing/services.ts";

const POLL_MS = 20;
/**
 * A bridge with no replicas serves nobody until it has restarted, so it waits only briefly for people
 * to answer.
 */
const PARKED_ALONE_MS = 5000;

/** What an update did, as lists of names. */
type Update = Record<"added" | "changed" | "removed", string[]>;

/** The routes of a running bridge, as the settings come and go. */
export class Routes implements Status {
  readonly routes = new Map<string, Route>();
  readonly #services: Services;
  readonly #clients: Clients;
  /** Replaced or removed, and finishing their calls. */
  readonly #retiring = new Map<Route, Promise<void>>();
  readonly #hurry = new AbortController();
  #draining = false;

  constructor(services: Services, clients: Clients) {
    this.#services = services;
    this.#clients = clients;
  }

  get endpoints(): ReadonlyMap<string, Endpoint> {
    return this.routes;
  }

  get draining(): boolean {
    return this.#draining;
  }

  /** Makes the routes match the servers. An unchanged one keeps its sessions. */
  update(servers: Settings["servers"]): Update {
    const added = [...servers.keys()].filter((name) => !this.routes.has(name));
    const changes: Update = { added, changed: [], removed: [] };
    for (const [name, route] of this.routes) {
      if (isDeepStrictEqual(servers.get(name), route.context.settings)) continue;
      this.routes.delete(name);
      this.#retiring.set(route, this.#retire(route));
      changes[servers.has(name) ? "changed" : "removed"].push(name);
    }
    for (const [name, settings] of servers) {
      if (this.routes.has(name)) continue;
      const route = new Route(name, settings, this.#services);
      const earlier = [...this.#retiring].filter(([{ context }]) => context.name === name);
      this.routes.set(name, route);
      route.server.warm(Promise.all(earlier.map(([, closed]) => closed)));
    }
    return changes;
  }

  /** Takes no new work, and resolves when the work that has begun is done or out of time. */
  async drain(): Promise<void> {
    const { cluster, settings } = this.#services;
    this.#draining = true;
    const parkedMs = cluster.shared ? settings.timeouts.drainMs : PARKED_ALONE_MS;
    await Promise.all([
      ...this.#retiring.values(),
      ...[...this.routes.values()].map((route) => this.#finish(route, parkedMs)),
    ]);
  }

  /** Cuts every drain short. */
  hurry(): void {
    this.#hurry.abort();
  }

  async close(): Promise<void> {
    this.hurry();
    await Promise.all([
      ...this.#retiring.values(),
      ...[...this.routes.values()].map((route) => route.close()),
    ]);
  }

  /** No retry can reach a route that has lost its path, so only its calls in flight are waited for. */
  async #retire(route: Route): Promise<void> {
    await this.#finish(route, 0);
    await route.close();
    this.#clients.dismiss(route);
    this.#retiring.delete(route);
  }

  async #finish(route: Route, parkedMs: number): Promise<void> {
    const started = performance.now();
    route.drain();
    // Twice in a row, so that the last reply has time to leave.
    for (let calm = 0; calm < 2 && !this.#hurry.signal.aborted; await sleep(POLL_MS)) {
      const elapsed = performance.now() - started;
      if (elapsed > this.#services.settings.timeouts.drainMs) return;
      calm = route.holdings.calls === 0 && (elapsed > parkedMs || route.waiting === 0) ? calm + 1 : 0;
    }
  }
}
