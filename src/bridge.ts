/** The one place that wires the parts together. The library and the command both start here. */

import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { Authenticator } from "./auth/inbound/authenticator.ts";
import type { LoginPages } from "./auth/oauth/caller/login-pages.ts";
import { isLoopback } from "./config/address.ts";
import { ConfigError } from "./config/error.ts";
import { mayServeNetwork } from "./config/load.ts";
import { isOwnAddress } from "./config/self.ts";
import type { Settings } from "./config/settings.ts";
import { Clients } from "./downstream/clients.ts";
import type { HttpService, InheritedFds } from "./downstream/http/service.ts";
import type { Endpoint } from "./routing/endpoint.ts";
import { Routes } from "./routing/routes.ts";
import { reloadServices, type Services, startServices, stopServices } from "./routing/services.ts";
import { lazy } from "./runtime/lazy.ts";
import { aborted, Stop } from "./runtime/stop.ts";
import type { Focus, Overview } from "./telemetry/activity/overview.ts";
import type { Logger } from "./telemetry/log.ts";
import type { Channel } from "./transport/channel.ts";

/** The least time that the last responses get to reach their clients. */
const FLUSH_MS = 2000;
/** The settings that a reload takes up. */
const RELOADED = new Set([
  "servers",
  "merged",
  "merge",
  "search",
  "merges",
  "main",
  "warnings",
  "auth",
  "access",
  "limits",
  "logLevel",
]);
const SECTIONS = new Set(["audit", "timeouts"]);

const loadOverview = lazy(() => import("./routing/overview.ts"));

/** What a bridge has from the program that runs it. */
export interface Host {
  readonly log: Logger;
  /** The bridge is the whole program, and may hook into the process. */
  readonly ownsProcess: boolean;
  /** Whether it listens for clients itself. If not, the program hands it their requests. */
  readonly ownPort: boolean;
  readonly fds?: InheritedFds;
  /** With `listen: "stdio"`, a client in this process, which is served in place of stdin and stdout. */
  readonly client?: Channel;
}

export class RunningBridge {
  /** Unset for a bridge on stdio that has no `adminListen`. */
  http: HttpService | undefined;
  /** With `listen: "stdio"`, resolves when the client has gone. */
  clientLeft = new Promise<void>(() => {});
  readonly #settings: Settings;
  readonly #services: Services;
  readonly #authenticator: Authenticator | undefined;
  readonly #ownPort: boolean;
  readonly #clients: Clients;
  readonly #routes: Routes;
  readonly #hurry = new Stop();
  #serveRelayed: ((endpoint: Endpoint) => () => void) | undefined;
  #closed: Promise<void> | undefined;

