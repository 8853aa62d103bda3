/**
 * Every request of a client passes the same stages once, whatever its era and transport. The rounds and
 * polls that the bridge makes by itself start behind them, at the backend.
 */
import type { Call } from "../protocol/call.ts";
import type { Reply } from "../protocol/message.ts";

/** The rest of the pipeline. It may throw or reject. */
export type Next = (call: Call) => Promise<Reply>;

/** A stage may refuse a call, change it, or change its reply. */
export type Stage = (call: Call, next: Next) => Promise<Reply>;

export function compose(stages: readonly Stage[], last: Next): Next {
  return stages.reduceRight<Next>((next, stage) => (call) => stage(call, next), last);
}
