import { ReverseSession } from "../adapters/reverse/session.ts";
import type { LegacyClient, LegacyService } from "../protocol/call.ts";
import { BridgeError, CANCELLED } from "../protocol/errors.ts";
import type { Fields } from "../protocol/json/fields.ts";
import {
  cancellationOf,
  EMPTY_REPLY,
  type Id,
  type Notification,
  type Reply,
  type Request,
} from "../protocol/message.ts";
import { isModern } from "../protocol/meta.ts";
import { LISTEN } from "../protocol/subscriptions.ts";
import type { Route } from "../routing/route.ts";
import type { Signal } from "../runtime/stop.ts";
import type { Channel } from "../transport/channel.ts";
import { Peer } from "../transport/peer.ts";
import { checkVersion, serveModern, versionOf } from "./modern/checks.ts";

/** A channel toward a client. One that can lose its stream and live on says how it stands. */
export interface ClientChannel extends Channel {
  readonly stream?: LegacyClient["stream"];
}

type Legacy =
  | { readonly kind: "none" }
  | { readonly kind: "opening"; readonly service: Promise<LegacyService> }
  | { readonly kind: "open"; readonly service: LegacyService };

const MAX_INITIALIZE_BYTES = 64 * 1024;
const NO_SESSION: Legacy = { kind: "none" };

/**
 * A client on a connection that lasts: stdio, a WebSocket, or a legacy HTTP session. It may speak both
 * eras.
 */
export class Client implements LegacyClient {
  readonly route: Route;
  readonly caller: string;
  readonly peer: Peer;
  readonly #channel: ClientChannel;
  #legacy = NO_SESSION;
  #kept = 0;

  constructor(route: Route, caller: string, channel: ClientChannel) {
    this.route = route;
    this.caller = caller;
    this.#channel = channel;
    this.peer = new Peer(channel, {
      request: (request, signal) => this.#request(request, signal),
      notification: (message) => this.#notification(message),
    });
    void this.peer.ended.then(() => {
      this.#replace(NO_SESSION);
      this.#keep(0);
    });
  }

  get stream(): LegacyClient["stream"] {
    return this.#channel.stream ?? "open";
  }

  /** It has no stream open, no request in flight and no task. */
  get idle(): boolean {
    const busy = this.#legacy.kind === "open" && this.#legacy.service.busy;
    return !busy && this.stream !== "open" && this.peer.serving === 0;
  }

  ask(method: string, params: Fields, signal: Signal, related?: Id): Promise<Reply> {
    return this.peer.request(method, params, { signal, related });
  }

  notify(message: Notification, related?: Id): void {
    this.peer.notify(message, related);
  }

  end(): void {
    void this.peer.close(CANCELLED);
  }

  #request(request: Request, signal: Signal): Promise<Reply> {
    const { id, method, params } = request;
    if (isModern(params)) {
      checkVersion(versionOf(request));
      const notify = (message: Notification) => signal.aborted || this.notify(message, id);
      const reply = serveModern(this.route, request, { caller: this.caller, signal, notify });
      // The specification has a server end a listen with a result, and also with this. So it follows the result.
      if (method === LISTEN)
        reply.then(({ result }) => result && setImmediate(notify, cancellationOf(id)), ignore);
      return reply;
    }
    if (method === "initialize") return this.#initialize(request, signal);
    const legacy = this.#legacy;
    if (legacy.kind === "open") return legacy.service.request(request, signal);
    if (legacy.kind === "opening") return legacy.service.then((service) => service.request(request, signal));
    if (method === "ping") return Promise.resolve(EMPTY_REPLY);
    throw new BridgeError(
      "malformed_params",
      'A request needs the modern "_meta", or an "initialize" before it',
    );
  }

  #notification(message: Notification): void {
    const legacy = this.#legacy;
    if (legacy.kind === "open") legacy.service.notification(message);
    else if (legacy.kind === "opening")
      legacy.service.then((service) => service.notification(message), ignore);
  }

  /** Scripts send their next messages without waiting for this one's reply, so those wait here. */
  async #initialize(request: Request, signal: Signal): Promise<Reply> {
    const { route } = this;
    this.#keep(request.params.json.length);
    const chosen = route
      .pipe(this, request.params)
      .then(
        (pipe) => pipe ?? route.translated.add(this.caller, new ReverseSession(this, route, route.context)),
      );
    const reply = chosen.then((service) => service.request(request, signal));
    const opening: Legacy = { kind: "opening", service: reply.then(() => chosen) };
    this.#replace(opening);
    // A client that leaves must not keep its server starting.
    signal.addEventListener("abort", () => void chosen.then((service) => service.close(), ignore));
    const service = await opening.service.catch(ignore);
    const handshaken = service && (await reply).result;
    if (this.#legacy === opening) this.#legacy = handshaken ? { kind: "open", service } : NO_SESSION;
    if (!handshaken) void chosen.then((unused) => unused.close(), ignore);
    return reply;
  }

  /** A session keeps what its client said in `initialize`. */
  #keep(bytes: number): void {
    if (bytes > MAX_INITIALIZE_BYTES) {
      throw new BridgeError(
        "malformed_params",
        `The params of "initialize" are larger than ${MAX_INITIALIZE_BYTES} bytes`,
      );
    }
    const { heldBytes } = this.route.context;
    if (bytes > this.#kept) heldBytes.check(this.caller, bytes - this.#kept);
    heldBytes.add(this.caller, bytes - this.#kept);
    this.#kept = bytes;
  }

  #replace(next: Legacy): void {
    const last = this.#legacy;
    this.#legacy = next;
    if (last.kind !== "none") Promise.resolve(last.service).then((service) => service.close(), ignore);
  }
}

/** For a failure that its request's own reply reports. */
function ignore(): undefined {
  return undefined;
}
