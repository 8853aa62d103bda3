/** The audit log's file. A slow or full disk holds up no call: lines wait up to a bound, and then count as lost. */

import { constants, type FileHandle, open } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "../log.ts";
import { printableJson } from "../readable.ts";

const OWNER_ONLY = 0o600;
/** A write that blocks on a full pipe could not be given up, and would keep the process from ending. */
const APPEND = constants.O_WRONLY | constants.O_CREAT | constants.O_APPEND | constants.O_NONBLOCK;
const RETRY_MS = 5;
/** A stop gives up on a pipe that has taken nothing for this long. */
const STALLED_MS = 2000;
/** Lines are gathered for this long, and written together. */
const GATHER_MS = 25;
/** They wait as bytes, in chunks of this many lines. Strings that wait so long would reach the old generation. */
const CHUNK_LINES = 32;
const MAX_BACKLOG_BYTES = 16 * 1024 * 1024;
const REPORT_MS = 10_000;
const NEWLINE = 0x0a;

export class AuditFile {
  readonly #path: string;
  readonly #log: Logger;
  readonly #onLost: (lines: number) => void;
  #file: FileHandle;
  #lines: string[] = [];
  #backlog: Buffer[] = [];
  #backlogBytes = 0;
  /** Writes and reopenings take turns. */
  #work = Promise.resolve();
  /** A write broke off inside a line. */
  #torn = false;
  #closing = false;
  /** The losses that the log has yet to be told of. */
  #unreported = { lines: 0, cause: "" };
  #reporter: NodeJS.Timeout | undefined;

  private constructor(path: string, file: FileHandle, log: Logger, onLost: (lines: number) => void) {
    this.#path = path;
    this.#file = file;
    this.#log = log;
    this.#onLost = onLost;
  }

  static async open(path: string, log: Logger, onLost: (lines: number) => void): Promise<AuditFile> {
    return new AuditFile(path, await openPrivately(path), log, onLost);
  }

  /** `line` is one JSON text. */
  write(line: string): void {
    if (this.#backlogBytes > MAX_BACKLOG_BYTES) {
      this.#lose(1, "the file takes lines more slowly than they come");
      return;
    }
    if (this.#lines.length + this.#backlog.length === 0)
      this.#enqueue(() => sleep(GATHER_MS).then(() => this.#flush()));
    if (this.#lines.push(line) === CHUNK_LINES) this.#encodeLines();
  }

  /** Goes on in whatever file has the path now. If that cannot be opened, the old one stays in use. */
  reopen(): void {
    this.#enqueue(async () => {
      const old = this.#file;
      this.#file = await openPrivately(this.#path);
      await old.close();
    });
  }

  async close(): Promise<void> {
    this.#closing = true;
    this.#enqueue(() => this.#file.close());
    await this.#work;
    this.#report();
    clearTimeout(this.#reporter);
  }

  #enqueue(step: () => Promise<void>): void {
    this.#work = this.#work
      .then(step)
      .catch(({ message }) =>
        this.#log.error({ cause: message }, "the audit log could not be opened or closed"),
      );
  }

  #encodeLines(): void {
    const chunk = Buffer.from(`${printableJson(this.#lines.join("\n"))}\n`);
    this.#lines = [];
    this.#backlog.push(chunk);
    this.#backlogBytes += chunk.length;
  }

  async #flush(): Promise<void> {
    if (this.#lines.length > 0) this.#encodeLines();
    const lead = Buffer.from(this.#torn ? "\n" : "");
    const bytes = Buffer.concat([lead, ...this.#backlog.splice(0)]);
    this.#backlogBytes = 0;
    let written = 0;
    try {
      while (written < bytes.length) written += await this.#writeSome(bytes.subarray(written));
    } catch (error) {
      const unwritten = bytes.subarray(Math.max(written, lead.length));
      this.#lose(unwritten.filter((byte) => byte === NEWLINE).length, (error as Error).message);
    }
    if (written > 0) this.#torn = bytes[written - 1] !== NEWLINE;
  }

  /** Waits until the file takes some of the bytes, and returns how many. */
  async #writeSome(bytes: Buffer): Promise<number> {
    const deadline = performance.now() + STALLED_MS;
    while (!this.#closing || performance.now() < deadline) {
      try {
        return (await this.#file.write(bytes)).bytesWritten;
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code !== "EAGAIN") throw error;
        await sleep(RETRY_MS);
      }
    }
    throw new Error("its reader has stopped");
  }

  #lose(lines: number, cause: string): void {
    this.#onLost(lines);
    this.#unreported = { lines: this.#unreported.lines + lines, cause };
    if (!this.#reporter) this.#report();
  }

  /** Logs the first loss at once, and later ones together. */
  #report(): void {
    clearTimeout(this.#reporter);
    this.#reporter = undefined;
    if (this.#unreported.lines === 0) return;
    this.#log.error(this.#unreported, "audit lines were lost");
    this.#unreported = { lines: 0, cause: "" };
    this.#reporter = setTimeout(() => this.#report(), REPORT_MS).unref();
  }
}

/** A file that exists already is made private too. A device or a pipe is left as it is. */
async function openPrivately(path: string): Promise<FileHandle> {
  const file = await open(path, APPEND, OWNER_ONLY);
  try {
    const stats = await file.stat();
    if (stats.isFile() && stats.mode & 0o077) await file.chmod(OWNER_ONLY);
    return file;
  } catch (error) {
    await file.close();
    throw error;
  }
}
