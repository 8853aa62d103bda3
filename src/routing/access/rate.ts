import type { Limits } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { factsOf } from "../../protocol/methods.ts";
import { type Clock, REAL_CLOCK } from "../../runtime/clock.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import { continues } from "../admit.ts";
import { LOGIN_STATE } from "../login/stand-in.ts";
import type { Stage } from "../stage.ts";

const MINUTE_MS = 60_000;
const MAX_CALLERS = 200_000;

interface Bucket {
  /** The calls that counted at the time `at`. They drain away at the rate of the limit. */
  used: number;
  at: number;
  /** Questions that the caller was asked with no handle to answer them by. */
  openRounds: number;
}

/** `limits.callsPerMinutePerCaller`, over all endpoints. A caller may use a whole minute's calls at once. */
export class RateLimit {
  readonly #limits: Pick<Limits, "callsPerMinutePerCaller">;
  readonly #clock: Pick<Clock, "now">;
  readonly #buckets = new BoundedMap<string, Bucket>(MAX_CALLERS);

  constructor(limits: Pick<Limits, "callsPerMinutePerCaller">, clock: Pick<Clock, "now"> = REAL_CLOCK) {
    this.#limits = limits;
    this.#clock = clock;
  }

  /** The stage. */
  readonly count: Stage = (call, next) => {
    const limit = this.#limits.callsPerMinutePerCaller;
    const { aboutTask, mayAsk } = factsOf(call.method);
    if (limit === undefined || aboutTask || call.method === "ping") return next(call);
    const bucket = this.#bucketOf(call.caller.name);
    if (!continues(call)) this.#take(bucket, limit);
    // Anybody can dress a new call as a later round. A handle is checked further on, and the rest here.
    else if (!hasHandle(call.params.string("requestState"))) {
      if (bucket.openRounds > 0) bucket.openRounds--;
      else this.#take(bucket, limit);
    }
    if (!mayAsk || call.session) return next(call);
    return next(call).then((reply) => {
      const asks = reply.result?.get("resultType") === '"input_required"';
      if (asks && !hasHandle(reply.result?.string("requestState"))) bucket.openRounds++;
      return reply;
    });
  };

  #bucketOf(caller: string): Bucket {
    const known = this.#buckets.get(caller);
    const bucket = known ?? { used: 0, at: 0, openRounds: 0 };
    if (!known) this.#buckets.set(caller, bucket);
    return bucket;
  }

  #take(bucket: Bucket, limit: number): void {
    const { now } = this.#clock;
    const msPerCall = MINUTE_MS / limit;
    bucket.used = Math.max(0, Math.min(bucket.used, limit) - (now - bucket.at) / msPerCall);
    bucket.at = now;
    const waitMs = (bucket.used + 1 - limit) * msPerCall;
    if (waitMs > 0) {
      const seconds = Math.ceil(waitMs / 1000);
      throw new BridgeError(
        "rate_limited",
        `The limit callsPerMinutePerCaller (${limit}) is reached. Try again in ${seconds} s`,
        {
          retryable: true,
          data: { retryAfterMs: Math.ceil(waitMs) },
          headers: { "retry-after": String(seconds) },
        },
      );
    }
    bucket.used++;
  }
}

function hasHandle(requestState: string | undefined): boolean {
  return requestState !== undefined && !LOGIN_STATE.test(requestState);
}
