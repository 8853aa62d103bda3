import type { Duplex } from "node:stream";
import type { WebSocket } from "ws";
import { bufferOf, messageIn, WIRE } from "../../protocol/json/bytes.ts";
import { within } from "../../runtime/deadline.ts";
import type { Sink } from "../outbox.ts";
import { EDGE_BYTES } from "../recover-id.ts";
import type { LineEvents } from "../stdio/lines.ts";

export const SUBPROTOCOL = "mcp";

/** Under the minute after which load balancers cut an idle connection. */
const PING_MS = 25_000;
const CLOSE_MS = 1000;

/**
 * ws cannot pass over a message: it disconnects. So it takes in more than the limit, and a message
 * that is merely too large fails alone.
 */
export function maxPayload(limit: number): number {
  return Math.min(Math.max(2 * limit, 16 * 1024 * 1024), 2 ** 31 - 1);
}

/** Writes each message as a text message. `socket` is the connection under the WebSocket. */
export function frameSink(webSocket: WebSocket, socket: Duplex): Sink {
  return (pieces, whole, done) => {
    socket.cork();
    pieces.forEach((piece, index) => {
      const last = index === pieces.length - 1;
      webSocket.send(bufferOf(piece), { binary: false, fin: whole || !last }, last ? done : undefined);
    });
    socket.uncork();
  };
}

/**
 * Passes each message on, and keeps the connection from looking idle. The pings
 * also make TCP find out if the other side has gone. No pong is demanded here, since a busy peer sends none.
 */
export function readFrames(webSocket: WebSocket, limit: number, events: LineEvents): void {
  const pings = setInterval(() => webSocket.ping(), PING_MS).unref();
  webSocket.on("message", (data: Buffer) => {
    if (data.length > limit)
      events.oversized(data.toString(WIRE, 0, EDGE_BYTES), data.subarray(-EDGE_BYTES).toString(WIRE));
    else events.read(messageIn(data));
  });
  webSocket.once("close", () => clearInterval(pings));
}

/** Says goodbye, but waits for the other side's only briefly. */
export async function closeWebSocket(webSocket: WebSocket): Promise<void> {
  if (webSocket.readyState === webSocket.CLOSED) return;
  const closed = new Promise((resolve) => webSocket.once("close", resolve));
  webSocket.close(1000);
  await within(CLOSE_MS, closed);
  webSocket.terminate();
}

export function isTooLarge({ code }: NodeJS.ErrnoException): boolean {
  return code === "WS_ERR_UNSUPPORTED_MESSAGE_LENGTH";
}
