/** Thousands of clients may have the same list of a megabyte. The endpoint then holds it, and works on it, once. */

import { hash } from "node:crypto";
import type { Fields } from "../../protocol/json/fields.ts";

const digests = new WeakMap<Fields, string>();

/** The same text for results with the same bytes. */
export function fingerprintOf(result: Fields): string {
  const digest = digests.get(result) ?? hash("sha256", result.json, "base64url");
  digests.set(result, digest);
  return digest;
}

/** One copy of each result, which is kept for as long as some client has it. */
export class Copies {
  readonly #byKey = new Map<string, WeakRef<Fields>>();
  readonly #collected = new FinalizationRegistry<string>((key) => {
    if (!this.find(key)) this.#byKey.delete(key);
  });

  /** The copy that equals this result. `find` gives it by its fingerprint. */
  of(result: Fields): Fields {
    return this.made(fingerprintOf(result), () => result);
  }

  /** What `make` gives, unless that is still there. The key must hold all that it depends on. */
  made(key: string, make: () => Fields): Fields {
    const known = this.find(key);
    if (known) return known;
    const result = make();
    this.#byKey.set(key, new WeakRef(result));
    this.#collected.register(result, key);
    return result;
  }

  find(key: string): Fields | undefined {
    return this.#byKey.get(key)?.deref();
  }
}
