import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { OwnLogins } from "../auth/oauth/caller/own-logins.ts";
import type { ServerSettings, Settings } from "../config/settings.ts";
import type { Endpoint } from "./endpoint.ts";
import { Route } from "./route.ts";
import type { Services } from "./services.ts";

const POLL_MS = 20;
/**
 * A bridge with no replicas serves nobody until it has restarted, so it waits only briefly for people
 * to answer.
 */
const PARKED_ALONE_MS = 5000;

/** What an update did, as lists of names. */
type Update = Record<"added" | "changed" | "restarted" | "removed", string[]>;

/** Starts serving an endpoint's clients. Returns the function that lets go of them when it has closed. */
type Serve = (endpoint: Endpoint) => () => void;

/** The routes of a running bridge, as the settings come and go. */
export class Routes {
  readonly #routes = new Map<string, Route>();
  readonly #services: Services;
  readonly #serve: Serve;
  readonly #stopServing = new WeakMap<Route, () => void>();
  /** Replaced or removed, and finishing their calls. */
  readonly #retiring = new Map<Route, Promise<void>>();
  readonly #hurry = new AbortController();
  #draining = false;

  constructor(services: Services, serve: Serve) {
    this.#services = services;
    this.#serve = serve;
  }

  get endpoints(): ReadonlyMap<string, Endpoint> {
    return this.#routes;
  }

  /** The logins of a server to which each caller logs in for itself. */
  ownLoginsOf(server: string): OwnLogins | undefined {
    const logins = this.#routes.get(server)?.context.logins;
    return logins instanceof OwnLogins ? logins : undefined;
  }

  get draining(): boolean {
    return this.#draining;
  }

  /** Makes the routes match the servers. A server is restarted only if its new settings need that. */
  update(servers: Settings["servers"]): Update {
    const added = [...servers.keys()].filter((name) => !this.#routes.has(name));
    const update: Update = { added, changed: [], restarted: [], removed: [] };
    for (const [name, route] of this.#routes) {
      const settings = servers.get(name);
      if (isDeepStrictEqual(settings, route.context.settings)) continue;
      // A slip in a running server's entry must not cost its sessions.
      if (settings?.target.kind === "broken" && route.context.settings.target.kind !== "broken") {
        route.context.log.error(
          { cause: settings.target.problem },
          "the reload changed nothing for this server",
        );
        continue;
      }
      update[settings ? "changed" : "removed"].push(name);
      if (settings && route.reconfigure(settings)) continue;
      if (settings) {
        update.restarted.push(name);
        route.announceSuccessor();
      }
      this.#routes.delete(name);
      this.#retiring.set(route, this.#retire(route));
    }
    for (const [name, settings] of servers) if (!this.#routes.has(name)) this.#add(name, settings);
    return update;
  }

  /** Takes no new work, and resolves when the work that has begun is done or out of time. */
  async drain(): Promise<void> {
    const { cluster, settings } = this.#services;
    this.#draining = true;
    const parkedMs = cluster.shared ? settings.timeouts.drainMs : PARKED_ALONE_MS;
    await Promise.all([
      ...this.#retiring.values(),
      ...[...this.#routes.values()].map((route) => this.#finish(route, parkedMs)),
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
      ...[...this.#routes.values()].map((route) => route.close()),
    ]);
  }

  #add(name: string, settings: ServerSettings): void {
    const route = new Route(name, settings, this.#services);
    const earlier = [...this.#retiring].filter(([retiring]) => retiring.name === name);
    this.#routes.set(name, route);

    route.server.warm(Promise.all(earlier.map(([, closed]) => closed)));
    const [predecessor] = earlier.at(-1) ?? [];
    if (predecessor) route.server.succeed(predecessor.server);
    this.#stopServing.set(route, this.#serve(route));
  }

  /** No retry can reach a route that has lost its path, so only its calls in flight are waited for. */
  async #retire(route: Route): Promise<void> {
    await this.#finish(route, 0);
    await route.close();
    this.#stopServing.get(route)?.();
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
