/** The key that `word` is probably meant to be, whatever its case, dashes and underscores. */
export function nearest(word: string, keys: readonly string[]): string | undefined {
  // Two edits of a short key make another word: "comment" is no "command".
  return keys.find((key) => isNear(letters(word), letters(key), key.length < 8 ? 1 : 2));
}

/** A word without its case, dashes and underscores. */
export function letters(word: string): string {
  return word.toLowerCase().replace(/[-_\s]/g, "");
}

/** An edit drops, adds or changes one letter, or swaps two. */
function isNear(a: string, b: string, edits: number): boolean {
  if (a === b) return true;
  if (a[0] === b[0]) return isNear(a.slice(1), b.slice(1), edits);
  if (edits === 0) return false;
  const skip = (inA: number, inB: number) => isNear(a.slice(inA), b.slice(inB), edits - 1);
  return skip(1, 0) || skip(0, 1) || skip(1, 1) || (a[0] === b[1] && a[1] === b[0] && skip(2, 2));
}
