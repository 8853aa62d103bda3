import type { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { METADATA_PATH } from "../../auth/inbound/resource.ts";
import type { LoginPages } from "../../auth/oauth/caller/login-pages.ts";
import { isLoopback } from "../../config/address.ts";
import type { Address } from "../../config/settings.ts";
import type { Caller } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import { drainingError } from "../../routing/admit.ts";
import type { Endpoint } from "../../routing/endpoint.ts";
import type { Services } from "../../routing/services.ts";
import { lazy } from "../../runtime/lazy.ts";
import { admitWebSocket, type Reception } from "../websocket.ts";
import { isAdminPath, type Status, serveAdmin } from "./admin.ts";
import { Origins } from "./origins.ts";
import { type HttpResponder, HttpResponders, refuse } from "./responder.ts";
import { HttpRouter, Paths, pathOf } from "./router.ts";
import type { PageSource } from "./ui.ts";
import { lastResponse } from "./upgrade.ts";
import { serversDocument, WELL_KNOWN } from "./well-known.ts";

const UI_PATH = /^\/ui(?:[/?]|$)/;
const loadUi = lazy(() => import("./ui.ts"));
const NOTHING: Status = { endpoints: new Map(), main: undefined, draining: false };

export interface HandlerOptions {
  readonly address: Address;
  readonly services: Services;
  readonly status: Status;
  /** Whether it serves health and metrics. */
  readonly admin: boolean;
  /** What /ui shows. It is served beside the metrics. */
  readonly ui: PageSource;
  /** Set if it serves the endpoints. */
  readonly mcp?: Reception;
  /** Set if it serves the pages of callers' own logins. They check for themselves where a request comes from. */
  readonly pages?: LoginPages;
}

/** Answers the requests that come to one HTTP port, whoever listens on it. */
export class HttpHandler {
  readonly #options: HandlerOptions;
  readonly #origins: Origins;
  readonly #responders: HttpResponders;
  readonly #router: HttpRouter | undefined;
  #paths: Paths;

  constructor(options: HandlerOptions) {
    const { address, services, mcp } = options;
    this.#options = options;
    this.#origins = new Origins(services.settings, isLoopback(address.host));
    this.#responders = new HttpResponders(services.clientLimits, services.log);
    this.#router = mcp && new HttpRouter(services, mcp.authenticator, mcp.clients, () => this.#notFound());
    mcp?.authenticator.watch(() => this.#responders.cutWithdrawn(mcp.authenticator));
    this.#paths = new Paths(address.path, mcp ? options.status : NOTHING);
  }

  /** The shortest path of an endpoint. */
  pathOf(endpoint: Endpoint): string {
    return this.#paths.of(endpoint);
  }

  /** Serves the endpoints as a reload has left them. */
  remount(): void {
    this.#paths = new Paths(this.#options.address.path, this.#options.status);
  }

  drain(): void {
    this.#responders.closing = true;
  }

  /** Ends the open streams, and resolves once clients have read the responses that are under way. */
  async close(): Promise<void> {
    this.#responders.close();
    await Promise.all(this.#responders.unread);
  }

  /** Turns a request away without looking at it. */
  refuse(response: ServerResponse, error: BridgeError): void {
    refuse(this.#responders.for(response), error);
  }

  readonly serve = (request: IncomingMessage, response: ServerResponse): void => {
    const responder = this.#responders.for(response);
    try {
      const mount = this.#paths.find(request.url ?? "");
      if (!mount && this.#options.pages?.serve(request, response)) return;
      responder.endpoint = mount?.endpoint.name;
      this.#origins.check(request, mount ? "endpoint" : UI_PATH.test(request.url ?? "") ? "page" : "probe");
      this.#origins.share(request, response);
      if (request.method === "OPTIONS") responder.send(204, []);
      else if (mount || this.#conceals(request)) this.#router?.serve(mount, request, responder);
      else this.#serveOther(request, response, responder);
    } catch (error) {
      refuse(responder, error);
    }
  };

  async serveWebSocket(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    const { mcp, status } = this.#options;

    socket.on("error", () => socket.destroy());
    const mount = this.#paths.find(request.url ?? "");
    let caller: Caller | undefined;
    try {
      this.#origins.check(request);
      if (!mcp || !(mount || this.#conceals(request))) throw this.#notFound();
      caller = await mcp.authenticator.identify(request);
      caller = mount?.endpoint.forwarding?.withCredential(caller, request.headers) ?? caller;
      if (mount?.transport !== "mcp" || !mount.endpoint.admits(caller)) throw this.#notFound();
      if (status.draining) throw drainingError();
      await mount.endpoint.forwarding?.verify(caller);
      await admitWebSocket(mcp, this.#options.services, mount.endpoint, caller, request, socket, head);
    } catch (error) {
      if (!socket.writable) return;
      const responder = this.#responders.for(lastResponse(request, socket), caller);
      responder.endpoint = mount?.endpoint.name;
      refuse(responder, error);
    }
  }

  /** With rules, an unknown server's path asks for a token too. Otherwise a 401 would show which servers exist. */
  #conceals({ url = "" }: IncomingMessage): boolean {
    return (
      this.#router !== undefined && this.#options.services.rules.list !== undefined && this.#paths.fits(url)
    );
  }

  #serveOther(request: IncomingMessage, response: ServerResponse, responder: HttpResponder): void {
    const { admin, mcp, status, services, ui, address } = this.#options;
    const path = pathOf(request.url ?? "");
    const metadata = path.startsWith(METADATA_PATH) ? mcp?.authenticator.metadata(request) : undefined;
    if (metadata) responder.send(200, [toJson(metadata)]);
    else if (mcp && request.method === "GET" && WELL_KNOWN.test(path)) {
      serversDocument(path, this.#paths, status.endpoints.values())
        .then((document) => {
          if (document === undefined) throw this.#notFound();
          responder.send(200, [toJson(document)]);
        })
        .catch((error) => refuse(responder, error));
    } else if (admin && UI_PATH.test(request.url ?? "")) {
      const options = { ...ui, status, loopback: isLoopback(address.host) };
      loadUi()
        .then(({ serveUi }) => serveUi(options, path, request, response, responder))
        .catch((error) => refuse(responder, error));
    } else if (admin && isAdminPath(path)) {
      const options = { status, services, authenticator: mcp?.authenticator };
      serveAdmin(options, path, request, response, responder).catch((error) => refuse(responder, error));
    } else throw this.#notFound();
  }

  #notFound(): BridgeError {
    const { mcp, address, status } = this.#options;
    const merging = status.main ? "" : `. With --merge, all are at ${address.path}`;
    const advice = mcp ? `; each server is at ${address.path}/<name>${merging}` : "";
    return new BridgeError("not_found", `No such path${advice}`);
  }
}
