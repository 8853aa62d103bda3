import { type Address, isLoopback } from "../../config/address.ts";
import { mayServeNetwork } from "../../config/load.ts";
import { Embedded } from "./embedded.ts";
import { type HandlerOptions, HttpHandler } from "./handler.ts";
import { HttpListener } from "./listener.ts";

/** The sockets that a service manager has opened for the bridge. */
export interface InheritedFds {
  readonly main?: number | undefined;
  readonly admin?: number | undefined;
}

/** The bridge's HTTP side: a port for clients, one for health and metrics, or one for both. */
export class HttpService {
  /** Takes the requests of an application's own server. Unset if the clients are not on HTTP. */
  readonly embedded: Embedded | undefined;
  readonly #options: Omit<HandlerOptions, "address" | "admin">;
  readonly #main: { readonly handler: HttpHandler; readonly address: Address } | undefined;
  readonly #ownPort: boolean;
  #listener: HttpListener | undefined;
  #adminListener: HttpListener | undefined;

  /** Without `ownPort`, nobody knows from where the requests will come. */
  constructor(options: Omit<HandlerOptions, "address" | "admin">, ownPort: boolean) {
    const { listen, adminListen, auth } = options.services.settings;
    this.#options = options;
    this.#ownPort = ownPort;
    if (listen === "stdio") return;
    const address = ownPort || !mayServeNetwork(auth) ? listen : { ...listen, host: "0.0.0.0" };
    const handler = new HttpHandler({ ...options, address, admin: !adminListen });
    this.#main = { handler, address };
    this.embedded = new Embedded(handler, isLoopback(address.host));
  }

  get url(): string | undefined {
    return this.#listener && this.#listener.origin + this.#main?.address.path;
  }

  get adminUrl(): string | undefined {
    return this.#adminListener?.origin;
  }

  /** Each endpoint's URL, by its name. */
  get urls(): Record<string, string> | undefined {
    const origin = this.#listener?.origin;
    const named = Array.from(this.#options.status.endpoints, ([name, endpoint]) => [
      name,
      `${origin}${this.#main?.handler.pathOf(endpoint)}`,
    ]);
    return origin === undefined ? undefined : Object.fromEntries(named);
  }

  async listen(fds: InheritedFds): Promise<void> {
    const { services, status, ui } = this.#options;
    const { adminListen: address } = services.settings;
    if (this.#main && this.#ownPort) {
      const binding = { address: this.#main.address, flag: "--listen", fd: fds.main };
      this.#listener = await HttpListener.open(this.#main.handler, binding, services);
    }
    if (!address) return;
    const handler = new HttpHandler({ services, status, ui, address, admin: true });
    this.#adminListener = await HttpListener.open(
      handler,
      { address, flag: "--admin-listen", fd: fds.admin },
      services,
    );
  }

  /** Serves the endpoints as they are now. */
  remount(): void {
    this.#main?.handler.remount();
  }

  drain(): void {
    this.#main?.handler.drain();
  }

  /** Lets slow clients read their responses until `late` resolves. */
  async close(late: Promise<unknown>): Promise<void> {
    await (this.#listener?.close(late) ?? Promise.race([this.#main?.handler.close(), late]));
    await this.#adminListener?.close(Promise.resolve());
  }
}
