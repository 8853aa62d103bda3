import { type LevelWithSilent, type Logger, pino } from "pino";
import { readable } from "./readable.ts";
import { openStderr } from "./stderr.ts";

export type { Logger };

/** Logs to stderr, since stdout may be the protocol: JSON lines, or readable ones on a terminal. */
export function createLogger(level: LevelWithSilent): Logger {
  const write = openStderr((lines) => log.warn({ lines }, "log lines were dropped: stderr was not read"));
  const forPerson = (line: string) => write(readable(line, process.stderr.hasColors()));
  const log = logTo({ write: process.stderr.isTTY ? forPerson : write }, level);
  return log;
}

/** Logs JSON lines. */
export function logTo(destination: { write(line: string): unknown }, level: LevelWithSilent): Logger {
  return pino(
    {
      level,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { err: describe, error: describe },
    },
    destination,
  );
}

// pino's own serialiser copies every property, and errors carry a child's arguments, URLs and bodies.
function describe(error: unknown): unknown {
  if (!(error instanceof Error)) return error;
  const { name: type, message, stack } = error;
  const { code, reason } = error as { code?: unknown; reason?: unknown };
  // An internal error is a bug, which only the stack of what was thrown explains.
  if (reason === "internal" && error.cause instanceof Error) return describe(error.cause);
  if (typeof reason === "string" && reason !== "internal") return { type, message, reason };
  return { type, message, code, stack };
}
