import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { OwnLogins } from "../auth/oauth/caller/own-logins.ts";
import { ALL } from "../config/merged.ts";
import type { ServerSettings, Settings } from "../config/settings.ts";
import { lazy } from "../runtime/lazy.ts";
import type { MergedEndpointView } from "../telemetry/activity/overview.ts";
import type { Rules } from "./access/rules.ts";
import type { Endpoint } from "./endpoint.ts";
import type { MergedRoute } from "./merged-route.ts";
import { Route } from "./route.ts";
import type { Services } from "./services.ts";

const POLL_MS = 20;
/**
 * A bridge with no replicas serves nobody until it has restarted, so it waits only briefly for people
 * to answer.
 */
const PARKED_ALONE_MS = 5000;

/** So many servers start at once. The others follow one at a time, with this pause. */
const FIRST_WARMED = 4;
const WARM_PAUSE_MS = 25;

const loadLogins = lazy(() => import("./login/route-login.ts"));
const loadMerging = lazy(() => import("./merged-route.ts"));

type AnyRoute = Route | MergedRoute;

/** What an update did, as lists of names. */
type Update = Record<"added" | "changed" | "restarted" | "removed", string[]>;

/** Starts serving an endpoint's clients. Returns the function that lets go of them when it has closed. */
type Serve = (endpoint: Endpoint) => () => void;

/** The routes of a running bridge, as the settings come and go. */
export class Routes {
  readonly #routes = new Map<string, Route>();
  readonly #merged = new Map<string, MergedRoute>();
  readonly #services: Services;
  readonly #serve: Serve;
  readonly #stopServing = new WeakMap<AnyRoute, () => void>();
  /** Replaced or removed, and finishing their calls. */
  readonly #retiring = new Map<AnyRoute, Promise<void>>();
  readonly #hurry = new AbortController();
  #draining = false;
  #main: string | undefined;
  /** Those of the last update. */
  #rules: Rules | undefined;
  #logins: Awaited<ReturnType<typeof loadLogins>> | undefined;
  #merging: Awaited<ReturnType<typeof loadMerging>> | undefined;

  constructor(services: Services, serve: Serve) {
    this.#services = services;
    this.#serve = serve;
  }

  /** What has a path of its own, by name. */
  get endpoints(): ReadonlyMap<string, Endpoint> {
    return new Map<string, Endpoint>([
      ...this.#routes,
      ...[...this.#merged].filter(([name]) => name !== ALL),
    ]);
  }

  get servers(): Route[] {
    return [...this.#routes.values()];
  }

  get merged(): MergedEndpointView[] {
    return Array.from(this.#services.settings.merges, ([name, merge]) => ({
      name,
      ...merge,
      calls: this.#merged.get(name)?.holdings.calls ?? 0,
    }));
  }

