import { type LevelWithSilent, type Logger, pino } from "pino";
import { readable } from "./readable.ts";
import { openStderr } from "./stderr.ts";

export type { Logger };

/** Logs to stderr, since stdout may be the protocol: JSON lines, or readable ones on a terminal. */
export function createLogger(level: LevelWithSilent): Logger {
  const write = openStderr((lines) => log.warn({ lines }, "log lines were dropped: stderr was not read"));
  const log: Logger = pino(
    {
      level,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { err: describe, error: describe },
    },
    { write: process.stderr.isTTY ? (line) => write(readable(line, process.stderr.hasColors())) : write },
  );
  return log;
}

// pino's own serialiser copies every property, and errors carry a child's arguments, URLs and bodies.
function describe(error: unknown): unknown {
  if (!(error instanceof Error)) return error;
  const { code, reason } = error as { code?: unknown; reason?: unknown };
  const type = error.constructor.name;
  // The message of an error with a reason says all there is to say.
  if (typeof reason === "string") return { type, message: error.message, reason };
  return { type, message: error.message, code, stack: error.stack };
}
