import { once } from "node:events";
import type { Agent, IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { WebSocket } from "ws";
import type { Target } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { within } from "../../runtime/deadline.ts";
import { lazy } from "../../runtime/lazy.ts";
import type { Channel, DialOptions, Receiver } from "../channel.ts";
import { Cookies } from "../cookies.ts";
import { deniesAccess, isRedirect } from "../http-client/status.ts";
import { LOOK_MS, watchPath } from "../path-watch.ts";
import { proxyFor } from "../proxy.ts";
import { Remote } from "../remote.ts";
import { ServerDuplex } from "../server-inbox.ts";
import { closeWebSocket, frameSink, isTooLarge, maxPayload, readFrames, SUBPROTOCOL } from "./frames.ts";

const HANDSHAKE_MS = 30_000;
const FLUSH_MS = 1000;
const loadProxyAgent = lazy(() => import("https-proxy-agent"));

/** Takes a WebSocket as it opens, with the connection under it. */
type Opened = (webSocket: WebSocket, socket: Socket) => void;

/** A server at a `ws:` or `wss:` URL. Messages wait until the connection is open. */
export class WebSocketChannel extends ServerDuplex implements Channel {
  readonly kind = "websocket";
  readonly #remote: Remote;
  readonly #cookies = new Cookies();
  /** Ends the handshakes that are still under way. */
  readonly #closed = new AbortController();
  #webSocket: WebSocket | undefined;

  constructor(target: Extract<Target, { kind: "url" }>, options: DialOptions) {
    super(options);
    this.#remote = new Remote(target, this);
  }

  override start(receiver: Receiver): void {
    super.start(receiver);
    this.#dial((webSocket, socket) => this.#adopt(webSocket, socket)).catch((error) =>
      this.unreachable(BridgeError.from(error)),
    );
  }

  async close(): Promise<void> {
    const webSocket = this.#webSocket;
    this.stop();
    if (webSocket?.readyState === WebSocket.OPEN) await within(FLUSH_MS, this.outbox.drained());
    this.outbox.discard();
    if (webSocket) await closeWebSocket(webSocket);
    this.#closed.abort();
  }

  /** Opens a WebSocket, through the server's redirects and its demands for credentials. */
  async #dial(opened: Opened): Promise<void> {
    const remote = this.#remote;
    const { credentials } = remote;
    let url = Object.assign(new URL(remote.url), { protocol: remote.url.protocol.replace("ws", "http") });
    let redirects = 0;
    let attempt = 0;
    for (;;) {
      const agent = await this.#proxyAgent(url);
      const sent = await credentials?.authorization();
      if (!this.open) return;
      const refusal = await this.#upgrade(url, sent, agent, opened).catch((error) => {
        throw remote.unreachable(error);
      });
      if (!refusal) return;
      const { statusCode: status = 0, headers } = refusal;
      const challenge = headers["www-authenticate"];
      if (isRedirect(status) && headers.location) {
        url = remote.redirected(status, headers.location.replace(/^ws(?=s?:)/, "http"), url, ++redirects);
      } else if (
        !(
          deniesAccess(status) &&
          (await credentials?.recover({ status, challenge, sent, attempt: ++attempt }))
        )
      ) {
        throw remote.refusal(status, headers["retry-after"]);
      }
    }
  }

  async #proxyAgent(url: URL): Promise<Agent | undefined> {
    const proxy = proxyFor(url);
    if (proxy === undefined) return undefined;
    if (proxy.protocol.startsWith("socks")) {
      const did = "is on a WebSocket, which needs an http:// or https:// proxy, and not a SOCKS proxy";
      throw this.error("upstream_unavailable", `${did}. Change HTTP_PROXY or HTTPS_PROXY, or set NO_PROXY`, {
        retryable: true,
      });
    }
    const { HttpsProxyAgent } = await loadProxyAgent();
    // ws cannot end a tunnel that the proxy has yet to grant.
    return new HttpsProxyAgent(proxy, { timeout: HANDSHAKE_MS, signal: this.#closed.signal });
  }

  /** One handshake. Resolves with the server's response if that is no upgrade. */
  #upgrade(
    url: URL,
    authorization: string | undefined,
    agent: Agent | undefined,
    opened: Opened,
  ): Promise<IncomingMessage | undefined> {
    const { headers } = this.#remote;
    const { signal } = this.#closed;
    const cookie = this.#cookies.header(url, headers.cookie);
    return new Promise((resolve, reject) => {
      const webSocket = new WebSocket(url, SUBPROTOCOL, {
        agent,
        headers: { ...headers, ...(authorization && { authorization }), ...(cookie && { cookie }) },
        handshakeTimeout: HANDSHAKE_MS,
        maxPayload: maxPayload(this.options.limits.responseBytes),
        perMessageDeflate: false,
        skipUTF8Validation: true,
      });
      const terminate = () => webSocket.terminate();
      signal.addEventListener("abort", terminate);
      webSocket.on("error", reject).once("close", () => signal.removeEventListener("abort", terminate));
      webSocket.once("unexpected-response", (_request, response) => {
        this.#cookies.store(url, response.headers["set-cookie"]);
        resolve(response);
        terminate();
      });
      webSocket.once("upgrade", ({ socket, headers }) => {
        this.#cookies.store(url, headers["set-cookie"]);
        // ws hangs up next, with an error that has no code.
        if (headers["sec-websocket-protocol"] !== SUBPROTOCOL) {
          reject(this.error("upstream_invalid", `did not accept the WebSocket subprotocol "${SUBPROTOCOL}"`));
        }
        webSocket.once("open", () => {
          opened(webSocket, socket);
          resolve(undefined);
        });
      });
    });
  }

  #adopt(webSocket: WebSocket, socket: Socket): void {
    const { outbox } = this;
    this.#webSocket = webSocket;
    readFrames(webSocket, this.options.limits.responseBytes, this);
    const endWatch = watchPath({
      // A ping waits behind a long message, so progress in writing that is a sign of life too.
      activity: () => socket.bytesRead + (outbox.backlog > 0 ? outbox.written : 0),
      ping: () => webSocket.ping(),
      answersAfresh: () => this.#answersAfresh(),
      dead: () => {
        this.end(this.#remote.deadPath());
        webSocket.terminate();
      },
    });
    webSocket.on("error", (error) =>
      this.end(isTooLarge(error) ? this.tooLarge() : this.#remote.broken(error)),
    );
    webSocket.on("close", (code) => {
      endWatch();
      this.end(this.error("upstream_closed", `closed its WebSocket (code ${code})`));
    });
    this.connect(frameSink(webSocket, socket));
  }

  /** It asks for a pong, and not just a handshake, since some servers never send one. */
  async #answersAfresh(): Promise<boolean> {
    let pong: Promise<unknown> | undefined;
    const ping = (trial: WebSocket) => {
      trial.ping();
      pong = within(LOOK_MS, once(trial, "pong")).finally(() => closeWebSocket(trial));
    };
    try {
      await this.#dial(ping);
      return (await pong) !== undefined;
    } catch {
      return false;
    }
  }
}
