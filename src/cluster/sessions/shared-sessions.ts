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

  async take(key: string, onLost: () => void): Promise<string | undefined> {
    const { id, leases, records } = this.#cluster;
    leases.forget(key);
    if (leases.holds(key) || (await leases.claim(key, this.#losing(key, onLost))) !== id) return undefined;
    let text: string | undefined;
    try {
      // The record is read under the lease, since its last holder may change it until then.
      text = unsealText(await records.get(key), this.#cipherKeyOf(key));
      return text;
    } finally {
      if (text === undefined) leases.release(key);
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
