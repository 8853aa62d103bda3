import type { Call } from "../protocol/call.ts";
import type { Reply } from "../protocol/message.ts";

/** The rest of the pipeline. It may throw or reject. */
export type Next = (call: Call) => Promise<Reply>;

/** A stage may refuse a call, change it, or change its reply. */
export type Stage = (call: Call, next: Next) => Promise<Reply>;
