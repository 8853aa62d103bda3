/** What the commands write. Results go to stdout and all else to stderr, and no peer's text steers the terminal. */
import { printable, printableJson } from "../telemetry/readable.ts";

/** A reader may leave early, as `head` does. */
function ignoreError(): void {}

/** Resolves when this text and all before it has left, or when the reader has. */
function write(stream: NodeJS.WriteStream, text: string): Promise<unknown> {
  const lines = text.replaceAll("\r\n", "\n").replace(/[^\t\n]+/g, printable);
  stream.off("error", ignoreError).on("error", ignoreError);
  return new Promise((resolve) => stream.write(lines.endsWith("\n") ? lines : `${lines}\n`, resolve));
}

export function print(text: string): Promise<unknown> {
  return write(process.stdout, text);
}

/** In JSON a raw carriage return is only white space, so it is left out. */
export function printJson(json: string): Promise<unknown> {
  return print(printableJson(json.replaceAll("\r", "")));
}

export function say(text: string): Promise<unknown> {
  return write(process.stderr, text);
}
