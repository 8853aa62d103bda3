import KeyvRedis from "@keyv/redis";
import type { Records } from "../cluster.ts";
import { ExpiringMap } from "../expiring-map.ts";
import { KeyvRecords } from "../keyv-records.ts";
import { batches } from "./batches.ts";
import type { Connection } from "./connection.ts";
import { recordKey } from "./keys.ts";
import type { Presence } from "./presence.ts";

/**
 * A full Redis takes no heartbeat or lease either, so what is only offered leaves a quarter free for those.
 * A user that may not run INFO sees no limit.
 */
const OFFER = `
  local memory = tostring(redis.pcall('INFO', 'memory'))
  local used, limit = tonumber(memory:match('used_memory:(%d+)')), tonumber(memory:match('maxmemory:(%d+)') or 0)
  if limit > 0 and used + #ARGV[1] > limit * 0.75 then return 0 end
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
  return 1`;

/** Records in Redis, and a copy of those that this replica answers for. */
export class RedisRecords implements Records {
  readonly #connection: Connection;
  readonly #presence: Presence;
  readonly #stored: KeyvRecords;
  readonly #kept = new ExpiringMap();

  constructor(connection: Connection, presence: Presence) {
    this.#connection = connection;
    this.#presence = presence;
    const store = new KeyvRedis(connection.client, { throwOnErrors: true });
    connection.on("moved", () => {
      store.client = connection.client;
    });
    this.#stored = new KeyvRecords({
      store,
      // The bare value, so that only Redis's clock decides when it expires.
      serialize: ({ value }) => String(value),
      deserialize: <Value>(value: string) => ({ value: value as Value }),
    });
  }

  keep(key: string, value: string, ttlMs: number): Promise<void> {
    this.#kept.set(key, { value, expires: Date.now() + ttlMs });
    return this.#write(key, value, ttlMs).catch(() => {});
  }

  disown(key: string): void {
    this.#kept.delete(key);
  }

  put(key: string, value: string, ttlMs: number): Promise<void> {
    this.#kept.delete(key);
    return this.#write(key, value, ttlMs);
  }

  async offer(key: string, value: string, ttlMs: number): Promise<boolean> {
    const parts = { keys: [recordKey(key)], arguments: [value, String(Math.max(1, Math.ceil(ttlMs)))] };
    return (await this.#connection.run((client) => client.eval(OFFER, parts))) === 1;
  }

  async get(key: string): Promise<string | undefined> {
    const kept = this.#kept.get(key);
    if (kept && kept.expires >= Date.now()) return kept.value;
    return this.#presence.find(() => this.#stored.get(recordKey(key)));
  }

  delete(key: string): Promise<void> {
    const removal = () => this.#stored.delete(recordKey(key));
    // A record that others may write is never deleted late: by then it may be a new one.
    if (this.#kept.delete(key)) return this.#connection.cleanUp(removal);
    return this.#connection.run(removal).catch(() => {});
  }

  /** Writes every kept record again, for the time that it has left. */
  async restore(): Promise<void> {
    for (const keys of batches(this.#kept.keys())) {
      const now = Date.now();
      await Promise.all(
        keys.map((key) => {
          const kept = this.#kept.get(key);
          return kept && this.#write(key, kept.value, kept.expires - now);
        }),
      );
    }
  }

  close(): void {
    this.#kept.close();
  }

  #write(key: string, value: string, ttlMs: number): Promise<void> {
    return this.#connection.run(() => this.#stored.put(recordKey(key), value, ttlMs));
  }
}
