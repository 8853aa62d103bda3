import type { Call } from "../protocol/call.ts";
import { CANCELLED } from "../protocol/errors.ts";
import { Fields } from "../protocol/fields.ts";
import { toJson } from "../protocol/json.ts";
import { type Notification, notification, type Reply } from "../protocol/message.ts";
import { Stop } from "../protocol/signal.ts";
import { ACKNOWLEDGED, namesIn } from "../protocol/subscriptions.ts";

/** Some of a listen's filter, and the way to the replica that can serve it. */
export interface Part {
  readonly filter: Fields;
  send(call: Call): Promise<Reply>;
}

/** Serves a listen whose tasks live on several replicas as one stream. It ends when any part does. */
export async function mergeListens(call: Call, parts: readonly Part[]): Promise<Reply> {
  const stop = new Stop();
  const abort = () => stop.abort(CANCELLED);
  const agreed: Fields[] = [];
  const early: Notification[] = [];
  const notify = (message: Notification) => {
    if (agreed.length === parts.length) return call.notify(message);
    if (message.method !== ACKNOWLEDGED) return void early.push(message);
    if (agreed.push(message.params.object("notifications") ?? Fields.EMPTY) < parts.length) return;
    const taskIds = agreed.flatMap((filter) => namesIn(filter, "taskIds"));
    const rest = agreed.find((filter) => !filter.has("taskIds") && filter.size > 0) ?? Fields.EMPTY;
    const notifications = rest.with({ taskIds: taskIds.length > 0 ? toJson(taskIds) : undefined });
    for (const held of [notification(ACKNOWLEDGED, Fields.of({ notifications })), ...early])
      call.notify(held);
  };
  call.signal.throwIfAborted();
  call.signal.addEventListener("abort", abort);
  try {
    const signal = stop;
    return await Promise.race(
      parts.map(({ filter, send }) =>
        send({ ...call, params: call.params.with({ notifications: filter }), signal, notify }),
      ),
    );
  } finally {
    call.signal.removeEventListener("abort", abort);
    abort();
  }
}
