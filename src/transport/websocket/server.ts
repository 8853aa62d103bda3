import type { Agent, IncomingMessage } from "node:http";
import { WebSocket } from "ws";
import type { Target } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { Message } from "../../protocol/message.ts";
import { within } from "../../runtime/deadline.ts";
import type { Channel, DialOptions, Receiver } from "../channel.ts";
import { deniesAccess } from "../http-client/status.ts";
import { proxyFor } from "../proxy.ts";
import { Remote } from "../remote.ts";
import { ServerDuplex } from "../server-inbox.ts";
import { closeWebSocket, frameSink, isTooLarge, maxPayload, readFrames, SUBPROTOCOL } from "./frames.ts";

const HANDSHAKE_MS = 30_000;
const FLUSH_MS = 1000;

/** A server at a `ws:` or `wss:` URL. Messages wait until the connection is open. */
export class WebSocketChannel implements Channel {
  readonly kind = "websocket";
  readonly #pipe: ServerDuplex;
  readonly #remote: Remote;
  readonly #closed = new AbortController();
  #webSocket: WebSocket | undefined;

  constructor(target: Extract<Target, { kind: "url" }>, options: DialOptions) {
    this.#pipe = new ServerDuplex(options);
    this.#remote = new Remote(target, this.#pipe);
  }

  start(receiver: Receiver): void {
    this.#pipe.start(receiver);
    this.#connect().catch((error) => this.#pipe.unreachable(BridgeError.from(error)));
  }

  send(message: Message): void {
    this.#pipe.send(message);
  }

  async close(): Promise<void> {
    const webSocket = this.#webSocket;
    this.#pipe.stop();
    if (webSocket?.readyState === WebSocket.OPEN) await within(FLUSH_MS, this.#pipe.outbox.drained());
    this.#pipe.outbox.discard();
    if (webSocket) await closeWebSocket(webSocket);
    this.#closed.abort();
  }

  async #connect(): Promise<void> {
    const remote = this.#remote;
    const agent = await this.#proxyAgent();
    for (let attempt = 1; ; attempt++) {
      const sent = await remote.credentials?.authorization();
      if (!this.#pipe.open) return;
      const refusal = await this.#upgrade(sent, agent).catch((error) => {
        throw remote.unreachable(error);
      });
      if (!refusal) return;
      const { statusCode: status = 0, headers } = refusal;
      const challenge = headers["www-authenticate"];
      const recovered =
        deniesAccess(status) && (await remote.credentials?.recover({ status, challenge, sent, attempt }));
      if (!recovered) throw remote.statusError(status);
    }
  }

  async #proxyAgent(): Promise<Agent | undefined> {
    const proxy = proxyFor(this.#remote.url);
    if (proxy === undefined) return undefined;
    const { HttpsProxyAgent } = await import("https-proxy-agent");
    // ws cannot end a tunnel that the proxy has yet to grant.
    return new HttpsProxyAgent(proxy, { timeout: HANDSHAKE_MS, signal: this.#closed.signal });
  }

  /** Resolves with the server's response if that is no upgrade. */
  #upgrade(
    authorization: string | undefined,
    agent: Agent | undefined,
  ): Promise<IncomingMessage | undefined> {
    const { url, headers } = this.#remote;
    return new Promise((resolve, reject) => {
      const webSocket = new WebSocket(url, SUBPROTOCOL, {
        agent,
        headers: authorization === undefined ? headers : { ...headers, authorization },
        handshakeTimeout: HANDSHAKE_MS,
        maxPayload: maxPayload(this.#pipe.options.limits.responseBytes),
        perMessageDeflate: false,
        skipUTF8Validation: true,
      });
      this.#webSocket = webSocket;
      webSocket.on("error", reject);
      webSocket.once("unexpected-response", (_request, response) => {
        resolve(response);
        webSocket.terminate();
      });
      webSocket.once("upgrade", ({ socket, headers }) => {
        // ws hangs up next, with an error that has no code.
        if (headers["sec-websocket-protocol"] !== SUBPROTOCOL) {
          reject(
            this.#pipe.error("upstream_invalid", `did not accept the WebSocket subprotocol "${SUBPROTOCOL}"`),
          );
        }
        webSocket.once("open", () => {
          this.#listen(webSocket);
          this.#pipe.connect(frameSink(webSocket, socket));
          resolve(undefined);
        });
      });
    });
  }

  #listen(webSocket: WebSocket): void {
    const pipe = this.#pipe;
    readFrames(webSocket, pipe.options.limits.responseBytes, pipe);
    webSocket.on("error", (error) =>
      pipe.end(isTooLarge(error) ? pipe.tooLarge() : this.#remote.broken(error)),
    );
    webSocket.on("close", (code) =>
      pipe.end(pipe.error("upstream_closed", `closed its WebSocket (code ${code})`)),
    );
  }
}
