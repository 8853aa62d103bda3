/** Delays that double from `firstMs` up to `longestMs`, by the number of attempts that came before. */
export function doubling(firstMs: number, longestMs: number): (attempts: number) => number {
  return (attempts) => Math.min(firstMs * 2 ** attempts, longestMs);
}
