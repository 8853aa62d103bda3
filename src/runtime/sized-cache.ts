import { getHeapStatistics } from "node:v8";
import { LRUCache } from "lru-cache";

/** A cache takes no more than this part of a small heap. */
const HEAP_SHARE = 1 / 16;
/** What an entry costs besides its own size, so that many small ones are bounded too. */
const ENTRY_BYTES = 512;

export type SizedCache<Value extends object> = LRUCache<string, Value>;

/** A cache for keys and values whose size peers choose. A value is measured only as it enters. */
export function sizedCache<Value extends object>(
  bytes: number,
  sizeOf: (value: Value) => number,
): SizedCache<Value> {
  return new LRUCache({
    maxSize: Math.floor(Math.min(bytes, getHeapStatistics().heap_size_limit * HEAP_SHARE)),
    sizeCalculation: (value, key) => ENTRY_BYTES + key.length + sizeOf(value),
  });
}
