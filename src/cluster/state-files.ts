import { hash, randomUUID } from "node:crypto";
import { mkdir, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import type { Logger } from "../telemetry/log.ts";

/** A folder of the state directory, `$XDG_STATE_HOME/mcp-bridge`. It may not exist yet. */
export function stateFolder(name: string): string {
  const configured = process.env.XDG_STATE_HOME ?? "";
  const root = isAbsolute(configured) ? configured : join(homedir(), ".local", "state");
  return join(root, "mcp-bridge", name);
}

/** One kind of file in the state directory. */
export interface StateFormat<Value> {
  readonly folder: string;
  /** A file of any other version counts as absent. */
  readonly version: number;
  /** An older file counts as absent, and is deleted in time. */
  readonly maxAgeMs: number;
  /** Checks what a file held. If it throws, the file counts as absent. */
  readonly parse: (stored: unknown) => Value;
}

export interface Stored<Value> {
  readonly value: Value;
  /** When it was written, by `Date.now()`. */
  readonly savedAt: number;
}

/**
 * JSON values that the bridge keeps between runs and can do without, in one file for each key.
 *
 * Only the user can read them, and a file's name is a digest of its key. Several bridges may share the
 * folder: a file is replaced in one step, and the last writer wins. No method rejects, so a damaged or
 * read-only directory only makes values absent.
 */
export class StateFiles<Value> {
  readonly #format: StateFormat<Value>;
  readonly #log: Logger;
  readonly #now: () => number;
  /** Changes are made one after another, in the order in which they were asked for. */
  #changes: Promise<void> = Promise.resolve();
  /** The last change that is still to be made to each key. */
  readonly #pending = new Map<string, Promise<void>>();
  #sweeps: Promise<void> = Promise.resolve();
  #sweptAt = Number.NEGATIVE_INFINITY;
  #reported = false;

  constructor(format: StateFormat<Value>, log: Logger, now = Date.now) {
    this.#format = format;
    this.#log = log;
    this.#now = now;
  }

  /** How many keys have a change that is still to be made. */
  get backlog(): number {
    return this.#pending.size;
  }

  async read(key: string): Promise<Stored<Value> | undefined> {
    await this.#pending.get(key);
    try {
      const { version, savedAt, value } = JSON.parse(await readFile(this.#pathOf(key), "utf8"));
      if (version !== this.#format.version || !this.#isFresh(savedAt)) return undefined;
      return { value: this.#format.parse(value), savedAt };
    } catch {
      return undefined;
    }
  }

  write(key: string, value: Value): Promise<void> {
    const text = JSON.stringify({ version: this.#format.version, savedAt: this.#now(), value });
    return this.#change(key, async (folder) => {
      const draft = join(folder, `${randomUUID()}.draft`);
      await mkdir(folder, { recursive: true, mode: 0o700 });
      try {
        await writeFile(draft, text, { mode: 0o600 });
        await rename(draft, this.#pathOf(key));
      } catch (error) {
        await rm(draft, { force: true });
        throw error;
      }
      // A folder may hold thousands of files, so other changes do not wait for this.
      this.#sweeps = this.#sweeps.then(() => this.#sweep(folder)).catch(() => {});
    });
  }

  remove(key: string): Promise<void> {
    return this.#change(key, () => rm(this.#pathOf(key), { force: true }));
  }

  /** Resolves when every change that was asked for has been made. Wait for it before the process exits. */
  settled(): Promise<void> {
    return this.#changes.then(() => this.#sweeps);
  }

  #pathOf(key: string): string {
    return join(stateFolder(this.#format.folder), `${hash("sha256", key)}.json`);
  }

  /** The clock may have been set back, and a file from the far future must not last for ever. */
  #isFresh(time: number): boolean {
    return Math.abs(this.#now() - time) < this.#format.maxAgeMs;
  }

  #change(key: string, work: (folder: string) => Promise<void>): Promise<void> {
    const change = this.#changes
      .then(() => work(stateFolder(this.#format.folder)))
      .catch((err) => {
        if (!this.#reported)
          this.#log.info({ err }, "cannot write to the state directory, and works on without it");
        this.#reported = true;
      })
      .then(() => {
        if (this.#pending.get(key) === change) this.#pending.delete(key);
      });
    this.#pending.set(key, change);
    this.#changes = change;
    return change;
  }

  /** Deletes the files that have expired, and with them the drafts of writers that were killed. */
  async #sweep(folder: string): Promise<void> {
    if (this.#isFresh(this.#sweptAt)) return;
    this.#sweptAt = this.#now();
    for (const name of await readdir(folder)) {
      const path = join(folder, name);
      // Another bridge may have renamed or deleted it meanwhile.
      const found = await stat(path).catch(() => undefined);
      if (found?.isFile() && !this.#isFresh(found.mtimeMs)) await rm(path, { force: true });
    }
  }
}
