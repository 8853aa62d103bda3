import { randomInt } from "node:crypto";
import { BridgeError, CANCELLED } from "../protocol/errors.ts";
import type { Json } from "../protocol/json/bytes.ts";
import type { Fields } from "../protocol/json/fields.ts";
import {
  CANCELLATION,
  COMPLETE_REPLY,
  cancellationOf,
  failed,
  type Id,
  type Message,
  type Notification,
  notification,
  PROGRESS,
  type Reply,
  type Request,
} from "../protocol/message.ts";
import { Meta } from "../protocol/meta.ts";
import { LISTEN } from "../protocol/subscriptions.ts";
import { ChurnMap } from "../runtime/collections.ts";
import { type Signal, Stop } from "../runtime/stop.ts";
import { type Channel, ownId, type SendOptions } from "./channel.ts";

/** What the other side does of its own accord. `related` is our request that it belongs to, if known. */
export interface PeerEvents {
  /** The signal aborts if the request is withdrawn or the channel closes; no reply is sent then. */
  request(request: Request, signal: Signal, related: Id | undefined): Promise<Reply>;
  notification(notification: Notification, related: Id | undefined): void;
  /** The request was turned down, and `request` will not hear of it. */
  refused?(request: Request, failure: BridgeError): void;
}

export interface Deadline {
  readonly ms: number;
  readonly error: () => BridgeError;
}

export interface RequestOptions extends SendOptions {
  readonly signal?: Signal | undefined;
  /** Cancels the request, and fails it with `error()`, if it takes longer than this and is no subscription. */
  readonly deadline?: Deadline | undefined;
  /**
   * Takes the notifications that belong to this request. With it, the request's progress token is
   * replaced on the wire, so that tokens of different clients cannot collide.
   */
  readonly notify?: ((notification: Notification) => void) | undefined;
}

interface Pending {
  readonly method: string;
  readonly settle: (reply: Reply) => void;
  readonly notify: RequestOptions["notify"];
  readonly progressToken: Json | undefined;
  readonly related: Id | undefined;
  /** It is a subscription: a listen, or any request whose id has come back as a `subscriptionId`. */
  subscribed: boolean;
}

/** The other end of a channel. Id matching and cancellation, in both directions, live here alone. */
export class Peer {
  readonly #pending = new ChurnMap<Id, Pending>();
  readonly #incoming = new ChurnMap<Id, Stop>();
  #lastId = 0;
  #hasAnswered = false;
  #cause: BridgeError | undefined;
  #announceEnd: (cause: BridgeError) => void = () => {};

  /** Resolves when either side has ended the connection. */
  readonly ended = new Promise<BridgeError>((resolve) => {
    this.#announceEnd = resolve;
  });

  /** `events` may be replaced, to hand a connection from one owner to the next. */
  constructor(
    readonly channel: Channel,
    public events: PeerEvents,
  ) {
    channel.start({
      message: (message, related) => this.#receive(message, related),
      failed: (id, error) => this.#settle(ownId(id), failed(error)),
      closed: (cause) => {
        this.#end(cause);
        void channel.close();
      },
    });
  }

  get open(): boolean {
    return this.#cause === undefined;
  }

  /** Whether any of our requests has been settled. */
  get hasAnswered(): boolean {
    return this.#hasAnswered;
  }

  /** The methods of our requests that await a reply. */
  get awaited(): string[] {
    return this.#pending.values().map(({ method }) => method);
  }

  /** How many of the other side's requests await a reply. */
  get serving(): number {
    return this.#incoming.size;
  }

  /** The signal of the other side's request, while that awaits its reply. */
  signalOf(id: Id): Signal | undefined {
    return this.#incoming.get(id);
  }

  /**
   * For a session that another process began: a late reply to one of its requests must not match one of ours.
   * The ids stay within 31 bits, since some peers take no more.
   */
  skipIds(): void {
    this.#lastId = randomInt(2 ** 28, 2 ** 30);
  }

