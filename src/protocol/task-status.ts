import type { Fields } from "./json/fields.ts";
import type { Reply } from "./message.ts";

/** Whether a task, as `tasks/get` describes it, will not change any more. */
export function isFinished(task: Fields): boolean {
  return ["completed", "failed", "cancelled"].includes(task.string("status") ?? "");
}

/** Whether, after this reply to a request about a task, its client has its outcome or wants none. */
export function endsTask(method: string, { result }: Reply): boolean {
  return (
    result !== undefined && (method === "tasks/cancel" || method === "tasks/result" || isFinished(result))
  );
}
