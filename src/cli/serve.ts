import { createAuthenticator } from "../auth/inbound/authenticator.ts";
import type { Settings } from "../config/settings.ts";
import { Clients } from "../downstream/clients.ts";
import { createLogger } from "../telemetry/log.ts";
import { tuneHeap } from "./heap.ts";
import { guardProcess } from "./last-resort.ts";
import { createNotifier } from "./notify.ts";
import { reload } from "./reload.ts";
import { Routes } from "./routes.ts";
import { startServices, stopServices } from "./services.ts";
import { Signals } from "./signals.ts";
import { inheritedSockets, onSockets } from "./sockets.ts";

/** Runs the bridge until it is told to stop. `load` reads the settings, at the start and on each SIGHUP. */
export async function serve(load: () => Settings): Promise<number> {
  tuneHeap();
  const configured = load();
  const sockets = inheritedSockets(process.env);
  const settings = onSockets(configured, sockets);
  const onStdio = settings.listen === "stdio";
  const log = createLogger(settings.logLevel);
  guardProcess(log);
  const signals = new Signals(onStdio ? "stop" : "reload");
  const notifier = createNotifier(process.env, log);

  const authenticator = onStdio ? undefined : await createAuthenticator(settings.auth, log);
  const services = await startServices(settings, log, authenticator?.enabled ?? false);
  const clients = new Clients(services);
  const routes = new Routes(services, clients);
  routes.update(settings.servers);

  // The servers start while the side that faces the clients loads.
  if (onStdio)
    void (await import("../downstream/stdio.ts"))
      .serveStdio(services, routes.routes, clients)
      .then(signals.abort);
  const mcp = authenticator && { authenticator, clients };
  const http = mcp || settings.adminListen ? await import("./ports.ts") : undefined;
  const ports = await http?.Ports.open(services, routes, sockets, mcp);
  notifier.ready();

  signals.onReload(() => {
    notifier.reloading();
    const servers = reload(configured, load, log);
    if (servers) {
      const changes = routes.update(servers);
      log.info({ ...changes, servers: ports?.mount() }, "reloaded");
    }
    notifier.ready();
  });

  log.info({ cause: await signals.stopped }, "draining");
  const deadline = performance.now() + settings.timeouts.drainMs;
  const notified = notifier.stopping();
  void signals.hurried.then(() => routes.hurry());
  ports?.drain();
  await routes.drain();
  await routes.close();
  await Promise.all([clients.close(), ports?.close(deadline - performance.now(), signals.hurried), notified]);
  await stopServices(services);
  log.info("stopped");
  return 0;
}
