import type { Cluster } from "../cluster.ts";
import { keyFrom, sealText, unsealText } from "../seal.ts";
import type { SessionStore } from "./store.ts";

/** Sessions among replicas. Each is a lease and a record under the same key. */
export class SharedSessions implements SessionStore {
  readonly #cluster: Cluster;
  readonly #cipherKeyOf: (key: string) => Buffer;

  constructor(cluster: Cluster, cipherKeyOf = keyFrom) {
    this.#cluster = cluster;
    this.#cipherKeyOf = cipherKeyOf;
  }

  hold(key: string, onLost: () => void): Promise<void> {
    return this.#cluster.leases.hold(key, this.#losing(key, onLost));
  }

  async replicaOf(key: string): Promise<string | undefined> {
    const owner = await this.#cluster.leases.owner(key);
    return owner === this.#cluster.id ? undefined : owner;
  }

  holds(key: string): boolean {
    return this.#cluster.leases.holds(key);
  }

  /** Takes the lease, unless it is held here or on another live replica. Rejects with `store_unavailable`. */
  async claim(key: string, onLost: () => void): Promise<boolean> {
    const { id, leases } = this.#cluster;
    leases.forget(key);
    return !leases.holds(key) && (await leases.claim(key, this.#losing(key, onLost))) === id;
  }

  /** Read under the lease, since the last holder may change the record until then. */
  async read(key: string): Promise<string | undefined> {
    return unsealText(await this.#cluster.records.get(key), this.#cipherKeyOf(key));
  }

  async take(key: string, onLost: () => void): Promise<string | undefined> {
    if (!(await this.claim(key, onLost))) return undefined;
    let text: string | undefined;
    try {
      text = await this.read(key);
      return text;
    } finally {
      if (text === undefined) this.release(key);
    }
  }

  save(key: string, text: string, ttlMs: number): Promise<void> {
    return this.#cluster.records.keep(key, sealText(text, this.#cipherKeyOf(key)), ttlMs);
  }

  release(key: string): void {
    this.#cluster.records.disown(key);
    this.#cluster.leases.release(key);
  }

  remove(key: string): void {
    void this.#cluster.records.delete(key);
    this.#cluster.leases.release(key);
  }

  async close(): Promise<void> {}

  #losing(key: string, onLost: () => void): () => void {
    return () => {
      this.#cluster.records.disown(key);
      onLost();
    };
  }
}
