import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { RedisClientType } from "@keyv/redis";
import { ConfigError } from "../../config/error.ts";
import { type Monitored, parseSentinelUrl } from "../../config/redis.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { Logger } from "../../telemetry/log.ts";
import { describeFailure, isDemoted } from "./client.ts";
import { isDenial, missingRights } from "./needs.ts";
import { followPrimary, type Primary } from "./sentinels.ts";
import { RedisSockets, type Subscription } from "./sockets.ts";

const TICK_MS = 250;
/** The deadline counts ticks, so that a stall of this process is not blamed on Redis. */
const SILENT_TICKS = 6;
const MAX_DEFERRED = 100_000;

type Operation<T> = (client: RedisClientType) => Promise<T>;

type State =
  | { readonly kind: "starting"; readonly waiting: (() => void)[] }
  | { readonly kind: "up" }
  | { readonly kind: "away" | "refused" | "closed"; readonly error: BridgeError };

interface Events {
  /** Redis answers again, and may have missed or lost anything. */
  back: [];
  /** A socket broke, and with it whatever was on its way. */
  cut: [];
  /** `client` is a new one. */
  moved: [];
}

/**
 * The way to Redis's primary, and the one deadline on it. Once an operation has failed or Redis has been
 * silent too long, it is away: every operation fails at once, until a heartbeat is answered.
 */
export class Connection extends EventEmitter<Events> {
  readonly #monitored: Monitored | undefined;
  readonly #log: Logger;
  readonly #pending = new Set<(error: BridgeError) => void>();
  readonly #deferred: Operation<unknown>[] = [];
  #sockets: RedisSockets;
  #state: State = { kind: "starting", waiting: [] };
  #heartbeat: Operation<void> | undefined;
  #subscription: Subscription | undefined;
  #ticker: NodeJS.Timeout | undefined;
  #stopFollowing: (() => void) | undefined;
  /** That of the Sentinels' word on which the sockets were opened. */
  #epoch = -1;
  #silentTicks = 0;
  #beating = false;

  constructor(url: string, log: Logger) {
    super();
    this.#log = log;
    this.#monitored = parseSentinelUrl(url);
    // Until a Sentinel has named the primary, these sockets only stand in, and are not opened.
    this.#sockets = new RedisSockets(this.#monitored?.sentinels[0] ?? url);
  }

  /** It is another after each "moved". */
  get client(): RedisClientType {
    return this.#sockets.client;
  }

  /** Why operations fail at the moment, if they do. */
  get error(): BridgeError | undefined {
    return "error" in this.#state ? this.#state.error : undefined;
  }

  /** Comes before `open`. A replica that cannot hear its channel sends no heartbeat. */
  subscribe(channel: string, listener: (message: Buffer) => void): void {
    this.#subscription = { channel, listener };
  }

