// A load balancer with no affinity: each request goes to the next target, whatever connection it came on.
import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { pipeline } from "node:stream";

/** `url` has the path of the first target. `served` counts the requests that each target was given. */
export async function startRoundRobin(targets: string[]) {
  const served = targets.map(() => 0);
  let turn = 0;

  const server = createServer((incoming, outgoing) => {
    const index = turn++ % targets.length;
    served[index]++;
    const { hostname, port } = new URL(targets[index]);
    const { method, url: path, rawHeaders: headers } = incoming;
    const forwarded = request({ hostname, port, method, path, headers, agent: false }, (response) => {
      const { connection: _, ...endToEnd } = response.headers;
      outgoing.writeHead(Number(response.statusCode), endToEnd).flushHeaders();
      pipeline(response, outgoing, () => {});
    });
    forwarded.on("error", () => (outgoing.headersSent ? outgoing.destroy() : outgoing.writeHead(502).end()));
    outgoing.on("close", () => forwarded.destroy());
    incoming.pipe(forwarded);
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");

  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}${new URL(targets[0]).pathname}`,
    served,
    async stop() {
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
}
