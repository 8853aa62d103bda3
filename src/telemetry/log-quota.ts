/** Lines that a peer can cause at will, kept from flooding the log. */
import type { BridgeError, Reason } from "../protocol/errors.ts";
import type { Logger } from "./log.ts";

const WINDOW_MS = 10_000;

/** Says whether one more line of a kind may go in. Those that may not are counted in a line of their own. */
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

/** The failures that a limit causes. Their messages name the limit and the remedy. */
const LIMITED = new Set<Reason>([
  "overloaded",
  "rate_limited",
  "no_room",
  "request_too_large",
  "response_too_large",
]);

export type RefusalLog = (failure: BridgeError, caller: string) => void;

/** Logs what limits refuse, once in ten seconds for each limit. It passes over other failures. */
export function refusalLog(log: Logger): RefusalLog {
  const quotas = new Map<string, () => boolean>();
  return ({ reason, message }, caller) => {
    if (!LIMITED.has(reason)) return;
    const kind = message.replace(/\d+/g, "");
    const mayLog = quotas.get(kind) ?? logQuota(log.child({ cause: message }), "more refusals", 1);
    quotas.set(kind, mayLog);
    if (mayLog()) log.warn({ caller, reason, cause: message }, "a limit refused work");
  };
}
