import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { CallerSeal } from "../cluster/caller-seal.ts";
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
import { Seats } from "../upstream/seats.ts";
import { SESSION_MODES } from "../upstream/sessions/modes.ts";
import { RateLimit } from "./access/rate.ts";
import { Rules } from "./access/rules.ts";

/** What all routes of a bridge share. */
export interface Services {
  /** A reload changes `auth`, and the members of `limits`. So read a limit when it is needed, and keep no copy. */
  settings: Omit<Settings, "servers">;
  /** Whether callers are told apart. A reload may set it, and never clears it. */
  authenticated: boolean;
  /** A reload that changes `access` replaces them. */
  rules: Rules;
  readonly rate: RateLimit;
  readonly heldBytes: Quota;
  readonly clientLimits: ClientLimits;
  readonly cluster: Cluster;
  readonly callerSeal: CallerSeal;
  readonly log: Logger;
  readonly metrics: Metrics;
  readonly traces: Traces;
  readonly activity: Activity;
}

/** One server's share of the services, and what is its `own`. */
export function contextFor(
  name: string,
  settings: ServerSettings,
  {
    settings: { timeouts, limits, listen, credentialsKey },
    authenticated,
    heldBytes,
    cluster,
    log,
  }: Services,
  own: Pick<Context, "logins" | "metrics" | "closing">,
): Context {
  const identity = hash(
    "sha256",
    canonical([name, identityOf(settings.target, settings.replicaGroup), settings.sessions]),
    "base64url",
  );
  const { target, forwardHeaders } = settings;
  const seats = forwardHeaders && target.kind === "url" ? new Seats(name, target.headers) : undefined;
  return {
    name,
    identity: identity.slice(0, 16),
    settings,
    mode: SESSION_MODES[settings.sessions],
    timeouts,
    limits,
    authenticated,
    listen,
    heldBytes,
    tasks: Quota.under(limits, "tasks"),
    seats,
    cluster,
    credentialsKey,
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
  const limits = limitsOf(settings, authenticated);
  const metrics = createMetrics(ownsProcess);
  const [cluster, traces] = await Promise.all([
    joinCluster({ redis: settings.redis, log, metrics }),
    createTraces(settings.baggage, process.env, log, ownsProcess),
  ]);
  const heldBytes = Quota.under(limits, "heldBytes");
  const activity = new Activity(settings.timeouts);
  const clientLimits = {
    requestBytes: limits.requestBytes,
    bufferedBytes: limits.bufferedBytes,
    heldBytes,
    logRefusal: refusalLog(log),
    activity,
  };
  return {
    settings: { ...settings, limits },
    authenticated,
    rules: new Rules(settings.access),
    rate: new RateLimit(limits),
    heldBytes,
    clientLimits,
    cluster,
    callerSeal: new CallerSeal(settings.credentialsKey),
    log,
    metrics,
    traces,
    activity,
  };
}

/** Takes up `auth`, `access`, `limits` and `logLevel`. */
export function reloadServices(services: Services, next: Settings, authenticated: boolean): void {
  const { auth, access, merges, logLevel } = next;
  services.authenticated ||= authenticated;
  services.settings = { ...services.settings, auth, access, merges, logLevel };
  Object.assign(services.settings.limits, limitsOf(next, services.authenticated));
  const { requestBytes, bufferedBytes } = next.limits;
  Object.assign(services.clientLimits, { requestBytes, bufferedBytes });
  if (!isDeepStrictEqual(services.rules.list, access)) services.rules = new Rules(access);
  services.log.level = logLevel;
}

export async function stopServices({ cluster, traces, activity }: Services): Promise<void> {
  await activity.close();
  await Promise.all([cluster.close(), traces.close()]);
}

/** With every key, so that a reload can unset one. Without authentication the one caller may have all there is. */
function limitsOf({ limits }: Settings, authenticated: boolean): Limits {
  const { sessions, sessionsPerCaller, callsPerMinutePerCaller } = limits;
  const shares = authenticated ? [] : Object.keys(limits).filter((key) => key.endsWith("PerCaller"));
  const whole = Object.fromEntries(shares.map((key) => [key, Number.POSITIVE_INFINITY]));
  return { ...limits, sessions, sessionsPerCaller, ...whole, callsPerMinutePerCaller };
}
