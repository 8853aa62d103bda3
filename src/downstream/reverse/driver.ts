import { Fields } from "../../protocol/fields.ts";
import { failed, type Notification, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { RisingProgress } from "../../protocol/progress.ts";
import { legacyNotification } from "../../protocol/to-legacy.ts";
import { CONDUCT } from "../../protocol/to-modern.ts";
import { doubling } from "../../transport/doubling.ts";
import { type Audience, Interview } from "./interview.ts";
import { Poller } from "./poller.ts";
import type { Scope } from "./scope.ts";
import type { Uplink } from "./uplink.ts";

/** Rounds with only state wait for nobody, so they are paced. All of them take under four seconds. */
export const MAX_SILENT_ROUNDS = 16;
const pauseMs = doubling(25, 250);

const NO_RELATED_TASK = { [Meta.relatedTask]: undefined };

/** Takes a call through its rounds, and through its task if it becomes one, to its final modern reply. */
export async function drive(
  uplink: Uplink,
  method: string,
  sent: Fields,
  audience: Audience,
  call: Scope,
): Promise<Reply> {
  const original = sent.with(CONDUCT).withMeta(NO_RELATED_TASK);
  let params = original;
  let interview: Interview | undefined;
  let silentRounds = 0;
  const progress = new RisingProgress();
  const notify = (notification: Notification) => {
    if (progress.admits(notification)) audience.notify(legacyNotification(notification));
  };
  try {
    for (;;) {
      call.throwIfAborted();
      const reply = await uplink.send(method, params, call, notify);
      const type = reply.result?.string("resultType");
      if (!reply.result || (type !== "input_required" && (type !== "task" || method !== "tools/call"))) {
        call.throwIfAborted();
        if (type !== undefined && type !== "complete")
          throw uplink.fault("upstream_invalid", "sent a type of result that this client cannot take");
        return interview ? afterStart(reply) : reply;
      }
      interview ??= new Interview(uplink, audience);
      if (type === "task")
        return afterStart(await new Poller(uplink, interview, audience, call, reply.result).outcome());

      const requests = reply.result.object("inputRequests") ?? Fields.EMPTY;
      const requestState = reply.result.get("requestState");
      if (requests.size === 0) await pace(uplink, silentRounds++, requestState !== undefined, call);
      const inputResponses = requests.size > 0 ? await interview.ask(requests, call) : undefined;
      params = original.with({ inputResponses, requestState });
      progress.rerun();
    }
  } finally {
    interview?.end();
  }
}

function afterStart(reply: Reply): Reply {
  return reply.failure ? failed(reply.failure.afterStart()) : reply;
}

function pace(uplink: Uplink, round: number, hasState: boolean, call: Scope): Promise<void> {
  if (!hasState)
    throw uplink.fault("upstream_invalid", "requires input, but sent neither questions nor state");
  if (round >= MAX_SILENT_ROUNDS) {
    throw uplink.fault(
      "too_many_rounds",
      `has no result after ${MAX_SILENT_ROUNDS} rounds without a question`,
    );
  }
  return call.sleep(pauseMs(round));
}
