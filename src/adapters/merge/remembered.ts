import { hash, randomBytes } from "node:crypto";
import { NONCE_BYTES, seal, TAG_BYTES, unseal } from "../../cluster/seal.ts";
import { StateFiles } from "../../cluster/state-files.ts";
import { type Json, WIRE } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import type { Logger } from "../../telemetry/log.ts";
import { type Copies, fingerprintOf } from "./copies.ts";

const FORMAT = { folder: "lists", version: 1, maxAgeMs: 30 * 24 * 3_600_000, parse: String };
/** A file that would stay the same is written again only after this long, to show that it is still true. */
export const REWRITE_MS = 3_600_000;
const LARGE_RESULT_BYTES = 2048;
/** If callers come faster than the disk takes their files, the lists of some are not remembered. */
export const MAX_BACKLOG = 1000;
const MAX_NOTED = 10_000;

/** A server's results, each by its name. */
export type Results = Readonly<Record<string, Fields | undefined>>;

export interface Recalled {
  readonly results: Results;
  readonly ageMs: number;
}

/**
 * What servers have listed, kept in the state directory. A server may repeat a secret of its settings in a
 * description, so a file is encrypted under its key, which holds those settings and is stored nowhere.
 *
 * Each caller has files of its own, and most callers get the same lists. So a large result is stored once, with its
 * fingerprint as the key, and the callers' files hold only that fingerprint.
 */
export class RememberedLists {
  readonly #files: StateFiles<string>;
  readonly #copies: Copies;
  /** When each large result was last written, by its fingerprint. */
  readonly #writtenAt = new BoundedMap<string, number>(MAX_NOTED);

  constructor(log: Logger, copies: Copies) {
    this.#files = new StateFiles(FORMAT, log);
    this.#copies = copies;
  }

  /** Undefined if one of the files is missing or damaged. */
  async recall(key: string): Promise<Recalled | undefined> {
    const file = await this.#read(key);
    if (!file) return undefined;
    const results: Record<string, Fields> = {};
    for (const name of file.content.keys()) {
      const result = file.content.object(name) ?? (await this.#recallLarge(file.content.string(name) ?? ""));
      if (!result) return undefined;
      results[name] = this.#copies.of(result);
    }
    return { results, ageMs: Date.now() - file.savedAt };
  }

  remember(key: string, results: Results): void {
    if (this.#files.backlog >= MAX_BACKLOG) return;
    const stored = Object.entries(results).map(([name, result]) => [
      name,
      result && result.byteLength >= LARGE_RESULT_BYTES ? this.#rememberLarge(result) : result,
    ]);
    this.#write(key, Fields.of(Object.fromEntries(stored)));
  }

  settled(): Promise<void> {
    return this.#files.settled();
  }

  async #recallLarge(fingerprint: string): Promise<Fields | undefined> {
    const result = this.#copies.get(fingerprint) ?? (await this.#read(fingerprint))?.content;
    if (!result) this.#writtenAt.delete(fingerprint);
    return result;
  }

  #rememberLarge(result: Fields): string {
    const fingerprint = fingerprintOf(result);
    if (Date.now() - (this.#writtenAt.get(fingerprint) ?? 0) > REWRITE_MS) {
      this.#writtenAt.set(fingerprint, Date.now());
      this.#write(fingerprint, result);
    }
    return fingerprint;
  }

  async #read(key: string): Promise<{ content: Fields; savedAt: number } | undefined> {
    const stored = await this.#files.read(key);
    if (!stored) return undefined;
    const bytes = Buffer.from(stored.value, "base64");
    try {
      const sealed = bytes.subarray(NONCE_BYTES, -TAG_BYTES);
      const plain = unseal(secretOf(key), bytes.subarray(0, NONCE_BYTES), sealed, bytes.subarray(-TAG_BYTES));
      const content = Fields.parse(plain.toString(WIRE) as Json);
      return content && { content, savedAt: stored.savedAt };
    } catch {
      return undefined;
    }
  }

  #write(key: string, content: Fields): void {
    const nonce = randomBytes(NONCE_BYTES);
    const sealed = seal(secretOf(key), nonce, Buffer.from(content.json, WIRE));
    void this.#files.write(key, Buffer.concat([nonce, ...sealed]).toString("base64"));
  }
}

/** Not the digest that names the file. */
function secretOf(key: string): Buffer {
  return hash("sha256", `secret ${key}`, "buffer");
}
