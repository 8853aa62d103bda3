import type { RedisClientType } from "@keyv/redis";
import { clientFor, connect, type Dialled } from "./client.ts";
import { refusalIn, refusalOf } from "./needs.ts";

const RETRY_MS = 1000;

export interface Subscription {
  readonly channel: string;
  readonly listener: (message: Buffer) => void;
}

interface Watcher {
  /** One of the sockets can be used now. */
  ready(): void;
  failed(error: unknown): void;
  /** The node is of a kind that the bridge cannot use. */
  refused(refusal: string): void;
}

/** The two sockets to one address, for commands and for a subscription. They reconnect until they are closed. */
export class RedisSockets {
  readonly url: string;
  readonly client: RedisClientType;
  readonly #subscriber: RedisClientType;
  #dialled: Dialled[] = [];
  #watcher: Watcher | undefined;
  #vetted = false;
  #subscribed = false;

  constructor(url: string) {
    this.url = url;
    this.client = clientFor(url);
    this.#subscriber = this.client.duplicate({ pingInterval: 1000 });
  }

  get ready(): boolean {
    return this.client.isReady && this.#subscriber.isReady && this.#vetted && this.#subscribed;
  }

  open(subscription: Subscription | undefined, watcher: Watcher): void {
    this.#watcher = watcher;
    this.client.on("ready", () => this.#vet());
    if (subscription) this.#subscriber.on("ready", () => this.#subscribe(subscription));
    this.#dialled = [this.client, this.#subscriber].map((client) =>
      connect(client.on("error", (error) => this.#fail(error))),
    );
  }

  close(): void {
    this.#watcher = undefined;
    for (const socket of this.#dialled) socket.disconnect();
  }

  /** At each connection, since another node may have taken the address. */
  async #vet(): Promise<void> {
    this.#vetted = false;
    const refusal = await refusalOf(this.client);
    this.#vetted = refusal === undefined;
    if (refusal) this.#watcher?.refused(refusal);
    else this.#watcher?.ready();
  }

  async #subscribe(subscription: Subscription): Promise<void> {
    try {
      await this.#subscriber.subscribe(subscription.channel, subscription.listener, true);
      this.#subscribed = true;
      this.#watcher?.ready();
    } catch (error) {
      this.#fail(error);
      // A right that is missing may yet be granted.
      setTimeout(() => this.#subscriber.isReady && this.#subscribe(subscription), RETRY_MS).unref();
    }
  }

  #fail(error: unknown): void {
    const refusal = refusalIn(error);
    if (refusal) this.#watcher?.refused(refusal);
    else this.#watcher?.failed(error);
  }
}
