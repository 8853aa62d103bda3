/**
 * Which replicas live, and when Redis's word on that can be trusted.
 *
 * - Each heartbeat renews the replica's `alive` key. A lease counts only while its owner has one.
 * - Each also renews `pulse`, which all share. If that lapses, nobody got through: Redis was away or is new.
 * - The heartbeat that finds it so starts a `grace`, which lasts while any replica is writing its leases and
 *   records again. Without a pulse, or during a grace, the absence of a key proves nothing.
 */
import { setTimeout as sleep } from "node:timers/promises";
import type { RedisClientType } from "@keyv/redis";
import { type Connection, unavailable } from "./connection.ts";
import { aliveKey, GRACE, PULSE } from "./keys.ts";

const ALIVE_MS = 3000;
const PULSE_MS = 1500;
/** After a lapse. A replica that has only just started knows of no outage, and is most likely the first. */
const GRACE_MS = { outage: 2000, start: 500, restoring: 1000 };
const PATIENCE_MS = ALIVE_MS + 1000;
const POLL_MS = 50;

/** Lua: whether the absence of a key can be trusted. */
export const SETTLED = `(redis.call('EXISTS', '${PULSE}') == 1 and redis.call('EXISTS', '${GRACE}') == 0)`;

/** Lua: whether the replica that an expression names is alive. */
export const isAlive = (replica: string) => `(redis.call('EXISTS', '${aliveKey("")}' .. ${replica}) == 1)`;

const HEARTBEAT = `
  local steady = redis.call('SET', '${PULSE}', 1, 'PX', ${PULSE_MS}, 'GET')
  local grace = tonumber(steady and ARGV[1] or ARGV[2])
  if grace > 0 and grace > redis.call('PTTL', '${GRACE}') then redis.call('SET', '${GRACE}', 1, 'PX', grace) end
  return redis.call('SET', KEYS[1], 1, 'PX', ${ALIVE_MS}, 'GET')`;

export class Presence {
  readonly #key: string;
  readonly #connection: Connection;
  #announced = false;
  #restoration: "none" | "running" | "outdated" = "none";

  constructor(id: string, connection: Connection) {
    this.#key = aliveKey(id);
    this.#connection = connection;
  }

  /** `restore` writes again all that Redis should hold of this replica's. */
  start(restore: () => Promise<void>): void {
    this.#connection.on("back", () => this.#restore(restore));
    this.#connection.open(async (client) => {
      const forgotten = await this.#beat(client);
      if (forgotten && !this.#connection.error) void this.#restore(restore);
    });
  }

  /** Frees all of this replica's leases at one stroke, and disconnects. */
  leave(): Promise<void> {
    return this.#connection.close((client) => client.del(this.#key));
  }

  /** Repeats an attempt for as long as it says, with `null`, that Redis cannot tell yet. */
  async patiently<T>(attempt: (client: RedisClientType) => Promise<T | null>): Promise<T> {
    const deadline = performance.now() + PATIENCE_MS;
    for (;;) {
      const last = performance.now() > deadline;
      const result = await this.#connection.run(attempt);
      if (result !== null) return result;
      if (last) throw unavailable("the replicas are still reconnecting");
      await sleep(POLL_MS);
    }
  }

  /** Reports a thing as missing only once its owner has had the time to write it again. */
  async find<T>(look: () => Promise<T | undefined>): Promise<T | undefined> {
    return (
      (await this.#connection.run(look)) ??
      this.patiently(async (client) => {
        const [settled, found] = await Promise.all([client.eval(`return ${SETTLED}`), look()]);
        return found ?? (settled ? undefined : null);
      })
    );
  }

  /** Whether Redis had forgotten this replica. */
  async #beat(client: RedisClientType): Promise<boolean> {
    const away = this.#connection.error !== undefined;
    const announced = this.#announced;
    const graces = [
      away || this.#restoration !== "none" ? GRACE_MS.restoring : 0,
      away || announced ? GRACE_MS.outage : GRACE_MS.start,
    ];
    // Ahead of the queue: a burst of other work must not cost this replica its leases.
    const known = await client.asap().eval(HEARTBEAT, { keys: [this.#key], arguments: graces.map(String) });
    this.#announced = true;
    return announced && known === null;
  }

  async #restore(restore: () => Promise<void>): Promise<void> {
    if (this.#restoration !== "none") {
      this.#restoration = "outdated";
      return;
    }
    do {
      this.#restoration = "running";
      // It fails only if Redis is away again, and then its return starts another.
      await restore().catch(() => {});
    } while (this.#restoration !== "running");
    this.#restoration = "none";
  }
}
