/** Node hands over the bare socket of a request that offers an upgrade. These answer it without upgrading. */
import { type IncomingMessage, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";

/**
 * Has the server take the request as a plain one. Java's client offers HTTP/2 with every request. The
 * connection closes afterwards, since each handover adds listeners to it.
 */
export function declineUpgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
  const { method, url, rawHeaders } = request;
  const lines = rawHeaders.flatMap((name, at) =>
    at % 2 || /^(?:upgrade|connection)$/i.test(name) ? [] : `${name}: ${rawHeaders[at + 1]}\r\n`,
  );
  const plain = `${method} ${url} HTTP/1.1\r\n${lines.join("")}connection: close\r\n\r\n`;
  socket.unshift(Buffer.concat([Buffer.from(plain, "latin1"), head]));
  // Node names on each socket the server that accepted it, which may be an application's own.
  (socket as Duplex & { server: Server }).server.emit("connection", socket);
}

/** A response after which the connection closes. */
export function lastResponse(request: IncomingMessage, socket: Duplex): ServerResponse {
  const response = new ServerResponse(request);
  response.shouldKeepAlive = false;
  response.assignSocket(socket as Socket);
  return response.once("finish", () => (socket as Socket).destroySoon());
}
