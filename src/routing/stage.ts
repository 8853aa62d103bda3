import type { Call } from "../protocol/call.ts";
import { failed, type Reply } from "../protocol/message.ts";

/** The rest of the pipeline. It may throw or reject. */
export type Next = (call: Call) => Promise<Reply>;

/** A stage may refuse a call, change it, or change its reply. */
export type Stage = (call: Call, next: Next) => Promise<Reply>;

/** The reply of the rest of the pipeline, even if that throws or rejects. */
export async function replyOf(next: Next, call: Call): Promise<Reply> {
  try {
    return await next(call);
  } catch (error) {
    return failed(error);
  }
}
