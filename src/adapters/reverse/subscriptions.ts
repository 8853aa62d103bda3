import type { LegacyClient } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { detached } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { codeOf, EMPTY_REPLY, type Notification, notification, type Reply } from "../../protocol/message.ts";
import { checkSubscription, RESOURCE_UPDATED } from "../../protocol/subscriptions.ts";
import type { Offer } from "../../protocol/translate/to-legacy-handshake.ts";
import { doubling } from "../../runtime/backoff.ts";
import { Scope } from "../../runtime/scope.ts";
import { Listen, type ListenEvents } from "./listen.ts";
import { Overlap } from "./overlap.ts";
import type { Requester } from "./requester.ts";

const HANDSHAKE_WAIT_MS = 1000;
const MAX_RETRY_MS = 30_000;
const retryMs = doubling(200, MAX_RETRY_MS);

/** Keeps the one listen that serves a session's `list_changed` and `resources/subscribe`. */
export class Subscriptions implements ListenEvents {
  readonly #requester: Requester;
  readonly #client: LegacyClient;
  readonly #offer: Offer;
  readonly #scope: Scope;
  /** The URIs that the client wants, and whether the server has agreed. */
  readonly #wanted = new Map<string, boolean>();
  #current: Listen | undefined;
  #overlap: Overlap | undefined;
  /** Listens are replaced one at a time, and all changes that come meanwhile share the next. */
  #busy: Promise<unknown> = Promise.resolve();
  #next: Promise<Reply> | undefined;
  /** "deaf" is a time without a listen, in which the client may have missed something. */
  #phase: "handshake" | "hearing" | "deaf" = "handshake";
  #failures = 0;

  constructor(requester: Requester, client: LegacyClient, offer: Offer, session: Scope) {
    this.#requester = requester;
    this.#client = client;
    this.#offer = offer;
    this.#scope = new Scope(session);
  }

  /** Listens before the client can read a list, unless that takes long. */
  async start(): Promise<void> {
    const listens = this.#offer.changing.length > 0;
    if (listens) await this.#scope.wait(this.#refresh(), HANDSHAKE_WAIT_MS);
    this.#phase = listens && !this.#current ? "deaf" : "hearing";
  }

  async subscribe(params: Fields, call: Scope): Promise<Reply> {
    const uri = this.#uriOf(params);
    if (this.#wanted.get(uri)) return EMPTY_REPLY;
    checkSubscription(this.#wanted, uri);
    this.#wanted.set(detached(uri), false);
    const reply = await call.wait(this.#refresh());
    if (reply?.error) return reply;
    if (!urisOf(reply?.result).has(uri))
      throw this.#requester.fault("invalid_params", "declined the subscription");
    return EMPTY_REPLY;
  }

  /** Takes effect here at once, whatever becomes of the narrower listen. */
  async unsubscribe(params: Fields, call: Scope): Promise<Reply> {
    if (this.#wanted.delete(this.#uriOf(params))) await call.wait(this.#refresh());
    return EMPTY_REPLY;
  }

  notified(listen: Listen, sent: Notification): void {
    if (this.#phase === "handshake" || this.#overlap?.isCopy(listen, sent)) return;
    // An update may name a part of what was subscribed to, so only a URI that was given up is held back.
    const uri = sent.method === RESOURCE_UPDATED ? sent.params.string("uri") : undefined;
    if (uri === undefined || this.#wanted.has(uri) || !listen.uris.includes(uri)) this.#client.notify(sent);
  }

  dropped(listen: Listen): void {
    if (listen !== this.#current) return;
    this.#current = undefined;
    if (this.#phase === "hearing") this.#phase = "deaf";
    if (Date.now() - listen.openedAt > MAX_RETRY_MS) this.#failures = 0;
    this.#retry();
  }

  #uriOf(params: Fields): string {
    if (!this.#offer.subscribe) throw this.#requester.fault("method_not_found", "offers no subscriptions");
    const uri = params.string("uri");
    if (uri !== undefined) return uri;
    throw new BridgeError("invalid_params", '"uri" must be a string');
  }

  #refresh(): Promise<Reply> {
    if (!this.#next) {
      this.#next = this.#busy.then(() => this.#replace());
      // It fails only when the session has closed.
      this.#busy = this.#next.then(() => this.#retire()).catch(() => {});
    }
    return this.#next;
  }

  async #replace(): Promise<Reply> {
    this.#next = undefined;
    this.#scope.throwIfAborted();
    this.#scope.clearTimer();
    const listen = new Listen(this.#offer.changing, [...this.#wanted.keys()], this.#scope);
    if (listen.lists.length + listen.uris.length === 0) {
      this.#current?.close();
      this.#current = undefined;
      this.#phase = "hearing";
      return EMPTY_REPLY;
    }
    this.#overlap = this.#current && new Overlap(this.#current);
    const reply = await listen.open(this.#requester, this);
    if (reply.result) {
      this.#adopt(listen, reply.result);
      // It may have ended in the same breath as its acknowledgement.
      if (!listen.live) this.dropped(listen);
    } else {
      this.#requester.options.log.debug({ code: codeOf(reply) }, "a listen could not be opened");
      if (!this.#current) this.#retry();
    }
    this.#confirm(listen.uris, urisOf(reply.result));
    return reply;
  }

  #adopt(listen: Listen, agreed: Fields): void {
    this.#current = listen;
    this.#scope.clearTimer();
    if (this.#phase !== "deaf" || !listen.live) return;
    this.#phase = "hearing";
    for (const list of listen.lists) {
      if (agreed.has(list.filter)) this.#client.notify(notification(list.method));
    }
    for (const [uri, confirmed] of this.#wanted) {
      if (confirmed) this.#client.notify(notification(RESOURCE_UPDATED, Fields.of({ uri })));
    }
  }

  /** A new URI that was not agreed to is forgotten, since its `resources/subscribe` fails. */
  #confirm(asked: readonly string[], agreed: ReadonlySet<string>): void {
    for (const uri of asked) {
      if (this.#wanted.get(uri) !== false) continue;
      if (agreed.has(uri)) this.#wanted.set(uri, true);
      else this.#wanted.delete(uri);
    }
  }

  async #retire(): Promise<void> {
    const overlap = this.#overlap;
    if (overlap && overlap.old !== this.#current) {
      await overlap.drained(this.#scope);
      overlap.old.close();
    }
    this.#overlap = undefined;
  }

  #retry(): void {
    const ceiling = retryMs(this.#failures++);
    // Sessions that lost their server together do not return together.
    this.#scope.after((ceiling * (1 + Math.random())) / 2, () => void this.#refresh());
  }
}

function urisOf(filter: Fields | undefined): ReadonlySet<string> {
  return new Set(filter?.strings("resourceSubscriptions"));
}
