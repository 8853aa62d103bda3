import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import type { Authenticator } from "../auth/inbound/authenticator.ts";
import type { Caller } from "../protocol/call.ts";
import type { Endpoint } from "../routing/endpoint.ts";
import type { Services } from "../routing/services.ts";
import { lazy } from "../runtime/lazy.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Client } from "./client.ts";
import type { Clients } from "./clients.ts";

const RECHECK_MS = 5000;
const loadWebSockets = lazy(() => import("../transport/websocket/client.ts"));

/** What serves the endpoints on a port. */
export interface Reception {
  readonly authenticator: Authenticator;
  readonly clients: Clients;
}

/** Makes a client of an upgrade to a WebSocket, or rejects with the reason for a refusal. */
export async function admitWebSocket(
  { authenticator, clients }: Reception,
  { clientLimits, log }: Services,
  endpoint: Endpoint,
  caller: Caller,
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
): Promise<void> {
  const { acceptWebSocket } = await loadWebSockets();
  clients.makeRoom(caller.name);
  const { client } = clients.add(
    endpoint,
    caller,
    await acceptWebSocket(request, socket, head, clientLimits, caller.name),
  );
  endWithCredential(client, request, authenticator, log);
}

/** A WebSocket shows its credential only once, and must not outlive it. */
function endWithCredential(
  client: Client,
  request: IncomingMessage,
  authenticator: Authenticator,
  log: Logger,
): void {
  const check = async () => {
    const credential = await authenticator.standing(request, client.caller);
    if (credential === "valid") return;
    log.info({ server: client.endpoint.name, caller: client.caller.name, credential }, "closed a WebSocket");
    client.end();
  };
  const unwatch = authenticator.watch(check);
  const timer = authenticator.expiring ? setInterval(check, RECHECK_MS).unref() : undefined;
  void client.peer.ended.then(() => {
    unwatch();
    clearInterval(timer);
  });
}