  /** What is served on stdio, or at the path without a name. */
  get main(): Endpoint | undefined {
    return this.#main === undefined
      ? undefined
      : (this.#merged.get(this.#main) ?? this.#routes.get(this.#main));
  }

  /** The logins of a server to which each caller logs in for itself. */
  ownLoginsOf(server: string): OwnLogins | undefined {
    return this.#routes.get(server)?.login.own;
  }

  get draining(): boolean {
    return this.#draining;
  }

  /**
   * Loads the code that `update` needs for these settings, or without them for any. Logins and merged
   * endpoints are dozens of files, which would delay the start of every bridge.
   */
  async load(settings?: Settings): Promise<void> {
    if (!settings || [...settings.servers.values()].some(isRemote)) this.#logins = await loadLogins();
    if (!settings || settings.merges.size > 0) this.#merging = await loadMerging();
  }

  /** Makes the routes match the servers. A server is restarted only if its new settings need that. */
  update({ servers, merges, main }: Settings): Update {
    const added = [...servers.keys()].filter((name) => !this.#routes.has(name));
    const update: Update = { added, changed: [], restarted: [], removed: [] };
    const { rules, authenticated } = this.#services;
    const newRules = rules !== this.#rules;
    this.#rules = rules;
    for (const [name, route] of this.#routes) {
      route.setRules(rules);
      const settings = servers.get(name);
      // Connections that were opened without authentication do not keep callers apart.
      const outdated = route.context.authenticated !== authenticated;
      if (!outdated && isDeepStrictEqual(settings, route.context.settings)) continue;
      // A slip in a running server's entry must not cost its sessions.
      if (
        !outdated &&
        settings?.target.kind === "broken" &&
        route.context.settings.target.kind !== "broken"
      ) {
        route.context.log.error(
          { cause: settings.target.problem },
          "the reload changed nothing for this server",
        );
        continue;
      }
      update[settings ? "changed" : "removed"].push(name);
      if (settings && !outdated && route.reconfigure(settings)) continue;
      if (settings) {
        update.restarted.push(name);
        route.announceSuccessor();
      }
      this.#routes.delete(name);
      this.#retiring.set(route, this.#retire(route));
    }
    // A merged endpoint starts a server only when it must. Among replicas, its first request needs them all.
    const onDemand = new Set(
      [...merges.values()].flatMap(({ servers }) =>
        servers.length > 1 && !this.#services.cluster.shared ? servers : [],
      ),
    );
    const fresh = [...servers].flatMap(([name, own]) => (this.#routes.has(name) ? [] : this.#add(name, own)));
    void warmInTurn(fresh.filter(({ name }) => !onDemand.has(name)));
    this.#updateMerged(merges, newRules ? [...servers.keys()] : update.changed);
    this.#main = main;
    return update;
  }

  /** Takes no new work, and resolves when the work that has begun is done or out of time. */
  async drain(): Promise<void> {
    const { cluster, settings } = this.#services;
    this.#draining = true;
    const parkedMs = cluster.shared ? settings.timeouts.drainMs : PARKED_ALONE_MS;
    await Promise.all([
      ...this.#retiring.values(),
      ...this.#all.map((route) => this.#finish(route, parkedMs)),
    ]);
  }

  /** Cuts every drain short. */
  hurry(): void {
    this.#hurry.abort();
  }

  async close(): Promise<void> {
    this.hurry();
    await Promise.all([...this.#retiring.values(), ...this.#all.map((route) => route.close())]);
  }

  get #all(): AnyRoute[] {
    return [...this.#merged.values(), ...this.#routes.values()];
  }

  #updateMerged(merges: Settings["merges"], changed: readonly string[]): void {
    for (const [name, route] of this.#merged) {
      if (merges.has(name)) continue;
      this.#merged.delete(name);
      this.#retiring.set(route, this.#retire(route));
    }
    for (const [name, { servers, search }] of merges) {
      const known = this.#merged.get(name);
      const route = known ?? new (loaded(this.#merging).MergedRoute)(name, this.#services);
      route.update(
        servers.flatMap((server) => this.#routes.get(server) ?? []),
        search,
        changed,
      );
      this.#merged.set(name, route);
      if (!known) this.#stopServing.set(route, this.#serve(route));
    }
  }

  #add(name: string, settings: ServerSettings): Route {
    const loginFor = isRemote(settings) ? loaded(this.#logins).routeLoginFor : undefined;
    const route = new Route(name, settings, this.#services, loginFor);
    const earlier = [...this.#retiring].filter(([retiring]) => retiring.name === name);
    this.#routes.set(name, route);

    route.server.connector.waitFor(Promise.all(earlier.map(([, closed]) => closed)));
    const [predecessor] = earlier.at(-1) ?? [];
    if (predecessor instanceof Route) route.server.succeed(predecessor.server);
    this.#stopServing.set(route, this.#serve(route));
    return route;
  }

  /** No retry can reach a route that has lost its path, so only its calls in flight are waited for. */
  async #retire(route: AnyRoute): Promise<void> {
    await this.#finish(route, 0);
    await route.close();
    this.#stopServing.get(route)?.();
    this.#retiring.delete(route);
  }

  async #finish(route: AnyRoute, parkedMs: number): Promise<void> {
    const started = performance.now();
    const { cluster, settings } = this.#services;
    // The second half of the time is for the calls that were taken in the first.
    const leave = () =>
      this.#draining && cluster.shared ? route.handOver(settings.timeouts.drainMs / 2) : route.drain();
    leave();
    // Twice in a row, so that the last reply has time to leave.
    for (let calm = 0; calm < 2 && !this.#hurry.signal.aborted; await sleep(POLL_MS)) {
      leave();
      const elapsed = performance.now() - started;
      if (elapsed > settings.timeouts.drainMs) return;
      calm = route.holdings.calls === 0 && (elapsed > parkedMs || route.waiting === 0) ? calm + 1 : 0;
    }
  }
}

/** Starting a process blocks the bridge for some milliseconds, so a hundred at once would keep clients out. */
async function warmInTurn(routes: readonly Route[]): Promise<void> {
  for (const [at, route] of routes.entries()) {
    if (at >= FIRST_WARMED) await sleep(WARM_PAUSE_MS, undefined, { ref: false });
    // A client that came sooner has started the server itself.
    const { calls, listeners, sessions } = route.holdings;
    if (calls + listeners + sessions === 0) route.server.warm();
  }
}

function isRemote({ target }: ServerSettings): boolean {
  return target.kind === "url";
}

function loaded<Module>(module: Module | undefined): Module {
  if (!module) throw new Error("Routes.update needs Routes.load first");
  return module;
}
