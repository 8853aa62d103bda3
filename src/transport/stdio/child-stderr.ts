import type { Readable } from "node:stream";
import { byteStringOf, decode, type Piece } from "../../protocol/json/bytes.ts";
import type { Logger } from "../../telemetry/log.ts";
import { logQuota } from "../../telemetry/log-quota.ts";
import { readLines } from "./lines.ts";

const LINE_BYTES = 8192;
const LAST_LINES = 20;
const LINES_PER_WINDOW = 200;

const SECRET_NAME = /token|secret|passw|pwd|key|credential|auth/i;
const NAMED_VALUE = /^([\w-]+)[=:]\s*(.+)$/s;
/** A URL's userinfo, and the values in its query. */
const URL_SECRET = /(?<=:\/\/)[^/@\s]+(?=@)|(?<=[?&][\w-]+=)[^&#\s]{8,}/g;
const OPAQUE = /^(?=.*\d)(?=.*[a-z])\w[\w+=-]{19,}$/i;
/** Shorter values, such as `1` or `true`, are in every line; unless the name says that it is a secret. */
const MIN_LENGTH = 8;
const MIN_NAMED_LENGTH = 3;

/** Drains a child's stderr into the log. Returns a function that gives the last lines. */
export function logStderr(stderr: Readable, log: Logger, mask: (text: string) => string): () => string[] {
  const mayLog = logQuota(log, "some of the server's stderr", LINES_PER_WINDOW);
  const last: string[] = [];
  const show = (line: string) => mask(decode(line));
  const read = (bytes: Piece) => {
    const line = byteStringOf(bytes);
    if (last.push(line) > LAST_LINES) last.shift();
    if (mayLog()) log.info({ stream: "stderr" }, "%s", show(line));
  };
  // A part of such a line could hold a part of a secret, which no mask would match.
  const oversized = () => read(`(a line of more than ${LINE_BYTES} bytes)`);
  readLines(stderr, LINE_BYTES, { read, oversized });
  return () => last.map(show);
}

/**
 * Hides the configured environment's values, and the arguments that look secret, should a child echo
 * them.
 */
export function secretMask(
  args: readonly string[],
  env: Readonly<Record<string, string>>,
): (text: string) => string {
  const secrets = new Set<string>();
  const add = (value: string, minLength: number) => {
    // The lines of a key are echoed one by one, and a token without its "Bearer".
    const parts = [value, ...value.split(/\s+/).filter((word) => word.length >= MIN_LENGTH)];
    for (const part of parts) if (part.length >= minLength) secrets.add(part);
  };
  for (const [name, value] of Object.entries(env)) {
    add(value, SECRET_NAME.test(name) ? MIN_NAMED_LENGTH : MIN_LENGTH);
  }
  args.forEach((arg, index) => {
    const flag = /^-[\w-]+$/.exec(args[index - 1] ?? "")?.[0] ?? "";
    const [, name = "", value = arg] = NAMED_VALUE.exec(arg) ?? [];
    if (SECRET_NAME.test(flag) && !arg.startsWith("-")) add(arg, MIN_NAMED_LENGTH);
    if (SECRET_NAME.test(name) || OPAQUE.test(value)) add(value, MIN_NAMED_LENGTH);
  });
  for (const value of [...args, ...Object.values(env)]) {
    for (const [found] of value.matchAll(URL_SECRET))
      add(found.slice(found.indexOf(":") + 1), MIN_NAMED_LENGTH);
  }
  const longestFirst = [...secrets].sort((a, b) => b.length - a.length);
  return (text) => longestFirst.reduce((masked, secret) => masked.replaceAll(secret, "***"), text);
}
