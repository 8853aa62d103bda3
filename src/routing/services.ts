import { hash } from "node:crypto";
import type { Cluster } from "../cluster/cluster.ts";
import { joinCluster } from "../cluster/join.ts";
import type { Limits, ServerSettings, Settings } from "../config/settings.ts";
import { identityOf } from "../config/target.ts";
import { canonical } from "../protocol/json/bytes.ts";
import { Quota } from "../runtime/quota.ts";
import { Activity } from "../telemetry/activity/activity.ts";
import type { Logger } from "../telemetry/log.ts";
import { refusalLog } from "../telemetry/log-quota.ts";
import { createMetrics, type Metrics } from "../telemetry/metrics.ts";
import { ServerNotes } from "../telemetry/server-notes.ts";
import type { Traces } from "../telemetry/spans.ts";
import { createTraces } from "../telemetry/traces.ts";
import type { ClientLimits } from "../transport/client-outbox.ts";
import type { Context } from "../upstream/context.ts";
import { SESSION_MODES } from "../upstream/sessions/modes.ts";

/** What all routes of a bridge share. */
export interface Services {
  readonly settings: Omit<Settings, "servers">;
  readonly authenticated: boolean;
  readonly heldBytes: Quota;
  readonly clientLimits: ClientLimits;
  readonly cluster: Cluster;
  readonly log: Logger;
  readonly metrics: Metrics;
  readonly traces: Traces;
  readonly activity: Activity;
}

/** One server's share of the services, and what is its `own`. */
export function contextFor(
  name: string,
  settings: ServerSettings,
  { settings: { timeouts, limits, listen }, authenticated, heldBytes, cluster, log }: Services,
  own: Pick<Context, "logins" | "metrics" | "closing">,
): Context {
  const identity = hash(
    "sha256",
    canonical([name, identityOf(settings.target), settings.sessions]),
    "base64url",
  );
  return {
    name,
    identity: identity.slice(0, 16),
    settings,
    mode: SESSION_MODES[settings.sessions],
    timeouts,
    limits,
    authenticated,
    manyClients: listen !== "stdio",
    heldBytes,
    tasks: new Quota("tasks", limits.tasks, limits.tasksPerCaller),
    cluster,
    log: log.child({ server: name }),
    notes: new ServerNotes(),
    ...own,
  };
}

/** Only a bridge that `ownsProcess` may hook into the whole process for its metrics and traces. */
export async function startServices(
  settings: Settings,
  log: Logger,
  authenticated: boolean,
  ownsProcess = true,
): Promise<Services> {
  const limits = authenticated ? settings.limits : withoutShares(settings.limits);
  const metrics = createMetrics(ownsProcess);
  const [cluster, traces] = await Promise.all([
    joinCluster({ redis: settings.redis, log, metrics }),
    createTraces(settings.baggage, process.env, log, ownsProcess),
  ]);
  const heldBytes = new Quota("heldBytes", limits.heldBytes, limits.heldBytesPerCaller);
  const activity = new Activity(settings.timeouts);
  const clientLimits = { ...limits, heldBytes, logRefusal: refusalLog(log), activity };
  return {
    settings: { ...settings, limits },
    authenticated,
    heldBytes,
    clientLimits,
    cluster,
    log,
    metrics,
    traces,
    activity,
  };
}

export async function stopServices({ cluster, traces, activity }: Services): Promise<void> {
  await activity.close();
  await Promise.all([cluster.close(), traces.close()]);
}

/** The one local caller may have all there is. */
function withoutShares(limits: Limits): Limits {
  const shares = Object.keys(limits).filter((key) => key.endsWith("PerCaller"));
  return { ...limits, ...Object.fromEntries(shares.map((key) => [key, Number.POSITIVE_INFINITY])) };
}
