import type { Call } from "../../protocol/call.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { type Notification, notification } from "../../protocol/message.ts";
import {
  CHANGING_LISTS,
  filterOf,
  offeredLists,
  offersSubscriptions,
  RESOURCE_UPDATED,
} from "../../protocol/subscriptions.ts";
import { deadline } from "../../upstream/context.ts";
import type { LegacyConnection } from "./connection.ts";

const SUBSCRIBE_MS = 10_000;
const MAX_WHOLE_LENGTH = 2048;

export interface Listener {
  readonly notify: Call["notify"];
  /** The notification methods and the URIs that it is registered for. */
  readonly methods: readonly string[];
  readonly uris: readonly string[];
  /** The part of its filter that is in place, once the server has answered its subscriptions. */
  readonly agreed: Promise<Fields>;
}

interface Subscription {
  readonly listeners: Set<Listener>;
  placed: Promise<boolean>;
}

/** The listens on one legacy session. They share one `resources/subscribe` for each URI. */
export class Listeners {
  readonly #all = new Set<Listener>();
  readonly #subscriptions = new Map<string, Subscription>();

  get size(): number {
    return this.#all.size;
  }

  add(connection: LegacyConnection, filter: Fields, notify: Call["notify"]): Listener {
    const { initializeResult } = connection;
    const lists = offeredLists(initializeResult).filter((list) => filter.get(list.filter) === "true");
    const uris = offersSubscriptions(initializeResult) ? filter.strings("resourceSubscriptions") : [];
    const subscriptions = uris.map((uri) => this.#subscription(connection, uri));
    const agreed = Promise.all(subscriptions.map(({ placed }) => placed)).then((placed) =>
      filterOf(
        lists,
        uris.filter((_uri, at) => placed[at]),
      ),
    );
    const listener = { notify, methods: lists.map((list) => list.method), uris, agreed };
    this.#all.add(listener);
    for (const { listeners } of subscriptions) listeners.add(listener);
    return listener;
  }

  remove(listener: Listener, connection: LegacyConnection | undefined): void {
    this.#all.delete(listener);
    for (const uri of listener.uris) {
      const subscription = this.#subscriptions.get(uri);
      subscription?.listeners.delete(listener);
      if (subscription?.listeners.size !== 0) continue;
      this.#subscriptions.delete(uri);
      if (connection) void request(connection, "resources/unsubscribe", uri);
    }
  }

  broadcast(message: Notification): void {
    if (message.method !== RESOURCE_UPDATED) {
      for (const listener of this.#all)
        if (listener.methods.includes(message.method)) listener.notify(message);
      return;
    }
    const subscribed = wholesOf(message.params.string("uri") ?? "").flatMap(
      (uri) => this.#subscriptions.get(uri) ?? [],
    );
    const told =
      subscribed.length === 1
        ? subscribed[0]?.listeners
        : new Set(subscribed.flatMap(({ listeners }) => [...listeners]));
    for (const listener of told ?? []) listener.notify(message);
  }

  /** Subscribes again on a new connection. Whatever changed in between was not announced, so this does. */
  async restore(connection: LegacyConnection): Promise<void> {
    for (const [uri, subscription] of this.#subscriptions) {
      subscription.placed = request(connection, "resources/subscribe", uri);
    }
    await Promise.all([...this.#subscriptions.values()].map(({ placed }) => placed));
    for (const { method } of CHANGING_LISTS) this.broadcast(notification(method));
  }

  #subscription(connection: LegacyConnection, uri: string): Subscription {
    const subscription = this.#subscriptions.get(uri) ?? {
      listeners: new Set(),
      placed: request(connection, "resources/subscribe", uri),
    };
    this.#subscriptions.set(uri, subscription);
    return subscription;
  }
}

async function request({ context, peer }: LegacyConnection, method: string, uri: string): Promise<boolean> {
  const reply = await peer.request(method, Fields.of({ uri }), { deadline: deadline(context, SUBSCRIBE_MS) });
  return reply.result !== undefined;
}

/**
 * An update may name a part of the resource that was subscribed to. These are the URI and all that it
 * is a part of.
 */
function wholesOf(uri: string): string[] {
  const cuts = [...uri.slice(0, MAX_WHOLE_LENGTH).matchAll(/[/?#]/g)].flatMap(({ index }) => [
    index,
    index + 1,
  ]);
  return [...new Set([...cuts, uri.length])].map((end) => uri.slice(0, end));
}
