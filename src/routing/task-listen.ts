import type { Call } from "../protocol/call.ts";
import { Fields } from "../protocol/json/fields.ts";
import type { Notification, Reply } from "../protocol/message.ts";
import { ACKNOWLEDGED, ListenOpening } from "../protocol/subscriptions.ts";
import { follow, Stop } from "../runtime/stop.ts";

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
