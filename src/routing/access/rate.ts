import type { Limits } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { factsOf } from "../../protocol/methods.ts";
import { type Clock, REAL_CLOCK } from "../../runtime/clock.ts";
import { sizedCache } from "../../runtime/sized-cache.ts";
import { continues } from "../admit.ts";
import { LOGIN_STATE } from "../login/stand-in.ts";
import type { Stage } from "../stage.ts";

const MINUTE_MS = 60_000;
/** Enough for 100,000 callers. One who is forgotten has been quiet for longest, and starts afresh. */
const KEPT_BYTES = 128 * 1024 * 1024;

/** Requests that count, and drain away at the rate of the limit. */
interface Bucket {
  /** How many there were at the time `at`. */
  used: number;
  at: number;
}

interface Account {
  readonly calls: Bucket;
  /** How many results have asked the caller for a later round, which is then free. */
  openRounds: number;
  /** Later rounds that this replica has not asked for. Another may have, or their handle may be made up. */
  readonly otherRounds: Bucket;
}

/** `limits.callsPerMinutePerCaller`, over all endpoints. A caller may use a whole minute's calls at once. */
export class RateLimit {
  readonly #limits: Pick<Limits, "callsPerMinutePerCaller">;
  readonly #clock: Pick<Clock, "now">;
  readonly #accounts = sizedCache<Account>(KEPT_BYTES, () => 0);

  constructor(limits: Pick<Limits, "callsPerMinutePerCaller">, clock: Pick<Clock, "now"> = REAL_CLOCK) {
    this.#limits = limits;
    this.#clock = clock;
  }

  /** The stage. */
  readonly count: Stage = (call, next) => {
    const limit = this.#limits.callsPerMinutePerCaller;
    const { aboutTask, mayAsk } = factsOf(call.method);
    if (limit === undefined || aboutTask || call.method === "ping") return next(call);
    const account = this.#accountOf(call.caller.name);
    if (!continues(call)) this.#take(account.calls, limit);
    else if (account.openRounds > 0) account.openRounds--;
    // Anybody can dress a new call as a later round, and a modern server may ignore a `requestState` and run it.
    else
      this.#take(hasHandle(call.params.string("requestState")) ? account.otherRounds : account.calls, limit);
    if (!mayAsk || call.session) return next(call);
    return next(call).then((reply) => {
      if (reply.result?.get("resultType") === '"input_required"' && account.openRounds < limit)
        account.openRounds++;
      return reply;
    });
  };

  #accountOf(caller: string): Account {
    const known = this.#accounts.get(caller);
    const account = known ?? { calls: { used: 0, at: 0 }, openRounds: 0, otherRounds: { used: 0, at: 0 } };
    if (!known) this.#accounts.set(caller, account);
    return account;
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
