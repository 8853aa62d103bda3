import { LOCAL_CALLER } from "../protocol/call.ts";
import type { Route } from "../routing/route.ts";
import type { Services } from "../routing/services.ts";
import { clientStdio } from "../transport/stdio/client.ts";
import type { Clients } from "./clients.ts";

/** Serves the one route to the client that started the bridge. Resolves, to the cause, once that has gone. */
export async function serveStdio(
  { settings }: Services,
  routes: ReadonlyMap<string, Route>,
  clients: Clients,
): Promise<string> {
  for (const route of routes.values()) {
    const channel = clientStdio(process.stdin, process.stdout, settings.limits);
    await clients.add(route, LOCAL_CALLER, channel).client.peer.ended;
  }
  return "end of input";
}
