import type { Logger } from "../telemetry/log.ts";

const WINDOW_MS = 10_000;

/** Keeps a server from flooding the log: says whether one more line of a kind may go in. */
export function logQuota(log: Logger, kind: string, linesPerWindow: number): () => boolean {
  let lines = 0;
  const reset = () => {
    if (lines > linesPerWindow) log.warn({ lines: lines - linesPerWindow }, `Left ${kind} out of the log`);
    lines = 0;
  };
  return () => {
    if (lines === 0) setTimeout(reset, WINDOW_MS).unref();
    return ++lines <= linesPerWindow;
  };
}
