import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import { BridgeError } from "../../protocol/errors.ts";
import type { Channel } from "../channel.ts";
import { ClientDuplex } from "../client-duplex.ts";
import type { ClientLimits } from "../client-outbox.ts";
import { closeWebSocket, frameSink, maxPayload, readFrames, SUBPROTOCOL } from "./frames.ts";

/**
 * Completes a client's upgrade. If the request is no good handshake, it is answered with an error status
 * and the promise rejects. Start the channel at once: nothing is read until then.
 */
export function acceptWebSocket(
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
  limits: ClientLimits,
  caller: string,
): Promise<Channel> {
  const server = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    maxPayload: maxPayload(limits.requestBytes),
    // ws would disconnect at bad UTF-8. The duplex answers it with an error instead.
    skipUTF8Validation: true,
    handleProtocols: (offered) => offered.has(SUBPROTOCOL) && SUBPROTOCOL,
  });
  return new Promise((resolve, reject) => {
    const refuse = () => reject(new BridgeError("invalid_request", "The WebSocket handshake failed"));
    if (socket.destroyed) return refuse();
    socket.once("close", refuse);
    server.handleUpgrade(request, socket, head, (webSocket) => {
      socket.off("close", refuse);
      resolve(channelOver(webSocket, socket, limits, caller));
    });
  });
}

function channelOver(webSocket: WebSocket, socket: Duplex, limits: ClientLimits, caller: string): Channel {
  const pipe = new ClientDuplex(limits, caller, () => webSocket.terminate());
  const lost = () => pipe.lost("The client closed its WebSocket");
  webSocket.on("error", lost).on("close", lost).pause();
  readFrames(webSocket, limits.requestBytes, pipe);
  pipe.outbox.connect(frameSink(webSocket, socket));
  return {
    kind: "websocket",
    start(receiver) {
      pipe.start(receiver);
      if (webSocket.readyState === webSocket.OPEN) webSocket.resume();
      else lost();
    },
    send: (message) => pipe.send(message),
    async close() {
      await pipe.flush();
      await closeWebSocket(webSocket);
    },
  };
}
