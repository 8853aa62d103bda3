import type { Cluster } from "../../../cluster/cluster.ts";
import { keyFromPassphrase, sealText } from "../../../cluster/seal.ts";
import { decrypt } from "./sealed-text.ts";
import type { CredentialStore } from "./store.ts";

/** Each refresh starts the year again. */
const TTL_MS = 365 * 24 * 3_600_000;

/** A lease belongs to a replica, so it does not keep two holders within one apart. */
const locked = new Set<string>();

/** Keeps credentials in the replicas' store, encrypted. */
export function clusterStore(id: string, cluster: Cluster, credentialsKey: string): CredentialStore {
  const name = `credentials:${id}`;
  let derived: Promise<Buffer> | undefined;
  const key = () => (derived ??= keyFromPassphrase(credentialsKey, name));
  return {
    place: "Redis",
    async read() {
      const record = await cluster.records.get(name);
      return record === undefined ? undefined : decrypt(record, await key());
    },
    async write(text, ttlMs = TTL_MS) {
      await cluster.records.put(name, sealText(text, await key()), ttlMs);
    },
    async tryLock() {
      const holder = `${cluster.id}:${name}`;
      if (locked.has(holder)) return undefined;
      locked.add(holder);
      const owner = await cluster.leases.claim(name).catch((error: unknown) => {
        locked.delete(holder);
        throw error;
      });
      if (owner === cluster.id) {
        return async () => {
          cluster.leases.release(name);
          locked.delete(holder);
        };
      }
      cluster.leases.forget(name);
      locked.delete(holder);
      return undefined;
    },
  };
}
