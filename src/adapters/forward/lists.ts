import { detached, type Json, jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import type { Reply } from "../../protocol/message.ts";
import { factsOf, LISTS } from "../../protocol/methods.ts";
import { announcedLists } from "../../protocol/subscriptions.ts";
import { modernPage, modernReply } from "../../protocol/translate/to-modern.ts";
import { WeakCache } from "../../runtime/weak-cache.ts";
import { Cache, cacheKey } from "../../upstream/cache.ts";

/** For a list whose changes the server announces, and for one that may change unannounced. */
const ANNOUNCED_TTL_MS = 30_000;
const UNANNOUNCED_TTL_MS = 2000;
const MAX_RANKS = 100_000;

/** Most of a server's sessions list the very same, and one copy of such a page does for all of them. */
export class SharedPages {
  readonly #latest = new WeakCache<Fields>();

  /** An equal page that some session has already, or else this one. */
  copyOf(key: string, page: Fields): Fields {
    const latest = this.#latest.get(key);
    return latest?.json === page.json ? latest : this.#latest.set(key, page);
  }
}

/** The lists of one legacy connection: cached, and in a stable order. */
export class Lists {
  readonly #initializeResult: Fields;
  readonly #shared: SharedPages;
  readonly #cache = new Cache();
  /** The order in which items were first seen, which some servers do not keep. */
  readonly #ranks = new Map<string, number>();
  readonly #unannounced: string[];
  /** Whether the cache holds a list that may change unannounced. */
  holdsUnannounced = false;

  constructor(initializeResult: Fields, shared: SharedPages) {
    this.#shared = shared;
    this.#initializeResult = initializeResult;
    const announced = new Set<string>(announcedLists(initializeResult).map((list) => list.capability));
    // The official SDK claims to announce resources, and then lists them from a callback that does not.
    this.#unannounced = LISTS.filter(
      ({ method, capability }) => !announced.has(capability) || method === "resources/list",
    ).map(({ method }) => method);
  }

  cached(method: string, params: Fields): Reply | undefined {
    const key = cacheKey(method, params);
    return key === undefined ? undefined : this.#cache.get(key);
  }

  /** A page as a modern reply, which is kept for the next client. */
  async fetch(method: string, params: Fields, request: () => Promise<Reply>): Promise<Reply> {
    const unannounced = this.#unannounced.includes(method);
    const ttlMs = unannounced ? UNANNOUNCED_TTL_MS : ANNOUNCED_TTL_MS;
    const { epoch } = this.#cache;
    this.holdsUnannounced ||= unannounced;
    const page = await request();
    const ordered = page.result ? { result: this.#order(method, modernPage(page.result)) } : page;
    const reply = modernReply(ordered, this.#initializeResult.get("serverInfo"), ttlMs);
    const key = cacheKey(method, params);
    if (key === undefined || !reply.result) return reply;
    const kept = { result: this.#shared.copyOf(key, reply.result) };
    this.#cache.set(key, kept, ttlMs, epoch);
    return kept;
  }

  changed(capability: string): void {
    this.#cache.drop(capability);
  }

  dropUnannounced(): void {
    this.holdsUnannounced = false;
    for (const method of this.#unannounced) this.#cache.drop(method);
  }

  #order(method: string, result: Fields): Fields {
    const { list } = factsOf(method);
    const items = list && elementsOf(result.get(list.items));
    if (!list || !items) return result;
    if (this.#ranks.size > MAX_RANKS) this.#ranks.clear();
    const ranked = items.map((item): [Json, number] => {
      const key = detached(`${list.items} ${Fields.parse(item)?.get(list.key)}`);
      if (!this.#ranks.has(key)) this.#ranks.set(key, this.#ranks.size);
      return [item, this.#ranks.get(key) ?? 0];
    });
    const sorted = ranked.sort((a, b) => a[1] - b[1]).map(([item]) => item);
    return sorted.every((item, at) => item === items[at])
      ? result
      : result.with({ [list.items]: jsonArray(sorted) });
  }
}
