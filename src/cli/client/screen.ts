/** What the commands print. Results go to stdout and all else to stderr, and no server's text steers the terminal. */
import { decode, type Json } from "../../protocol/json/bytes.ts";
import { printable } from "../../telemetry/readable.ts";
import { written } from "../written.ts";

const ERASE_LINE = "\r\x1b[K";

export class Screen {
  /** The latest status, until something else is printed. A terminal shows it on a line that the next one replaces. */
  #status: string | undefined;
  /** While a prompt is open, what is to be said after it. */
  #held: string[] | undefined;

  /** Whether a person can be asked. Stdout may still be a pipe. */
  readonly attended = Boolean(process.stderr.isTTY && process.stdin.isTTY);

  print(text: string): void {
    this.#write(process.stdout, text);
  }

  /** Prints the bytes that came, but for control characters, which get JSON's own escapes. */
  printJson(json: Json): void {
    const escaped = (control: string) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
    this.print(decode(json).replace(/[^\P{Cc}\t\r\n]/gu, escaped));
  }

  say(text: string): void {
    if (this.#held) this.#held.push(text);
    else this.#write(process.stderr, text);
  }

  /** Says how the work is going, unless that would write into a prompt. */
  status(text: string): void {
    if (this.#held || text === this.#status) return;
    const { isTTY, columns } = process.stderr;
    const line = printable(text);
    this.#status = text;
    process.stderr.write(isTTY ? ERASE_LINE + line.slice(0, (columns || 80) - 1) : `${line}\n`);
  }

  /** Leaves the terminal to these prompts until they are done. */
  async prompt<T>(prompts: () => Promise<T>): Promise<T> {
    const held: string[] = [];
    this.#held = held;
    try {
      return await prompts();
    } finally {
      this.#held = undefined;
      for (const text of held) this.say(text);
    }
  }

  /** Resolves once all has been written. */
  async close(): Promise<void> {
    this.#clearStatus();
    await Promise.all([process.stdout, process.stderr].map((stream) => written(stream, "")));
  }

  #write(stream: NodeJS.WriteStream, text: string): void {
    this.#clearStatus();
    const lines = text.replaceAll("\r\n", "\n").replace(/[^\t\n]+/g, printable);
    stream.write(lines.endsWith("\n") ? lines : `${lines}\n`);
  }

  #clearStatus(): void {
    if (this.#status !== undefined && process.stderr.isTTY) process.stderr.write(ERASE_LINE);
    this.#status = undefined;
  }
}
