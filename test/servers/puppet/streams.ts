// A puppet on the transports whose session is one connection. A session's `drop` cuts that connection.
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { WebSocketServer } from "ws";
import type { Puppet } from "./puppet.ts";

export function serveOnSse(puppet: Puppet) {
  const server = createServer(async (request, response) => {
    if (request.method === "GET") {
      const write = (data: string) => response.write(`data: ${data}\n\n`);
      const session = puppet.open(write, { drop: () => response.destroy() });
      response.on("close", session.end).writeHead(200, { "content-type": "text/event-stream" });
      return response.write(`event: endpoint\ndata: /${session.number}\n\n`);
    }
    const session = puppet.live.find(({ number }) => request.url === `/${number}`);
    const body = await text(request).catch(() => "");
    response.writeHead(session ? 202 : 404).end();
    if (session && body) puppet.take(session, body);
  });
  return listen(server, "http", puppet);
}

export function serveOnWebSocket(puppet: Puppet) {
  const server = createServer();
  new WebSocketServer({ server }).on("connection", (socket) => {
    const session = puppet.open((data) => socket.send(data), { drop: () => socket.terminate() });
    socket.on("message", (data) => puppet.take(session, String(data))).on("close", session.end);
  });
  return listen(server, "ws", puppet);
}

async function listen(server: Server, scheme: string, puppet: Puppet) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    settings: { url: `${scheme}://127.0.0.1:${(server.address() as AddressInfo).port}/mcp` },
    stop() {
      server.close();
      for (const session of puppet.live) session.drop();
    },
  };
}
