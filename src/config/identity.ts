/** What a server that sees each caller as itself needs of the rest of the settings. */
import { ConfigError } from "./error.ts";
import type { ServerSettings, Settings } from "./settings.ts";

type Bridge = Pick<Settings, "listen" | "auth" | "publicUrl" | "redis" | "credentialsKey">;

export function seesCallers({ identity, grant }: ServerSettings["oauth"]): boolean {
  return identity === "caller" || grant === "token_exchange";
}

export function checkIdentities(bridge: Bridge, servers: Settings["servers"]): void {
  for (const [name, server] of servers) {
    const lacked = lackedBy(server, bridge);
    const setting =
      server.oauth.grant === "token_exchange" ? 'oauth.grant "token_exchange"' : 'oauth.identity "caller"';
    if (lacked)
      throw new ConfigError(`The server ${JSON.stringify(name)} has ${setting}, which needs ${lacked}`);
  }
}

function lackedBy(
  { oauth, target }: ServerSettings,
  { listen, auth, ...bridge }: Bridge,
): string | undefined {
  const exchanges = oauth.grant === "token_exchange";
  if (!seesCallers(oauth)) return undefined;
  if (target.kind !== "url") return 'a "url"';
  if ("authorization" in target.headers)
    return "the Authorization header for itself; remove the one that is set";
  if (listen === "stdio") return "authentication, and a bridge on stdio has none";
  if (exchanges && !auth.jwt) return "authentication by auth.jwt";
  if (!auth.jwt && !auth.callerHeader && Object.keys(auth.tokens).length === 0) {
    return "authentication: set auth.jwt, auth.tokens or auth.callerHeader";
  }
  if (!exchanges && bridge.publicUrl === undefined)
    return "publicUrl, the origin at which browsers reach the bridge";
  if (bridge.redis !== undefined && bridge.credentialsKey === undefined) {
    return "credentialsKey, so that the replicas can share callers' credentials";
  }
  return undefined;
}
