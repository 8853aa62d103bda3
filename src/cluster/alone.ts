import { BridgeError } from "../protocol/errors.ts";
import type { Cluster } from "./cluster.ts";
import { ExpiringMap } from "./expiring-map.ts";
import { KeyvRecords } from "./keyv-records.ts";

/** A cluster of one: every claim succeeds, and there is nobody to relay to. */
export function standAlone(id: string): Cluster {
  const store = new ExpiringMap();
  const held = new Set<string>();
  return {
    id,
    shared: false,
    records: new KeyvRecords({ store, serialize: undefined, deserialize: undefined }),
    leases: {
      holds: (key) => held.has(key),
      async claim(key) {
        held.add(key);
        return id;
      },
      async hold(key) {
        held.add(key);
      },
      owner: async (key) => (held.has(key) ? id : undefined),
      forget() {},
      release: (key) => void held.delete(key),
    },
    relay: {
      serve: () => () => {},
      async send() {
        throw new BridgeError("owner_lost", "There is no other replica without Redis", { retryable: true });
      },
    },
    async vet() {},
    async check() {},
    async close() {
      held.clear();
      store.close();
    },
  };
}
