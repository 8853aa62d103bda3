import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { ConfigError } from "../../config/error.ts";
import type { Address } from "../../config/settings.ts";
import type { Services } from "../../routing/services.ts";
import type { HttpHandler } from "./handler.ts";
import { webSocketsOnly } from "./upgrade.ts";

const BACKLOG = 4096;
const CAUSES: Readonly<Record<string, string>> = {
  EADDRINUSE: "the port is in use",
  EACCES: "this user may not open that port",
  EADDRNOTAVAIL: "this machine has no such address",
  ENOTFOUND: "the name is unknown",
};

/** Where to listen. */
export interface Binding {
  readonly address: Address;
  /** The flag that sets the address. */
  readonly flag: string;
  /** A socket on that address which a service manager has opened. */
  readonly fd: number | undefined;
}

/** An HTTP port of the bridge's own. */
export class HttpListener {
  /** Such as `http://127.0.0.1:8808`. */
  readonly origin: string;
  readonly #server: Server;
  readonly #handler: HttpHandler;

  private constructor(server: Server, handler: HttpHandler, { host, port }: Address) {
    const bound = server.address();
    this.origin = `http://${host.includes(":") ? `[${host}]` : host}:${typeof bound === "object" ? bound?.port : port}`;
    this.#server = server;
    this.#handler = handler;
  }

  static async open(
    handler: HttpHandler,
    { address, flag, fd }: Binding,
    { settings, log }: Services,
  ): Promise<HttpListener> {
    const { host, port } = address;
    const server = createServer(
      { keepAliveTimeout: settings.timeouts.keepAliveMs, keepAlive: true },
      handler.serve,
    );
    server.on(
      "upgrade",
      webSocketsOnly((request, socket, head) => void handler.serveWebSocket(request, socket, head)),
    );
    server.listen(fd === undefined ? { host, port } : { fd }, BACKLOG);
    await once(server, "listening").catch((cause) => {
      const why = CAUSES[cause.code] ?? cause.code;
      throw new ConfigError(`Cannot listen on ${host}:${port}: ${why}. Choose another address with ${flag}`, {
        cause,
      });
    });
    // Such as EMFILE on accept. The port stays open.
    server.on("error", (err) => log.error({ err }, "the listener failed"));
    return new HttpListener(server, handler, address);
  }

  /** Resolves once the responses under way have been read. When `late` resolves, their connections are cut. */
  async close(late: Promise<unknown>): Promise<void> {
    void late.then(() => this.#server.closeAllConnections());
    // Node takes a connection for idle once its response has ended, read or not.
    await this.#handler.close();
    const closed = new Promise((resolve) => this.#server.close(resolve));
    const idle = setInterval(() => this.#server.closeIdleConnections(), 20);
    await closed;
    clearInterval(idle);
  }
}
