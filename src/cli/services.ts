import { joinCluster } from "../cluster/join.ts";
import type { Limits, Settings } from "../config/settings.ts";
import type { Services } from "../routing/services.ts";
import { Quota } from "../runtime/quota.ts";
import type { Logger } from "../telemetry/log.ts";
import { createMetrics } from "../telemetry/metrics.ts";
import { createTraces } from "../telemetry/traces.ts";

export async function startServices(
  settings: Settings,
  log: Logger,
  authenticated: boolean,
): Promise<Services> {
  const limits = authenticated ? settings.limits : withoutShares(settings.limits);
  const metrics = createMetrics();
  const [cluster, traces] = await Promise.all([
    joinCluster({ redis: settings.redis, log, metrics }),
    createTraces(settings.baggage, process.env, log),
  ]);
  const heldBytes = new Quota("heldBytes", limits.heldBytes, limits.heldBytesPerCaller);
  return { settings: { ...settings, limits }, authenticated, heldBytes, cluster, log, metrics, traces };
}

export async function stopServices({ cluster, traces }: Services): Promise<void> {
  await Promise.all([cluster.close(), traces.close()]);
}

/** The one local caller may have all there is. */
function withoutShares(limits: Limits): Limits {
  const shares = Object.keys(limits).filter((key) => key.endsWith("PerCaller"));
  return { ...limits, ...Object.fromEntries(shares.map((key) => [key, Number.POSITIVE_INFINITY])) };
}
