import type { ServerSettings } from "../../config/settings.ts";

/** What a server's `sessions` setting means. */
export interface SessionMode {
  /** Each caller has sessions of its own, and so has each legacy client. */
  readonly perCaller: boolean;
  /** The server keeps no state, so any session of a pool can take any caller's call, on any replica. */
  readonly pooled: boolean;
  /** One session serves all callers as if they were one, whatever their capabilities and replicas. */
  readonly runsOnce: boolean;
}

export const SESSION_MODES: Record<ServerSettings["sessions"], SessionMode> = {
  "per-caller": { perCaller: true, pooled: false, runsOnce: false },
  shared: { perCaller: false, pooled: true, runsOnce: false },
  single: { perCaller: false, pooled: false, runsOnce: true },
};
