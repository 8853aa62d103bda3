import { once } from "node:events";
import { WebSocket } from "ws";
import type { Wire } from "./fixture.ts";

/** A WebSocket as a transport of either SDK, for either side. Only v1 ships one, and only for clients. */
export class SocketTransport {
  onmessage?: (message: Wire) => void;
  onclose?: () => void;
  onerror?: (error: Error) => void;

  constructor(readonly socket: WebSocket) {}

  async start() {
    this.socket.on("message", (data) => this.onmessage?.(JSON.parse(String(data))));
    this.socket.on("close", () => this.onclose?.());
    this.socket.on("error", (error) => this.onerror?.(error));
    if (this.socket.readyState === WebSocket.CONNECTING) await once(this.socket, "open");
  }

  async send(message: object) {
    this.socket.send(JSON.stringify(message));
  }

  async close() {
    this.socket.close();
  }
}
