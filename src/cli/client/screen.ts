/** Shares the terminal between what a command says, a line on how its work is going, and its prompts. */
import { decode, type Json } from "../../protocol/json/bytes.ts";
import { printable } from "../../telemetry/readable.ts";
import { print, printJson, say } from "../output.ts";

const ERASE_LINE = "\r\x1b[K";

export class Screen {
  /** The latest status, until something else is printed. A terminal shows it on a line that the next one replaces. */
  #status: string | undefined;
  /** While a prompt is open, what is to be said after it. */
  #held: string[] | undefined;
  /** The latest writes to stdout and to stderr. */
  #printed: Promise<unknown> | undefined;
  #said: Promise<unknown> | undefined;

  /** Whether a person can be asked. Stdout may still be a pipe. */
  readonly attended = Boolean(process.stderr.isTTY && process.stdin.isTTY);

  print(text: string): void {
    this.#clearStatus();
    this.#printed = print(text);
  }

  /** Prints the bytes that came, so that numbers and the order of keys stay as they are. */
  printJson(json: Json): void {
    this.#clearStatus();
    this.#printed = printJson(decode(json));
  }

  say(text: string): void {
    this.#clearStatus();
    if (this.#held) this.#held.push(text);
    else this.#said = say(text);
  }

  /** Says how the work is going, unless that would write into a prompt. */
  status(text: string): void {
    if (this.#held || text === this.#status) return;
    const { isTTY, columns } = process.stderr;
    const line = printable(text);
    this.#status = text;
    if (isTTY) process.stderr.write(ERASE_LINE + line.slice(0, (columns || 80) - 1));
    else this.#said = say(line);
  }

  /** Leaves the terminal to these prompts until they are done. */
  async prompt<T>(prompts: () => Promise<T>): Promise<T> {
    const held: string[] = [];
    this.#clearStatus();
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
    await Promise.all([this.#printed, this.#said]);
  }

  #clearStatus(): void {
    if (this.#status !== undefined && process.stderr.isTTY) process.stderr.write(ERASE_LINE);
    this.#status = undefined;
  }
}
