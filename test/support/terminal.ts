// Runs a program on a real pseudo-terminal, which script(1) makes.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { stripVTControlCharacters } from "node:util";
import { eventually } from "./polling.ts";

export const Key = { ctrlC: "\x03", ctrlQ: "\x11", ctrlS: "\x13", enter: "\r", down: "\x1b[B" };

const quoted = (word: string) => `'${word.replaceAll("'", "'\\''")}'`;

/** `redirect` is the shell's, such as `> file`. A program that still runs when the test ends gets Ctrl-C. */
export function onTerminal(t, { command, args, env = process.env }, redirect = "") {
  const line = `stty cols 120 rows 40; exec ${[command, ...args].map(quoted).join(" ")} ${redirect}`;
  const child = spawn("script", ["--quiet", "--return", "--command", line, "/dev/null"], { env });
  const exited = once(child, "close").then(([code]) => code);
  let output = "";
  let read = 0;
  child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
  const type = (keys: string) => child.stdin.write(keys);
  child.stdin.on("error", () => {});
  t.after(() => {
    type(Key.ctrlQ + Key.ctrlC);
    return exited;
  });

  /** Waits for a text that comes after the last one that was waited for. */
  const shows = (text: string) =>
    eventually(() => {
      const unread = stripVTControlCharacters(output).slice(read);
      assert.ok(unread.includes(text), `No "${text}" in:\n${unread}`);
      read += unread.indexOf(text) + text.length;
    });
  return {
    exited,
    type,
    shows,
    /** All that it has written, escape codes included. */
    output: () => output,
    /** Waits for a prompt, and types these keys and Enter. */
    async answer(prompt: string, keys = "") {
      await shows(prompt);
      type(keys + Key.enter);
    },
  };
}
