/** Node hands over the bare socket of a request that offers an upgrade. These answer it without upgrading. */
import { type IncomingMessage, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";

type UpgradeListener = (request: IncomingMessage, socket: Duplex, head: Buffer) => void;

/** Passes on the upgrades to a WebSocket, and declines any other. Java's client offers HTTP/2 with every request. */
export function webSocketsOnly(listener: UpgradeListener): UpgradeListener {
  return (request, socket, head) => {
    if (request.headers.upgrade?.toLowerCase() === "websocket") listener(request, socket, head);
    else decline(request, socket, head);
  };
}

/**
 * Has the server take the request as a plain one. The connection closes afterwards, since each handover adds
 * listeners to it.
 */
function decline(request: IncomingMessage, socket: Duplex, head: Buffer): void {
  // Node names on each socket the server that accepted it, which may be an application's own.
  const { server } = request.socket as Socket & { server: Server };
  // Node 26 reads the body into the request. Earlier releases leave it on the socket, so the server must start over.
  if (!request.complete || request.readableLength > 0) {
    server.emit("request", request, lastResponse(request, socket));
    return;
  }
  const { method, url, rawHeaders } = request;
  const lines = rawHeaders.flatMap((name, at) =>
    at % 2 || /^(?:upgrade|connection)$/i.test(name) ? [] : `${name}: ${rawHeaders[at + 1]}\r\n`,
  );
  const plain = `${method} ${url} HTTP/1.1\r\n${lines.join("")}connection: close\r\n\r\n`;
  socket.unshift(Buffer.concat([Buffer.from(plain, "latin1"), head]));
  server.emit("connection", socket);
}

/** A response after which the connection closes. `upgraded` is the socket as the `upgrade` event gave it. */
export function lastResponse(request: IncomingMessage, upgraded: Duplex): ServerResponse {
  const { socket } = request;
  const response = new ServerResponse(request);
  response.shouldKeepAlive = false;
  response.assignSocket(socket);
  // The server has stopped listening to the socket.
  upgraded.on("error", () => socket.destroy());
  socket.on("drain", () => response.emit("drain")).on("end", () => socket.destroySoon());
  return response.once("finish", () => socket.destroySoon());
}
