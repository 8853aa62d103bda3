import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { RedisClientType } from "@keyv/redis";
import { BridgeError } from "../../protocol/errors.ts";
import type { Logger } from "../../telemetry/log.ts";
import { clientFor, connect, type Dialled, describe, isDemoted } from "./client.ts";

const TICK_MS = 250;
/** The deadline counts ticks, so that a stall of this process is not blamed on Redis. */
const SILENT_TICKS = 6;
const MAX_DEFERRED = 100_000;

type Operation<T> = (client: RedisClientType) => Promise<T>;

type State =
  | { readonly kind: "starting"; readonly waiting: (() => void)[] }
  | { readonly kind: "up" }
  | { readonly kind: "away" | "closed"; readonly error: BridgeError };

interface Events {
  /** Redis answers again, and may have missed or lost anything. */
  back: [];
  /** A socket broke, and with it whatever was on its way. */
  cut: [];
}

/**
 * The two sockets to Redis, and the one deadline on them. Once an operation has failed or Redis has been
 * silent too long, it is away: every operation fails at once, until a heartbeat is answered.
 */
export class Connection extends EventEmitter<Events> {
  readonly client: RedisClientType;
  readonly #subscriber: RedisClientType;
  readonly #log: Logger;
  readonly #pending = new Set<(error: BridgeError) => void>();
  readonly #deferred: Operation<unknown>[] = [];
  #state: State = { kind: "starting", waiting: [] };
  #heartbeat: Operation<void> | undefined;
  #ticker: NodeJS.Timeout | undefined;
  #sockets: Dialled[] = [];
  #silentTicks = 0;
  #beating = false;
  #subscribed = false;

  constructor(url: string, log: Logger) {
    super();
    this.#log = log;
    this.client = clientFor(url);
    this.#subscriber = this.client.duplicate({ pingInterval: 1000 });
    for (const client of [this.client, this.#subscriber]) {
      client.on("error", (error) => {
        this.#fail(error);
        this.emit("cut");
      });
    }
    this.client.on("ready", () => this.#beat());
  }

  /** Why operations fail at the moment, if they do. */
  get error(): BridgeError | undefined {
    return "error" in this.#state ? this.#state.error : undefined;
  }

  /** A replica that cannot hear its channel sends no heartbeat. The client subscribes again by itself. */
  subscribe(channel: string, listener: (message: Buffer) => void): void {
    this.#subscriber.on("ready", () => {
      this.#subscriber.subscribe(channel, listener, true).then(
        () => {
          this.#subscribed = true;
          this.#beat();
        },
        (error) => this.#fail(error),
      );
    });
  }

  open(heartbeat: Operation<void>): void {
    this.#heartbeat = heartbeat;
    this.#ticker = setInterval(() => {
      if (++this.#silentTicks === SILENT_TICKS) this.#fail(`no answer in ${SILENT_TICKS * TICK_MS} ms`);
      this.#beat();
    }, TICK_MS);
    this.#sockets = [this.client, this.#subscriber].map(connect);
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
    this.#enter({ kind: "closed", error: unavailable("this replica is stopping") });
    // Keyv would connect again for an operation that it has begun but not yet sent.
    await new Promise(setImmediate);
    for (const socket of this.#sockets) socket.disconnect();
  }

  get #ready(): boolean {
    return this.client.isReady && this.#subscriber.isReady && this.#subscribed;
  }

  async #beat(): Promise<void> {
    if (this.#beating || !this.#ready || !this.#heartbeat) return;
    this.#beating = true;
    try {
      await this.#heartbeat(this.client);
      this.#silentTicks = 0;
      if (this.#ready) this.#recover();
    } catch (error) {
      this.#fail(error);
      if (isDemoted(error)) await this.#redial();
    }
    this.#beating = false;
  }

  async #redial(): Promise<void> {
    this.#subscribed = false;
    for (const socket of this.#sockets) socket.redial();
    this.emit("cut");
    // The name may lead to the old node for a while yet.
    await sleep(TICK_MS);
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
    if (this.#state.kind === "closed") return;
    const error = unavailable(describe(cause));
    if (!this.error) this.#log.warn(error.message);
    this.#enter({ kind: "away", error });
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
