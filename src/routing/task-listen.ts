import type { Call } from "../protocol/call.ts";
import { Fields } from "../protocol/json/fields.ts";
import { COMPLETE_REPLY, type Notification, notification, type Reply } from "../protocol/message.ts";
import { ACKNOWLEDGED, ListenOpening } from "../protocol/subscriptions.ts";
import { aborted, follow, Stop } from "../runtime/stop.ts";

/** Some of a listen's filter, and the way to the replica that can serve it. */
export interface Part {
  readonly filter: Fields;
  send(call: Call): Promise<Reply>;
}

/** Serves a listen whose tasks live on several replicas as one stream. It ends when any part does. */
export async function mergeListens(call: Call, parts: readonly Part[]): Promise<Reply> {
  const opening = new ListenOpening(call.notify);
  const agreed: Fields[] = [];
  const notify = (message: Notification) => {
    if (message.method !== ACKNOWLEDGED) return opening.notify(message);
    if (agreed.push(message.params.object("notifications") ?? Fields.EMPTY) !== parts.length) return;
    const rest = agreed.find((filter) => !filter.has("taskIds") && filter.size > 0) ?? Fields.EMPTY;
    opening.acknowledge(
      rest,
      agreed.flatMap((filter) => filter.strings("taskIds")),
    );
  };
  call.signal.throwIfAborted();
  const signal = new Stop();
  const unfollow = follow(call.signal, signal);
  try {
    return await Promise.race(
      parts.map(({ filter, send }) =>
        send({ ...call, params: call.params.with({ notifications: filter }), signal, notify }),
      ),
    );
  } finally {
    unfollow();
    signal.abort();
  }
}

/** Serves a listen to tasks that will not change any more, from their results of `tasks/get`. */
export async function listenToFinished({ notify, signal }: Call, tasks: readonly Fields[]): Promise<Reply> {
  const ids = tasks.map((task) => task.string("taskId") ?? "");
  new ListenOpening(notify).acknowledge(Fields.EMPTY, ids);
  for (const task of tasks)
    notify(notification("notifications/tasks", task.with({ resultType: undefined, _meta: undefined })));
  await aborted(signal);
  return COMPLETE_REPLY;
}
