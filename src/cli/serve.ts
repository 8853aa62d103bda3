import { createAuthenticator } from "../auth/callers.ts";
import { ConfigError } from "../config/error.ts";
import type { Address, Settings } from "../config/settings.ts";
import { Clients } from "../downstream/clients.ts";
import { Listener, type ListenerOptions } from "../downstream/listener.ts";
import { LOCAL_CALLER } from "../protocol/call.ts";
import type { Route } from "../routing/route.ts";
import { createLogger } from "../telemetry/log.ts";
import { clientStdio } from "../transport/client-stdio.ts";
import { Routes } from "./routes.ts";
import { startServices, stopServices } from "./services.ts";

/** How long the last responses may take to reach their clients. */
const FLUSH_MS = 2000;

/** Runs the bridge until it is told to stop. `load` reads the settings, at the start and on each SIGHUP. */
export async function serve(load: () => Settings): Promise<number> {
  const settings = load();
  const { listen, adminListen } = settings;
  const log = createLogger(settings.logLevel);
  const authenticator = listen === "stdio" ? undefined : await createAuthenticator(settings.auth, log);
  const services = await startServices(settings, log, authenticator?.enabled ?? false);
  const routes = new Routes(services);
  const clients = new Clients(services);
  const dismiss = (route: Route) => clients.dismiss(route);

  const common = { services, status: routes };
  const main =
    listen !== "stdio" && authenticator
      ? await open({ ...common, address: listen, admin: !adminListen, mcp: { authenticator, clients } })
      : undefined;
  const admin = adminListen && (await open({ ...common, address: adminListen, admin: true }));
  routes.update(settings.servers, dismiss);

  const stopped = new Promise<string>((stop) => {
    for (const signal of ["SIGINT", "SIGTERM"]) {
      process.once(signal, () => {
        stop(signal);
        for (const again of ["SIGINT", "SIGTERM"]) process.on(again, () => routes.hurry());
      });
    }
    if (main) {
      main.mount(routes.routes);
      log.info({ url: main.urlOf(), admin: admin?.urlOf() }, "listening");
      process.on("SIGHUP", () => {
        if (routes.draining) return;
        try {
          routes.update(load().servers, dismiss);
          main.mount(routes.routes);
          log.info({ servers: [...routes.routes.keys()] }, "reloaded");
        } catch (error) {
          log.error({ cause: error instanceof Error ? error.message : error }, "the reload changed nothing");
        }
      });
      return;
    }
    process.on("SIGHUP", stop);
    for (const route of routes.routes.values()) {
      const channel = clientStdio(process.stdin, process.stdout, settings.limits);
      void clients.add(route, LOCAL_CALLER, channel).client.peer.ended.then(() => {
        routes.hurry();
        stop("end of input");
      });
    }
  });

  log.info({ cause: await stopped }, "draining");
  main?.drain();
  await routes.drain();
  await routes.close();
  await Promise.all([clients.close(), main?.close(FLUSH_MS), admin?.close(FLUSH_MS)]);
  await stopServices(services);
  log.info("stopped");
  return 0;
}

async function open(options: ListenerOptions): Promise<Listener> {
  const listener = new Listener(options);
  await listener.listen().catch((error: NodeJS.ErrnoException) => {
    throw cannotListen(options.address, error);
  });
  return listener;
}

function cannotListen({ host, port }: Address, { code }: NodeJS.ErrnoException): ConfigError {
  const cause = code === "EADDRINUSE" ? "the port is in use" : code;
  return new ConfigError(`Cannot listen on ${host}:${port}: ${cause}. Choose another address with --listen`);
}
