import type { Fields } from "../protocol/json/fields.ts";
import type { Reply } from "../protocol/message.ts";

const MAX_ENTRIES = 1000;
const MAX_BYTES = 16 * 1024 * 1024;
/** An entry's timer keeps it in memory even after its connection has ended. */
const MAX_TTL_MS = 600_000;

interface Entry {
  readonly reply: Reply;
  readonly bytes: number;
  /** Each of thousands of idle sessions has a cache, so an entry must go without being asked for. */
  readonly expiry: NodeJS.Timeout;
}

/** The key of a request that may be cached: one with no parameter but its cursor or URI. */
export function cacheKey(method: string, params: Fields): string | undefined {
  const subject = params.get(method === "resources/read" ? "uri" : "cursor");
  const others = params.size - (subject ? 1 : 0) - (params.has("_meta") ? 1 : 0);
  return others === 0 ? `${method} ${subject ?? ""} ` : undefined;
}

/** Results by key, until their TTL is over or they are dropped. The oldest make room. */
export class Cache {
  readonly #entries = new Map<string, Entry>();
  #bytes = 0;
  #epoch = 0;

  /** Changes with each drop. A result that was asked for in an earlier epoch may be stale. */
  get epoch(): number {
    return this.#epoch;
  }

  get(key: string): Reply | undefined {
    return this.#entries.get(key)?.reply;
  }

  set(key: string, reply: Reply, ttlMs: number, epoch: number): void {
    if (!reply.result || ttlMs <= 0 || epoch !== this.#epoch) return;
    const bytes = key.length + reply.result.json.length;
    if (bytes > MAX_BYTES) return;
    this.#delete(key);
    const expiry = setTimeout(() => this.#delete(key), Math.min(ttlMs, MAX_TTL_MS)).unref();
    this.#entries.set(key, { reply, bytes, expiry });
    this.#bytes += bytes;
    for (const oldest of this.#entries.keys()) {
      if (this.#entries.size <= MAX_ENTRIES && this.#bytes <= MAX_BYTES) break;
      this.#delete(oldest);
    }
  }

  drop(prefix: string): void {
    this.#epoch++;
    for (const key of this.#entries.keys()) if (key.startsWith(prefix)) this.#delete(key);
  }

  #delete(key: string): void {
    const entry = this.#entries.get(key);
    if (!entry) return;
    clearTimeout(entry.expiry);
    this.#bytes -= entry.bytes;
    this.#entries.delete(key);
  }
}