  open(heartbeat: Operation<void>): void {
    this.#heartbeat = heartbeat;
    this.#ticker = setInterval(() => {
      if (++this.#silentTicks === SILENT_TICKS) this.#fail(`no answer in ${SILENT_TICKS * TICK_MS} ms`);
      this.#beat();
    }, TICK_MS);
    if (!this.#monitored) {
      this.#dial();
      return;
    }
    this.#stopFollowing = followPrimary(this.#monitored, {
      found: (primary) => this.#follow(primary),
      // A primary that answers needs no Sentinel.
      lost: (cause) => this.#state.kind !== "up" && !this.#sockets.ready && this.#fail(cause),
    });
  }

  /** Waits for the first attempt to connect, and rejects if that found a Redis which cannot be used. */
  async vet(): Promise<void> {
    await this.run(async () => {}).catch(() => {});
    if (this.#state.kind === "refused") throw new ConfigError(this.#state.error.message);
  }

  /** Rejects with `store_unavailable`, unless Redis answers and grants every right that the bridge needs. */
  async check(): Promise<void> {
    await this.run(async () => {}).catch((error) => {
      if (!isDenial(error)) throw error;
    });
    const missing = await missingRights(this.#sockets.url).catch(describeFailure);
    if (missing) throw unavailable(missing);
    await this.run((client) => client.ping());
  }

  /** Operations reach Redis in the order of their calls. Rejects with `store_unavailable`. */
  run<T>(operation: Operation<T>): Promise<T> {
    const state = this.#state;
    if ("error" in state) return Promise.reject(state.error);
    return new Promise((resolve, reject) => {
      if (state.kind === "starting") {
        state.waiting.push(() => resolve(this.run(operation)));
        return;
      }
      this.#pending.add(reject);
      operation(this.client).then(
        (result) => {
          this.#pending.delete(reject);
          this.#silentTicks = 0;
          resolve(result);
        },
        (error) => this.#pending.has(reject) && this.#fail(error),
      );
    });
  }

  /** Removes something of this replica's now, or else first thing when Redis is back. Never rejects. */
  async cleanUp(removal: Operation<unknown>): Promise<void> {
    try {
      await this.run(removal);
    } catch {
      // What does not fit is left to its TTL.
      if (this.#deferred.length < MAX_DEFERRED) this.#deferred.push(removal);
    }
  }

  /** Disconnects after one last operation, which no heartbeat follows. */
  async close(last: Operation<unknown>): Promise<void> {
    this.#heartbeat = undefined;
    if (this.#state.kind === "up") await this.cleanUp(last);
    clearInterval(this.#ticker);
    this.#stopFollowing?.();
    this.#enter({ kind: "closed", error: unavailable("this replica is stopping") });
    // Keyv would connect again for an operation that it has begun but not yet sent.
    await new Promise(setImmediate);
    this.#sockets.close();
  }

  #dial(): void {
    this.#sockets.open(this.#subscription, {
      ready: () => this.#beat(),
      refused: (refusal) => this.#refuse(refusal),
      failed: (error) => {
        this.#fail(error);
        this.emit("cut");
      },
    });
  }

  #moveTo(url: string): void {
    if (this.#state.kind === "closed") return;
    this.#sockets.close();
    this.#sockets = new RedisSockets(url);
    this.#dial();
    this.emit("moved");
    this.emit("cut");
  }

  #follow({ url, epoch }: Primary): void {
    const isUp = this.#state.kind === "up";
    // A Sentinel that has missed a failover must not lead away from a primary that works.
    if (isUp && epoch <= this.#epoch) return;
    this.#epoch = epoch;
    if (url === this.#sockets.url) return;
    this.#log.info({ primary: new URL(url).host }, "following the primary that Sentinel names");
    // The new primary may lack the last writes, and a return has them written again.
    if (isUp) this.#fail("Sentinel has chosen another primary");
    this.#moveTo(url);
  }

  async #beat(): Promise<void> {
    const sockets = this.#sockets;
    if (this.#beating || !sockets.ready || !this.#heartbeat) return;
    this.#beating = true;
    try {
      await this.#heartbeat(sockets.client);
      this.#silentTicks = 0;
      if (sockets.ready) this.#recover();
    } catch (error) {
      this.#fail(error);
      if (isDemoted(error) && sockets === this.#sockets) {
        this.#moveTo(sockets.url);
        // The name may lead to the old node for a while yet.
        await sleep(TICK_MS);
      }
    }
    this.#beating = false;
  }

  #recover(): void {
    const { kind } = this.#state;
    if (kind === "up" || kind === "closed") return;
    this.#enter({ kind: "up" });
    if (kind === "starting") return;
    this.#log.info("Redis is back");
    for (const removal of this.#deferred.splice(0)) void this.cleanUp(removal);
    this.emit("back");
  }

  #fail(cause: unknown): void {
    if (this.#state.kind === "closed" || this.#state.kind === "refused") return;
    const error = unavailable(describeFailure(cause));
    if (!this.error) this.#log.warn(error.message);
    this.#enter({ kind: "away", error });
  }

  /** Like a failure, but its cause stays until a heartbeat is answered, since only a person can mend it. */
  #refuse(refusal: string): void {
    const { kind } = this.#state;
    if (kind === "closed" || kind === "refused") return;
    const error = unavailable(refusal);
    // At the start, `vet` reports it.
    if (kind !== "starting") this.#log.error(error.message);
    this.#enter({ kind: "refused", error });
  }

  #enter(next: State): void {
    const previous = this.#state;
    this.#state = next;
    if (previous.kind === "starting") for (const resume of previous.waiting) resume();
    if (!("error" in next)) return;
    for (const reject of this.#pending) reject(next.error);
    this.#pending.clear();
  }
}

export function unavailable(cause: string): BridgeError {
  return new BridgeError("store_unavailable", `Redis is unavailable: ${cause}`, { retryable: true });
}
