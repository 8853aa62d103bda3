/** Thousands of clients may have the same list of a megabyte. The endpoint then holds it, and works on it, once. */

import { hash } from "node:crypto";
import type { Fields } from "../../protocol/json/fields.ts";
import { WeakCache } from "../../runtime/weak-cache.ts";

const digests = new WeakMap<Fields, string>();

/** The same text for results with the same bytes. */
export function fingerprintOf(result: Fields): string {
  const digest = digests.get(result) ?? hash("sha256", result.json, "base64url");
  digests.set(result, digest);
  return digest;
}

/** One copy of each result, which is kept for as long as some client has it. */
export class Copies extends WeakCache<Fields> {
  /** The copy that equals this result. `get` gives it by its fingerprint. */
  of(result: Fields): Fields {
    return this.made(fingerprintOf(result), () => result);
  }
}
