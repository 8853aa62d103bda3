import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import type { Duplex } from "node:stream";
import { METADATA_PATH } from "../../auth/inbound/resource.ts";
import { isLoopback } from "../../config/address.ts";
import type { Address } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import { drainingError } from "../../routing/admit.ts";
import type { Endpoint } from "../../routing/endpoint.ts";
import type { Services } from "../../routing/services.ts";
import { admitWebSocket, type Reception } from "../websocket.ts";
import { isAdminPath, type Status, serveAdmin } from "./admin.ts";
import { Origins } from "./origins.ts";
import { Paths, pathOf } from "./paths.ts";
import { type HttpResponder, HttpResponders, refuse } from "./responder.ts";
import { HttpRouter } from "./router.ts";
import { declineUpgrade, lastResponse } from "./upgrade.ts";

/**
 * Above the idle timeout of the usual load balancers, so that they close a connection first and never
 * reuse a dead one.
 */
const KEEP_ALIVE_MS = 75_000;
const BACKLOG = 4096;

export interface ListenerOptions {
  readonly address: Address;
  readonly services: Services;
  readonly status: Status;
  /** Whether it serves health and metrics. */
  readonly admin: boolean;
  /** Set if it serves the endpoints. */
  readonly mcp?: Reception;
}

/** One HTTP port. */
export class HttpListener {
  readonly #options: ListenerOptions;
  readonly #server: Server;
  readonly #origins: Origins;
  readonly #responders: HttpResponders;
  readonly #endpoint: HttpRouter | undefined;
  #paths: Paths;

  constructor(options: ListenerOptions) {
    const { address, services, mcp } = options;
    this.#options = options;
    this.#origins = new Origins(services.settings, isLoopback(address.host));
    this.#responders = new HttpResponders(services.settings.limits.bufferedBytes, services.heldBytes);
    this.#endpoint = mcp && new HttpRouter(services, mcp.authenticator, mcp.clients);
    this.#paths = new Paths(address.path, new Map());
    this.#server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS, keepAlive: true }, (request, response) =>
      this.#serve(request, response),
    );
    this.#server.on("upgrade", (request, socket, head) => void this.#upgrade(request, socket, head));
  }

  /** Listens on its address, or on a socket that a service manager has opened. */
  async listen(fd?: number): Promise<void> {
    const { host, port } = this.#options.address;
    this.#server.listen(fd === undefined ? { host, port } : { fd }, BACKLOG);
    await once(this.#server, "listening");
    // Such as EMFILE on accept. The port stays open.
    this.#server.on("error", (error) =>
      this.#options.services.log.error({ err: error }, "the listener failed"),
    );
  }

  /** Where it is bound, which for an inherited socket need not be where the settings say. */
  get #bound(): AddressInfo | undefined {
    const address = this.#server.address();
    return typeof address === "string" ? undefined : (address ?? undefined);
  }

  urlOf(endpoint?: Endpoint): string {
    const { host, port, path } = this.#options.address;
    const origin = `http://${host.includes(":") ? `[${host}]` : host}:${this.#bound?.port ?? port}`;
    return this.#endpoint ? origin + (endpoint ? this.#paths.of(endpoint) : path) : origin;
  }

  mount(endpoints: ReadonlyMap<string, Endpoint>): void {
    this.#paths = new Paths(this.#options.address.path, endpoints);
    for (const endpoint of endpoints.values()) this.#endpoint?.mount(endpoint);
  }

  drain(): void {
    this.#responders.closing = true;
  }

  /** Resolves once the responses under way have been written, or `graceMs` has passed. */
  async close(graceMs: number): Promise<void> {
    this.#responders.close();
    const late = setTimeout(() => this.#server.closeAllConnections(), graceMs);
    // Node takes a connection for idle once its response has ended, read or not.
    await Promise.all(this.#responders.unread);
    const closed = new Promise((resolve) => this.#server.close(resolve));
    const idle = setInterval(() => this.#server.closeIdleConnections(), 20);
    await closed;
    clearInterval(idle);
    clearTimeout(late);
  }

  #serve(request: IncomingMessage, response: ServerResponse): void {
    const responder = this.#responders.for(response);
    try {
      const mount = this.#paths.find(request.url ?? "");
      this.#origins.check(request, !mount);
      this.#origins.share(request, response);
      if (request.method === "OPTIONS") responder.send(204, []);
      else if (mount) this.#endpoint?.serve(mount, request, responder);
      else this.#serveOther(request, response, responder);
    } catch (error) {
      refuse(responder, error);
    }
  }

  #serveOther(request: IncomingMessage, response: ServerResponse, responder: HttpResponder): void {
    const { admin, mcp, status, services } = this.#options;
    const path = pathOf(request.url ?? "");
    const metadata = path.startsWith(METADATA_PATH) ? mcp?.authenticator.metadata(request) : undefined;
    if (metadata) responder.send(200, [toJson(metadata)]);
    else if (!admin || !isAdminPath(path)) throw this.#notFound();
    else serveAdmin(path, status, services.metrics, response).catch((error) => refuse(responder, error));
  }

  async #upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    const { mcp, status } = this.#options;
    if (request.headers.upgrade?.toLowerCase() !== "websocket")
      return declineUpgrade(this.#server, request, socket, head);
    socket.on("error", () => socket.destroy());
    try {
      const mount = this.#paths.find(request.url ?? "");
      this.#origins.check(request);
      if (!mcp || mount?.transport !== "mcp") throw this.#notFound();
      if (status.draining) throw drainingError();
      await admitWebSocket(mcp, this.#options.services, mount.endpoint, request, socket, head);
    } catch (error) {
      if (socket.writable) refuse(this.#responders.for(lastResponse(request, socket)), error);
    }
  }

  #notFound(): BridgeError {
    const { mcp, address } = this.#options;
    return new BridgeError(
      "not_found",
      mcp ? `No such path; each server is at ${address.path}/<name>` : "No such path",
    );
  }
}
