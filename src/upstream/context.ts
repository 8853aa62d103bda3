import type { Logins } from "../auth/oauth/logins.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { variesByCaller } from "../config/server.ts";
import type { Limits, ServerSettings, Settings, Timeouts } from "../config/settings.ts";
import { BridgeError, serverFault } from "../protocol/errors.ts";
import type { Quota } from "../runtime/quota.ts";
import type { Signal } from "../runtime/stop.ts";
import type { Logger } from "../telemetry/log.ts";
import type { ServerMetrics } from "../telemetry/metrics.ts";
import type { ServerNotes } from "../telemetry/server-notes.ts";
import type { Deadline } from "../transport/peer.ts";
import type { Seats } from "./seats.ts";
import type { SessionMode } from "./sessions/modes.ts";

/** What all the parts that serve one configured server have in common. */
export interface Context {
  readonly name: string;
  /** The same on all replicas of this server, and on no other. It leads every key in the store. */
  readonly identity: string;
  /** A reload replaces them, if it changes nothing about how the server is started or reached. */
  settings: ServerSettings;
  readonly mode: SessionMode;
  /** Aborts when the server is being closed for good. */
  readonly closing: Signal;
  readonly timeouts: Timeouts;
  readonly limits: Limits;
  /** Whether callers can be told apart. */
  readonly authenticated: boolean;
  readonly listen: Settings["listen"];
  readonly heldBytes: Quota;
  readonly tasks: Quota;
  /** Unset for a server that is not remote. */
  readonly logins: Logins | undefined;
  /** Set for a server with `forwardHeaders`, which has no `logins`. */
  readonly seats?: Seats | undefined;
  readonly cluster: Cluster;
  readonly credentialsKey?: string | undefined;
  readonly log: Logger;
  readonly metrics: ServerMetrics;
  readonly notes: ServerNotes;
}

/** Whether a connection that serves all callers must keep them apart. */
export function mixesCallers({ authenticated, mode }: Context): boolean {
  return authenticated && !mode.runsOnce;
}

/** Whether the server can be started only for a caller, or only by the replica that owns it. */
export function startsOnDemand({ settings, mode, cluster }: Context): boolean {
  return variesByCaller(settings.target) || (mode.runsOnce && cluster.shared);
}

export function isOverHttp({ settings: { target } }: Context): boolean {
  return target.kind === "url" && /^http/i.test(target.url);
}

/** A bound on waiting for the server: one of `timeouts`, or a number of milliseconds. */
export function deadline(
  { name, timeouts }: Pick<Context, "name" | "timeouts">,
  limit: "startMs" | "callMs" | number,
): Deadline {
  const ms = typeof limit === "number" ? limit : timeouts[limit];
  const setting = typeof limit === "number" ? "" : ` (timeouts.${limit})`;
  return {
    ms,
    error: () => serverFault(name, "timeout", `did not answer within ${ms} ms${setting}`),
  };
}

/** The cause of a connection's end when the bridge itself ends it. */
export function closedByBridge({ name }: Context): BridgeError {
  return new BridgeError("upstream_closed", `The bridge closed its connection to server "${name}"`);
}
