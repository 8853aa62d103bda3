import { hash } from "node:crypto";
import { createCredentials, type ServerCredentials } from "../auth/credentials.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { ServerSettings, Settings } from "../config/settings.ts";
import { canonical } from "../protocol/json.ts";
import { Quota } from "../protocol/quota.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Traces } from "../telemetry/traces.ts";
import type { Context } from "../upstream/context.ts";

/** What all routes of a bridge share. */
export interface Services {
  readonly settings: Omit<Settings, "servers">;
  readonly authenticated: boolean;
  readonly heldBytes: Quota;
  readonly cluster: Cluster;
  readonly log: Logger;
  readonly metrics: Metrics;
  readonly traces: Traces;
}

export function credentialsFor(
  name: string,
  { target, oauth }: ServerSettings,
  { settings: { listen, credentialsKey }, cluster, log }: Services,
): ServerCredentials | undefined {
  if (target.kind !== "url") return undefined;
  return createCredentials({
    name,
    url: new URL(target.url),
    oauth,
    interactive: listen === "stdio",
    cluster,
    credentialsKey,
    log: log.child({ server: name }),
  });
}

/** One server's share of the services, and what is its `own`. */
export function contextFor(
  name: string,
  settings: ServerSettings,
  { settings: { timeouts, limits }, authenticated, heldBytes, cluster, log }: Services,
  own: Pick<Context, "credentials" | "metrics">,
): Context {
  const identity = hash("sha256", canonical([name, settings.target, settings.sessions]), "base64url");
  return {
    name,
    identity: identity.slice(0, 16),
    settings,
    timeouts,
    limits,
    authenticated,
    heldBytes,
    tasks: new Quota("tasks", limits.tasks, limits.tasksPerCaller),
    cluster,
    log: log.child({ server: name }),
    ...own,
  };
}
