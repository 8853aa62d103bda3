import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { failed, type Notification, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { RisingProgress } from "../../protocol/notifications.ts";
import { legacyNotification } from "../../protocol/translate/to-legacy.ts";
import { CONDUCT } from "../../protocol/translate/to-modern.ts";
import { doubling } from "../../runtime/backoff.ts";
import type { Scope } from "../../runtime/scope.ts";
import { Poller } from "./poller.ts";
import { type Audience, QuestionRelay } from "./question-relay.ts";
import type { Requester, ReverseOptions } from "./requester.ts";

/** Rounds with only state wait for nobody, so they are paced. All of them take under four seconds. */
export const MAX_SILENT_ROUNDS = 16;
const pauseMs = doubling(25, 250);

const NO_RELATED_TASK = { [Meta.relatedTask]: undefined };

/** Takes a call through its rounds, and through its task if it becomes one, to its final modern reply. */
export async function drive(
  requester: Requester,
  method: string,
  sent: Fields,
  audience: Audience,
  call: Scope,
): Promise<Reply> {
  const original = sent.with(CONDUCT).withMeta(NO_RELATED_TASK);
  let params = original;
  let relay: QuestionRelay | undefined;
  let silentRounds = 0;
  const progress = new RisingProgress();
  const notify = (notification: Notification) => {
    if (progress.admits(notification)) audience.notify(legacyNotification(notification));
  };
  try {
    for (;;) {
      call.throwIfAborted();
      const reply = await requester.send(method, params, call, notify);
      const type = reply.result?.string("resultType");
      if (!reply.result || (type !== "input_required" && (type !== "task" || method !== "tools/call"))) {
        call.throwIfAborted();
        if (type !== undefined && type !== "complete")
          throw requester.fault("upstream_invalid", "sent a type of result that this client cannot take");
        return relay ? afterStart(reply) : reply;
      }
      relay ??= new QuestionRelay(requester, audience);
      if (type === "task")
        return afterStart(await new Poller(requester, relay, audience, call, reply.result).outcome());

      const requests = reply.result.object("inputRequests") ?? Fields.EMPTY;
      const requestState = reply.result.get("requestState");
      if (requests.size === 0) await pace(requester, silentRounds++, requestState !== undefined, call);
      const inputResponses = requests.size > 0 ? await relay.ask(requests, call) : undefined;
      params = original.with({ inputResponses, requestState });
      progress.rerun();
    }
  } finally {
    relay?.end();
  }
}

function afterStart(reply: Reply): Reply {
  return reply.failure ? failed(reply.failure.afterStart()) : reply;
}

function pace(requester: Requester, round: number, hasState: boolean, call: Scope): Promise<void> {
  if (!hasState)
    throw requester.fault("upstream_invalid", "requires input, but sent neither questions nor state");
  if (round >= MAX_SILENT_ROUNDS) {
    throw requester.fault(
      "too_many_rounds",
      `has no result after ${MAX_SILENT_ROUNDS} rounds without a question`,
    );
  }
  return call.sleep(pauseMs(round));
}

/** Aborts a call once it has run for `callMs`, questions and polling included. */
export function limitCall(call: Scope, { name, timeouts: { callMs } }: ReverseOptions): void {
  call.after(callMs, () => {
    const message = `The call to "${name}" did not finish within ${callMs} ms (timeouts.callMs)`;
    call.abort(new BridgeError("timeout", message));
  });
}