  /** Sends a request. `settle` runs once, in the order of the wire, and never within this call. */
  send(method: string, params: Fields, settle: (reply: Reply) => void, options: RequestOptions = {}): Id {
    const id = String(++this.#lastId) as Id;
    if (this.#cause) {
      const { reason, message } = this.#cause;
      queueMicrotask(() => settle(failed(new BridgeError(reason, message, { retryable: true }))));
      return id;
    }
    const { notify, related } = options;
    const progressToken = notify && params.meta.get(Meta.progressToken);
    this.#pending.set(id, { method, settle, notify, progressToken, related, subscribed: method === LISTEN });
    const sent = progressToken ? params.withMeta({ [Meta.progressToken]: id }) : params;
    this.channel.send({ kind: "request", id, method, params: sent }, options);
    return id;
  }

  /** `send` as a promise that never rejects. An abort cancels the request and settles it at once. */
  request(method: string, params: Fields, options: RequestOptions = {}): Promise<Reply> {
    const { signal, deadline } = options;
    if (signal?.aborted) return Promise.resolve(failed(abortCause(signal)));
    return new Promise((resolve) => {
      const settle = (reply: Reply) => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", abort);
        resolve(reply);
      };
      const giveUp = (cause: BridgeError) => {
        this.cancel(id);
        this.forget(id);
        settle(failed(cause));
      };
      const abort = () => giveUp(abortCause(signal));
      const id = this.send(method, params, settle, options);
      const timer =
        deadline &&
        setTimeout(() => this.#pending.get(id)?.subscribed || giveUp(deadline.error()), deadline.ms);
      signal?.addEventListener("abort", abort);
    });
  }

  /** Tells the other side that a request is withdrawn. A reply still settles it, until `forget`. */
  cancel(id: Id): void {
    const pending = this.#pending.get(id);
    // The legacy revisions forbid cancelling the handshake.
    if (!pending || pending.method === "initialize") return;
    this.notify(cancellationOf(id), pending.related);
  }

  /** Stops waiting for a request. Its `settle` will not run. */
  forget(id: Id): void {
    this.#pending.delete(id);
  }

  notify(message: Notification, related?: Id): void {
    if (!this.#cause) this.channel.send(message, { related });
  }

  /** Fails all that is pending with `cause`, and closes the channel. */
  close(cause: BridgeError): Promise<void> {
    this.#end(cause);
    return this.channel.close();
  }

  #receive(message: Message, related: Id | undefined): void {
    if (this.#cause) return;
    try {
      if (message.kind === "response") this.#settle(ownId(message.id), message.reply);
      else if (message.kind === "request") this.#serve(message, related);
      else if (message.method === CANCELLATION) this.#withdraw(message.params.get("requestId"));
      else this.#route(message, related);
    } catch (error) {
      // A message that makes a handler throw ends this connection, and not the whole bridge.
      void this.close(BridgeError.from(error));
    }
  }

  #settle(id: Id, reply: Reply): void {
    const pending = this.#pending.get(id);
    this.#pending.delete(id);
    this.#hasAnswered = true;
    pending?.settle(reply);
  }

  #serve(request: Request, related: Id | undefined): void {
    const { id } = request;
    if (this.#incoming.has(id)) {
      const error = new BridgeError("invalid_request", "A request with this id is still in flight");
      this.events.refused?.(request, error);
      this.channel.send({ kind: "response", id, reply: failed(error) });
      return;
    }
    const stop = new Stop();
    this.#incoming.set(id, stop);
    const respond = (reply: Reply) => {
      if (this.#incoming.get(id) !== stop) return;
      this.#incoming.delete(id);
      this.channel.send({ kind: "response", id, reply });
    };
    try {
      this.events.request(request, stop, related).then(respond, (error) => respond(failed(error)));
    } catch (error) {
      respond(failed(error));
    }
  }

  #withdraw(id: Id | undefined, cause = CANCELLED): void {
    if (id === undefined) return;
    const stop = this.#incoming.get(id);
    this.#incoming.delete(id);
    if (stop) stop.abort(cause);
    // A modern server has no requests to withdraw. It cancels one of our subscriptions in order to end it.
    else if (this.#pending.get(id)?.subscribed) this.#settle(id, COMPLETE_REPLY);
  }

  #route(message: Notification, related: Id | undefined): void {
    const progress = message.method === PROGRESS;
    const named = progress
      ? message.params.get("progressToken")
      : message.params.meta.get(Meta.subscriptionId);
    // A subscription's notification belongs to the stream that it came on, whichever id it names.
    const id = (progress ? undefined : related) ?? (named && ownId(named)) ?? related;
    const pending = this.#pending.get(id as Id);
    if (pending && named && !progress) pending.subscribed = true;
    if (!pending?.notify) this.events.notification(message, related);
    else if (!progress) pending.notify(message);
    else if (pending.progressToken) {
      pending.notify(
        notification(message.method, message.params.with({ progressToken: pending.progressToken })),
      );
    }
  }

  #end(cause: BridgeError): void {
    if (this.#cause) return;
    this.#cause = cause;
    this.#announceEnd(cause);
    // These requests were sent and may have run, so they are never retryable, even if the cause is.
    const reply = failed(cause.afterStart());
    for (const id of this.#pending.keys()) this.#settle(id, reply);
    for (const id of this.#incoming.keys()) this.#withdraw(id, cause);
  }
}

function abortCause(signal: Signal | undefined): BridgeError {
  return signal?.reason instanceof BridgeError ? signal.reason : CANCELLED;
}
