import type { Logger } from "../../telemetry/log.ts";
import type { Leases } from "../cluster.ts";
import { batches } from "./batches.ts";
import type { Connection } from "./connection.ts";
import { leaseKey } from "./keys.ts";
import { isAlive, type Presence, SETTLED } from "./presence.ts";

/** Long, since a lease ends with its owner's heartbeat anyway. The TTL only clears up after the dead. */
const LEASE_MS = 300_000;
const RENEW_MS = LEASE_MS / 3;
const REMEMBER_MS = 1000;

/** In each script ARGV[1] is this replica. */
const RIVAL = `
  local function rival(key)
    local owner = redis.call('GET', key)
    return owner and owner ~= ARGV[1] and ${isAlive("owner")} and owner
  end`;

/** The owner, "" for none, or nil if Redis cannot tell yet. */
const OWNER = `${RIVAL}
  return rival(KEYS[1]) or (${SETTLED} and '')`;

const CLAIM = `${RIVAL}
  return rival(KEYS[1]) or (${SETTLED} and redis.call('SET', KEYS[1], ARGV[1], 'PX', ${LEASE_MS}) and ARGV[1])`;

/** The indexes of the leases that others have taken. */
const RENEW = `${RIVAL}
  local lost = {}
  for index, key in ipairs(KEYS) do
    if rival(key) then lost[#lost + 1] = index - 1 else redis.call('SET', key, ARGV[1], 'PX', ${LEASE_MS}) end
  end
  return lost`;

const RELEASE = `if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end`;

interface Lease {
  onLost?: () => void;
}

/** A lease is a key that names its owner. One heartbeat vouches for all the leases of a replica. */
export class RedisLeases implements Leases {
  readonly #id: string;
  readonly #connection: Connection;
  readonly #presence: Presence;
  readonly #log: Logger;
  readonly #held = new Map<string, Lease>();
  readonly #claims = new Map<string, Promise<string>>();
  readonly #foreign = new Map<string, string>();
  readonly #timers = [
    setInterval(() => this.#foreign.clear(), REMEMBER_MS),
    // If it fails, Redis is away, and its return renews them.
    setInterval(() => this.renew().catch(() => {}), RENEW_MS),
  ];

  constructor(id: string, connection: Connection, presence: Presence, log: Logger) {
    this.#id = id;
    this.#connection = connection;
    this.#presence = presence;
    this.#log = log;
  }

  holds(key: string): boolean {
    return this.#held.has(key);
  }

  async claim(key: string, onLost?: () => void): Promise<string> {
    const owner = this.#known(key) ?? (await (this.#claims.get(key) ?? this.#contend(key)));
    const lease = this.#held.get(key);
    if (lease && onLost) lease.onLost = onLost;
    return owner;
  }

  async hold(key: string, onLost?: () => void): Promise<void> {
    if (this.#held.has(key)) return;
    this.#held.set(key, { onLost });
    await this.#connection
      .run((client) =>
        client.set(leaseKey(key), this.#id, { condition: "NX", expiration: { type: "PX", value: LEASE_MS } }),
      )
      .catch(() => {});
  }

  async owner(key: string): Promise<string | undefined> {
    return this.#known(key) ?? ((await this.#ask(OWNER, key)) || this.#known(key));
  }

  forget(key: string): void {
    this.#foreign.delete(key);
  }

  release(key: string): void {
    if (this.#held.delete(key)) this.#erase(key);
  }

  /** Writes every lease again, and gives up those that another replica has taken meanwhile. */
  async renew(): Promise<void> {
    for (const batch of batches(this.#held.keys())) {
      const keys = batch.filter((key) => this.#held.has(key));
      const leases = keys.map((key) => this.#held.get(key));
      const reply = await this.#connection.run((client) => client.eval(RENEW, this.#about(keys)));
      const lost = new Set(reply as number[]);
      keys.forEach((key, index) => {
        if (lost.has(index) && this.#held.get(key) === leases[index]) this.#lose(key);
      });
    }
  }

  close(): void {
    for (const timer of this.#timers) clearInterval(timer);
    this.#held.clear();
  }

  #known(key: string): string | undefined {
    return this.#held.has(key) ? this.#id : this.#foreign.get(key);
  }

  #contend(key: string): Promise<string> {
    const claim = this.#ask(CLAIM, key).then(
      (owner) => {
        this.#claims.delete(key);
        if (owner === this.#id) this.#held.set(key, {});
        return owner;
      },
      (error) => {
        this.#claims.delete(key);
        // A frozen Redis may yet carry the claim out.
        if (!this.#held.has(key)) this.#erase(key);
        throw error;
      },
    );
    this.#claims.set(key, claim);
    return claim;
  }

  async #ask(script: string, key: string): Promise<string> {
    const owner = String(await this.#presence.patiently((client) => client.eval(script, this.#about([key]))));
    if (owner && owner !== this.#id) this.#foreign.set(key, owner);
    return owner;
  }

  #erase(key: string): void {
    void this.#connection.cleanUp((client) => client.eval(RELEASE, this.#about([key])));
  }

  #lose(key: string): void {
    const onLost = this.#held.get(key)?.onLost;
    this.#held.delete(key);
    this.#log.warn("Another replica took over a lease while this one was out of touch");
    try {
      onLost?.();
    } catch (error) {
      this.#log.error({ err: error }, "Giving up a lease failed");
    }
  }

  #about(keys: readonly string[]): { keys: string[]; arguments: string[] } {
    return { keys: keys.map(leaseKey), arguments: [this.#id] };
  }
}
