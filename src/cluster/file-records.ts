import type { Logger } from "../telemetry/log.ts";
import type { Records } from "./cluster.ts";
import { StateFiles } from "./state-files.ts";

/** Bridges with different settings share a folder, so each file says for itself when it expires. */
const LONGEST_MS = 7 * 24 * 3_600_000;

/** It is a stored format. */
interface RecordFile {
  readonly text: string;
  readonly expiresAt: number;
}

/** Records in a folder of the state directory, for the next run of a bridge that has no Redis. No method rejects. */
export class FileRecords implements Pick<Records, "get" | "put"> {
  readonly #files: StateFiles<RecordFile>;
  readonly #scope: string;

  /** Only a bridge with the same `scope` finds them. */
  constructor(folder: string, scope: string, log: Logger) {
    this.#files = new StateFiles({ folder, version: 1, maxAgeMs: LONGEST_MS, parse }, log);
    this.#scope = scope;
  }

  async get(key: string): Promise<string | undefined> {
    const file = (await this.#files.read(`${this.#scope} ${key}`))?.value;
    return file && file.expiresAt > Date.now() ? file.text : undefined;
  }

  put(key: string, text: string, ttlMs: number): Promise<void> {
    return this.#files.write(`${this.#scope} ${key}`, { text, expiresAt: Date.now() + ttlMs });
  }

  settled(): Promise<void> {
    return this.#files.settled();
  }
}

function parse(stored: unknown): RecordFile {
  const { text, expiresAt } = stored as RecordFile;
  if (typeof text !== "string" || typeof expiresAt !== "number") throw new TypeError("No record's file");
  return { text, expiresAt };
}