  private constructor(
    settings: Settings,
    services: Services,
    authenticator: Authenticator | undefined,
    host: Host,
  ) {
    this.#authenticator = authenticator;
    this.#ownPort = host.ownPort;
    this.#settings = settings;
    this.#services = services;
    this.#clients = new Clients(services);
    this.#routes = new Routes(services, (endpoint) => {
      this.#clients.adopt(endpoint);
      const stopRelayed = this.#serveRelayed?.(endpoint);
      return () => {
        stopRelayed?.();
        this.#clients.dismiss(endpoint);
      };
    });
  }

  static async start(settings: Settings, host: Host): Promise<RunningBridge> {
    const { log, ownsProcess } = host;
    if (host.ownPort) refuseOwnAddress(settings);
    for (const warning of settings.warnings) log.warn("%s", warning);
    const onStdio = settings.listen === "stdio";
    // On stdio only the page has visitors to tell apart.
    const authenticator =
      onStdio && !settings.adminListen ? undefined : new Authenticator(settings.auth, log);
    const services = await startServices(
      settings,
      log,
      !onStdio && Boolean(authenticator?.enabled),
      ownsProcess,
    );
    const bridge = new RunningBridge(settings, services, authenticator, host);
    try {
      await services.cluster.vet();
      await bridge.#startAudit();
      await bridge.#open(authenticator, host);
    } catch (error) {
      bridge.hurry();
      await bridge.close();
      throw error;
    }
    return bridge;
  }

  /** Loads the code that other settings may need. It must have resolved once before a `reload`. */
  prepareReload(): Promise<void> {
    return this.#routes.load();
  }

  /** Takes up those of these settings that need no restart, and logs what changed. */
  reload(next: Settings): void {
    const { log } = this.#services;
    // Its servers would come with the default for stdio, which hands them the client's roots.
    if (next.listen === "stdio" && this.#settings.listen !== "stdio")
      throw new ConfigError("listen can become stdio only by a restart");
    if (this.#closed) throw new ConfigError("The bridge is closed");
    const { listen } = this.#settings;
    const onNetwork = listen !== "stdio" && !(this.#ownPort && isLoopback(listen.host));
    if (onNetwork && mayServeNetwork(this.#services.settings.auth) && !mayServeNetwork(next.auth))
      throw new ConfigError(
        "auth would leave the network with no authentication. Keep a token, or set auth.anonymous",
      );
    this.#authenticator?.update(next.auth);
    reloadServices(this.#services, next, listen !== "stdio" && Boolean(this.#authenticator?.enabled));
    const settings = changedKeys(this.#settings, next).filter((key) => !RELOADED.has(key));
    for (const warning of next.warnings) log.warn("%s", warning);
    if (settings.length > 0) log.warn({ settings }, "these settings need a restart");
    const update = this.#routes.update(next);
    this.http?.remount();
    log.info({ ...update, servers: this.http?.urls }, "reloaded");
  }

  /** Opens the audit log again, after its file has been rotated. */
  reopenAudit(): void {
    if (!this.#closed) this.#services.activity.auditor?.reopen();
  }

  /** Drains, and ends all that the bridge has started. It may be repeated. */
  close(): Promise<void> {
    this.#closed ??= this.#drainAndClose();
    return this.#closed;
  }

  /** Cuts the drain short. */
  hurry(): void {
    this.#hurry.abort();
    this.#routes.hurry();
  }

  async #open(authenticator: Authenticator | undefined, { ownPort, fds = {}, client }: Host): Promise<void> {
    const services = this.#services;
    const clients = this.#clients;
    const { listen } = this.#settings;
    if (services.cluster.shared) {
      const { serveRelayed } = await import("./downstream/legacy/http.ts");
      this.#serveRelayed = (endpoint) => serveRelayed(services, clients, endpoint);
    }
    await this.#routes.load(this.#settings);
    this.#routes.update(this.#settings);
    const { main } = this.#routes;

    // The servers start while the side that faces the clients loads.
    if (listen === "stdio" && main) {
      const { serveStdio } = await import("./downstream/stdio.ts");
      this.clientLeft = serveStdio(services, main, clients, client);
    }
    if (!authenticator) return;
    const { HttpService } = await import("./downstream/http/service.ts");
    const mcp = listen === "stdio" ? undefined : { authenticator, clients };
    const pages = mcp && (await this.#loginPages(authenticator));
    const ui = {
      authenticator,
      overview: (focus: Focus) => this.#overview(focus),
    };
    this.http = new HttpService({ services, status: this.#routes, mcp, pages, ui }, ownPort);
    await this.http.listen(fds);
  }

  async #startAudit(): Promise<void> {
    const { settings, activity, cluster, metrics, log } = this.#services;
    const { file: path, payloads } = settings.audit;
    if (path === undefined && !payloads) return;
    const [{ Audit }, { AuditFile }] = await Promise.all([
      import("./telemetry/activity/audit.ts"),
      import("./telemetry/activity/audit-file.ts"),
    ]);
    const file =
      path === undefined
        ? undefined
        : await AuditFile.open(path, log, metrics.auditLinesLost).catch(({ message }) => {
            throw new ConfigError(`audit.file cannot be opened: ${message}`);
          });
    const keptMs = Math.max(settings.timeouts.parkMs, settings.timeouts.taskMs);
    const sharedIds = {
      put: (handle: string, id: string) => cluster.records.put(`audit:${handle}`, id, keptMs),
      get: (handle: string) => cluster.records.get(`audit:${handle}`),
    };
    activity.auditor = new Audit(activity, {
      file,
      payloads,
      sharedIds: file && cluster.shared ? sharedIds : undefined,
    });
  }

  async #overview(focus: Focus): Promise<Overview> {
    const { overviewOf } = await loadOverview();
    return overviewOf(this.#services, this.#routes, this.#clients.size, focus);
  }

  async #loginPages(authenticator: Authenticator): Promise<LoginPages | undefined> {
    const { settings, cluster, log } = this.#services;
    if (settings.publicUrl === undefined) return undefined;
    const { LoginPages } = await import("./auth/oauth/caller/login-pages.ts");
    return new LoginPages({
      publicUrl: settings.publicUrl,
      authenticator,
      jwt: () => this.#services.settings.auth.jwt,
      loginsOf: (server) => this.#routes.ownLoginsOf(server),
      records: cluster.records,
      log,
    });
  }

  async #drainAndClose(): Promise<void> {
    const pause = (ms: number) => sleep(Math.max(ms, FLUSH_MS), undefined, { ref: false });
    const deadline = performance.now() + this.#settings.timeouts.drainMs;
    this.http?.drain();
    this.#clients.drain();
    await this.#routes.drain();
    this.#clients.freeze();
    await this.#routes.close();
    const late = Promise.race([
      pause(deadline - performance.now()),
      aborted(this.#hurry).then(() => pause(0)),
    ]);
    await Promise.all([this.#clients.close(), this.http?.close(late)]);
    await stopServices(this.#services);
  }
}

/** Such a bridge would pass each request to itself, without end. */
function refuseOwnAddress(settings: Settings): void {
  for (const [name, { target }] of settings.servers) {
    if (isOwnAddress(name, target, settings))
      throw new ConfigError(
        `The server ${JSON.stringify(name)} is at the bridge's own address. Give the bridge another with --listen`,
      );
  }
}

/** Keys only, such as `timeouts.callMs`: a value may be a secret. */
function changedKeys(before: object, after: object): string[] {
  return Object.keys({ ...before, ...after }).flatMap((key) => {
    const [was, is] = [Reflect.get(before, key), Reflect.get(after, key)];
    if (SECTIONS.has(key)) return changedKeys(was, is).map((member) => `${key}.${member}`);
    return isDeepStrictEqual(was, is) ? [] : key;
  });
}
