/** Which session ends when. These rules keep no state, and are given the time. */
import type { LegacyClient } from "../../protocol/call.ts";
import type { BridgeError } from "../../protocol/errors.ts";
import type { Loss } from "../../protocol/tool-state.ts";

/** A session, as the limiter sees it. */
export interface Evictable {
  /** Undefined if it serves all callers. */
  readonly caller: string | undefined;
  /** Set if it is one legacy client's own. */
  readonly client: Pick<LegacyClient, "loopback"> | undefined;
  /** Since when it has had no call, task, listener or open stream. */
  readonly idleSince: number | undefined;
  /** Since when it has been idle with no question open, if its client has probably left. */
  readonly leftAt: number | undefined;
  /** Nobody would notice its end. */
  readonly holdsNothing: boolean;
  /** Ends its connection. Calls in flight fail with `why`. */
  evict(cause: Loss, why?: BridgeError): void;
  /** Ends it for good. */
  close(): void;
}

/** Stands in for a session, in work that needs a place for a while and cannot be ended. */
export function alwaysBusy(caller: string | undefined): Evictable {
  return {
    caller,
    client: undefined,
    idleSince: undefined,
    leftAt: undefined,
    holdsNothing: false,
    evict() {},
    close() {},
  };
}

/** A legacy client needs a moment to open its stream, and to send its next request. */
export const SETTLE_MS = 1000;
/** Anybody's session may end to make room once it has been idle for this long. */
export const EVICTABLE_MS = 30_000;
/** How long a client that has probably left gets to come back: less where no network can be at fault. */
export const GRACE_MS = { replaced: 3000, loopback: 10_000, network: 600_000 };

/** Whether a session's client has been away for so long that the session ends. */
export function isAbandoned({ leftAt, client }: Evictable, now: number): boolean {
  return leftAt !== undefined && now - leftAt >= GRACE_MS[client?.loopback ? "loopback" : "network"];
}

export interface Waiter {
  readonly caller: string | undefined;
  readonly since: number;
}

/** The session that ends to make room for a waiter, if one can now. `idle` has the longest idle first. */
export function victimFor(waiter: Waiter, idle: readonly Evictable[], now: number): Evictable | undefined {
  const idleMs = ({ idleSince = now }: Evictable) => now - idleSince;
  const cheapest =
    idle.find((session) => session.holdsNothing) ??
    idle.find((session) => session.leftAt !== undefined) ??
    idle.find((session) => session.client && session.caller === waiter.caller);
  if (cheapest && (!cheapest.client || idleMs(cheapest) >= SETTLE_MS)) return cheapest;
  // One that has yet to settle is worth a short wait. If it never does, its client is at work.
  if (cheapest && now - waiter.since < 2 * SETTLE_MS) return undefined;
  const settled = idle.filter((session) => !session.client || idleMs(session) >= SETTLE_MS);
  if (cheapest) return victimFor(waiter, settled, now);
  return idle[0] && idleMs(idle[0]) >= EVICTABLE_MS ? idle[0] : undefined;
}
