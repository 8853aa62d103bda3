import type { Call } from "../../protocol/call.ts";
import { CANCELLED_REPLY, failed } from "../../protocol/message.ts";
import type { Deadline } from "../../transport/peer.ts";
import type { Context } from "../../upstream/context.ts";
import type { OpenCall } from "./open-call.ts";

/** Why a round ends. */
export type Ending = "asking" | "done" | "task";

/**
 * The stretch of an open call that one request waits for: up to its next questions or its outcome.
 * Retries that repeat that request join it, and the call is cancelled when the last of them has left.
 */
export class Round {
  readonly #open: OpenCall;
  readonly #stopped: (stop: Ending) => void;
  readonly #timer: NodeJS.Timeout;
  readonly #taskTimer: NodeJS.Timeout | undefined;
  readonly #waiting: Call[] = [];
  #state: "open" | "stopped" = "open";

  readonly #left = () => {
    this.#open.audience = this.#waiting.findLast((call) => !call.signal.aborted);
    if (!this.#open.audience) this.#open.abandon(CANCELLED_REPLY);
  };

  constructor(
    open: OpenCall,
    call: Call,
    limit: Deadline,
    { settings: { taskAfterMs }, tasks }: Context,
    stopped: (stop: Ending) => void,
  ) {
    const mayBeTask = call.profile.tasks && call.method === "tools/call";
    this.#open = open;
    this.#stopped = stopped;
    this.#timer = setTimeout(() => open.abandon(failed(limit.error())), limit.ms);
    if (mayBeTask && taskAfterMs !== undefined) {
      // With no room for a task, it goes on as the plain call that it is.
      this.#taskTimer = setTimeout(() => tasks.fits(open.caller) && this.#stop("task"), taskAfterMs);
    }
    open.profile = call.profile;
    open.watch(() => {
      const { state } = open;
      if (mayBeTask && open.task && state !== "done") this.#stop("task");
      else if (state !== "working") this.#stop(state);
    });
    this.join(call);
  }

  join(call: Call): void {
    if (this.#state === "stopped") return;
    this.#waiting.push(call);
    this.#open.audience = call;
    if (call.signal.aborted) this.#left();
    else call.signal.addEventListener("abort", this.#left);
  }

  #stop(stop: Ending): void {
    clearTimeout(this.#timer);
    clearTimeout(this.#taskTimer);
    for (const { signal } of this.#waiting) signal.removeEventListener("abort", this.#left);
    this.#state = "stopped";
    this.#open.watch(undefined);
    this.#open.audience = undefined;
    this.#open.progress = undefined;
    this.#stopped(stop);
  }
}
