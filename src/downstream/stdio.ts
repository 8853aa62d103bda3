import { ANONYMOUS } from "../protocol/call.ts";
import type { Endpoint } from "../routing/endpoint.ts";
import type { Services } from "../routing/services.ts";
import type { Channel } from "../transport/channel.ts";
import { clientStdio } from "../transport/stdio/client.ts";
import type { Clients } from "./clients.ts";

/** Serves the one endpoint to the client that started the bridge. Resolves once that has gone. */
export async function serveStdio(
  { clientLimits }: Services,
  endpoint: Endpoint,
  clients: Clients,
  channel: Channel = clientStdio(process.stdin, process.stdout, clientLimits),
): Promise<void> {
  await clients.add(endpoint, ANONYMOUS, channel).client.peer.ended;
}
