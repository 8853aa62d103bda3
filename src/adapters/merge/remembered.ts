import { hash, randomBytes } from "node:crypto";
import { NONCE_BYTES, seal, TAG_BYTES, unseal } from "../../cluster/seal.ts";
import { StateFiles } from "../../cluster/state-files.ts";
import { type Json, WIRE } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { Logger } from "../../telemetry/log.ts";

const FORMAT = { folder: "lists", version: 1, maxAgeMs: 30 * 24 * 3_600_000, parse: String };

export interface Recalled {
  /** Each result by its method. */
  readonly results: Fields;
  readonly ageMs: number;
}

/**
 * What servers have listed, kept in the state directory. A server may repeat a secret of its settings in a
 * description, so a file is encrypted under its key, which holds those settings and is stored nowhere.
 */
export class RememberedLists {
  readonly #files: StateFiles<string>;

  constructor(log: Logger) {
    this.#files = new StateFiles(FORMAT, log);
  }

  /** Undefined if there is no such file, or it is damaged. */
  async recall(key: string): Promise<Recalled | undefined> {
    const stored = await this.#files.read(key);
    if (!stored) return undefined;
    const bytes = Buffer.from(stored.value, "base64");
    try {
      const sealed = bytes.subarray(NONCE_BYTES, -TAG_BYTES);
      const plain = unseal(secretOf(key), bytes.subarray(0, NONCE_BYTES), sealed, bytes.subarray(-TAG_BYTES));
      const results = Fields.parse(plain.toString(WIRE) as Json);
      return results && { results, ageMs: Date.now() - stored.savedAt };
    } catch {
      return undefined;
    }
  }

  remember(key: string, results: Fields): void {
    const nonce = randomBytes(NONCE_BYTES);
    const sealed = seal(secretOf(key), nonce, Buffer.from(results.json, WIRE));
    void this.#files.write(key, Buffer.concat([nonce, ...sealed]).toString("base64"));
  }

  settled(): Promise<void> {
    return this.#files.settled();
  }
}

/** Not the digest that names the file. */
function secretOf(key: string): Buffer {
  return hash("sha256", `secret ${key}`, "buffer");
}
