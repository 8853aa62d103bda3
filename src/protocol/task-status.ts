import type { Fields } from "./json/fields.ts";

/** Whether a task, as `tasks/get` describes it, will not change any more. */
export function isFinished(task: Fields): boolean {
  return ["completed", "failed", "cancelled"].includes(task.string("status") ?? "");
}
