const BATCH = 500;

/** The keys of this moment, in lots that hold up neither Redis nor the event loop. */
export function* batches(keys: Iterable<string>): Generator<string[]> {
  const all = [...keys];
  for (let start = 0; start < all.length; start += BATCH) yield all.slice(start, start + BATCH);
}
