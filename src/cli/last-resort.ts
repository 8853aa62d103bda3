/**
 * Children lead process groups of their own, and are ended by an `exit` listener. So every way out
 * must run it.
 */
import { constants } from "node:os";
import type { Logger } from "../telemetry/log.ts";

/** Logs the faults that nothing else has caught. */
export function guardProcess(log: Logger): void {
  // A forgotten promise costs one call at most, and an exit would cost them all.
  process.on("unhandledRejection", (error) => log.error({ err: error }, "an unexpected rejection"));
  // An exception has cut some change of state in two.
  process.on("uncaughtException", (error) => {
    log.fatal({ err: error }, "an unexpected exception");
    process.exit(1);
  });
  exitOn("SIGQUIT");
  // Unless an option such as --heapsnapshot-signal has taken it.
  if (process.listenerCount("SIGUSR2") === 0) exitOn("SIGUSR2");
}

/** Ends the process at these signals, with the code that a shell would report. */
export function exitOn(...signals: NodeJS.Signals[]): void {
  for (const signal of signals) process.on(signal, () => process.exit(128 + constants.signals[signal]));
}
