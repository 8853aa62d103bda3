import { setTimeout as sleep } from "node:timers/promises";
import { ConfigError } from "../config/error.ts";
import type { Address } from "../config/settings.ts";
import { HttpListener, type ListenerOptions } from "../downstream/http/listener.ts";
import type { Services } from "../routing/services.ts";
import { banner } from "./banner.ts";
import type { Routes } from "./routes.ts";
import type { Sockets } from "./sockets.ts";

/** The least time that the last responses get to reach their clients. */
const FLUSH_MS = 2000;

const CAUSES: Readonly<Record<string, string>> = {
  EADDRINUSE: "the port is in use",
  EACCES: "this user may not open that port",
  EADDRNOTAVAIL: "this machine has no such address",
  ENOTFOUND: "the name is unknown",
};

/** The bridge's HTTP ports: one for clients, one for health and metrics, or one for both. */
export class Ports {
  readonly #routes: Routes;
  readonly #main: HttpListener | undefined;
  readonly #admin: HttpListener | undefined;

  private constructor(services: Services, routes: Routes, mcp: ListenerOptions["mcp"]) {
    const { listen, adminListen } = services.settings;
    const common = { services, status: routes };
    this.#routes = routes;
    this.#main =
      listen === "stdio"
        ? undefined
        : new HttpListener({ ...common, address: listen, admin: !adminListen, mcp });
    this.#admin = adminListen && new HttpListener({ ...common, address: adminListen, admin: true });
  }

  /** Listens, and says where. */
  static async open(
    services: Services,
    routes: Routes,
    sockets: Sockets,
    mcp: ListenerOptions["mcp"],
  ): Promise<Ports> {
    const { listen, adminListen } = services.settings;
    const ports = new Ports(services, routes, mcp);
    // On an inherited socket the first request is already waiting.
    ports.mount();
    if (listen !== "stdio") await ports.#main?.listen(sockets.main?.fd).catch(refused(listen, "--listen"));
    if (adminListen)
      await ports.#admin?.listen(sockets.admin?.fd).catch(refused(adminListen, "--admin-listen"));
    ports.#announce(services);
    return ports;
  }

  /** Serves the routes as they are now, and returns their URLs by name. */
  mount(): Record<string, string> {
    this.#main?.mount(this.#routes.routes);
    return Object.fromEntries(this.#urls());
  }

  drain(): void {
    this.#main?.drain();
  }

  /** Lets slow clients read their responses for `graceMs`, or only briefly once `hurried`. */
  async close(graceMs: number, hurried: Promise<void>): Promise<void> {
    const closed = this.#main?.close(Math.max(graceMs, FLUSH_MS));
    await Promise.race([closed, hurried.then(() => sleep(FLUSH_MS))]);
    await this.#admin?.close(FLUSH_MS);
  }

  #urls(): [name: string, url: string][] {
    const main = this.#main;
    return main ? Array.from(this.#routes.routes, ([name, route]) => [name, main.urlOf(route)]) : [];
  }

  #announce({ log, settings }: Services): void {
    const urls = this.#urls();
    const url = this.#main?.urlOf();
    const admin = this.#admin?.urlOf();
    if (url && process.stderr.isTTY && settings.logLevel !== "silent") {
      process.stderr.write(banner(urls, admin ?? new URL(url).origin, settings.auth));
    } else {
      log.info({ url, admin, servers: url && Object.fromEntries(urls) }, "listening");
    }
  }
}

function refused({ host, port }: Address, flag: string): (error: NodeJS.ErrnoException) => never {
  return ({ code = "" }) => {
    const cause = CAUSES[code] ?? code;
    throw new ConfigError(`Cannot listen on ${host}:${port}: ${cause}. Choose another address with ${flag}`);
  };
}
