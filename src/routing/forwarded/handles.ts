/**
 * A modern client has no session, so after a refresh only its handles lead back to its seat. Each `requestState`
 * and task id that the bridge makes for it therefore begins with that seat's key, which any replica can read.
 */

import { withTaskId, withText } from "../../adapters/merge/rewrite.ts";
import type { Call } from "../../protocol/call.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { type Notification, notification, type Reply } from "../../protocol/message.ts";
import { factsOf } from "../../protocol/methods.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import type { Next } from "../stage.ts";

const MARKED = /^([\w-]{24})\./;

/** The key on the handle that a request has, or on the first of a listen's tasks. */
export function keyIn({ method, params }: Call): string | undefined {
  const handle = method === LISTEN ? taskIdsIn(params)[0] : params.string(handleKeyOf(method));
  return handle && MARKED.exec(handle)?.[1];
}

/** Sends a call without the key on its handles, and puts that on the handles which come back. */
export async function sendUnmarked(call: Call, key: string, next: Next): Promise<Reply> {
  const { method, params } = call;
  const mark = (handle: string) => `${key}.${handle}`;
  const unmark = (handle: string) => handle.replace(MARKED, "");
  if (method === LISTEN) {
    const notify = ({ method, params }: Notification) =>
      call.notify(notification(method, withTaskIds(withTaskId(params, mark, true), mark)));
    return next({ ...call, params: withTaskIds(params, unmark), notify });
  }
  const reply = await next({ ...call, params: withText(params, handleKeyOf(method), unmark) });
  if (!reply.result) return reply;
  const result = withTaskId(withText(reply.result, "requestState", mark), mark, factsOf(method).aboutTask);
  return result === reply.result ? reply : { result };
}

function handleKeyOf(method: string): string {
  return factsOf(method).aboutTask ? "taskId" : "requestState";
}

/** Those in a listen's filter, or in its acknowledgement. */
function taskIdsIn(params: Fields): string[] {
  return params.object("notifications")?.strings("taskIds") ?? [];
}

function withTaskIds(params: Fields, change: (id: string) => string): Fields {
  const ids = taskIdsIn(params);
  if (ids.length === 0) return params;
  return params.with({
    notifications: params.object("notifications")?.with({ taskIds: toJson(ids.map(change)) }),
  });
}
