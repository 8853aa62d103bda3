/** What a server that sees each caller as itself needs of the rest of the settings. */
import { type Blame, ConfigError } from "./error.ts";
import type { ServerSettings, Settings } from "./settings.ts";

type Bridge = Pick<Settings, "listen" | "auth" | "publicUrl" | "redis" | "credentialsKey">;

export function seesCallers({ identity, grant }: ServerSettings["oauth"]): boolean {
  return identity === "caller" || grant === "token_exchange";
}

/** Throws unless `forwardHeaders` fits the rest of its server's entry. */
export function checkForwarding(
  names: readonly string[],
  oauth: ServerSettings["oauth"],
  target: ServerSettings["target"],
  blame: Blame,
): void {
  const fault = (problem: string) => blame(["forwardHeaders"], problem);
  // A WebSocket shows its headers once, so the server could not be asked about a refreshed token.
  if (target.kind !== "url" || !target.url.startsWith("http"))
    throw fault('needs a "url" with http:// or https://');
  if (seesCallers(oauth) || oauth.clientId !== undefined)
    throw fault('cannot go with "oauth", since the clients log in themselves');
  const twice = names.find((name) => Object.hasOwn(target.headers, name));
  if (twice) throw fault(`names ${twice}, which the server's own settings set too; remove one`);
}

export function checkIdentities(bridge: Bridge, servers: Settings["servers"]): void {
  for (const [name, server] of servers) {
    const { forwardHeaders, oauth } = server;
    const lacked = forwardHeaders ? lackedToForward(forwardHeaders, bridge) : lackedBy(server, bridge);
    const oauthSetting =
      oauth.grant === "token_exchange" ? 'oauth.grant "token_exchange"' : 'oauth.identity "caller"';
    const setting = forwardHeaders ? "forwardHeaders" : oauthSetting;
    if (lacked)
      throw new ConfigError(`The server ${JSON.stringify(name)} has ${setting}, which needs ${lacked}`);
  }
}

function lackedToForward(names: readonly string[], { auth, ...bridge }: Bridge): string | undefined {
  if (names.includes("authorization") && (auth.jwt || Object.keys(auth.tokens).length > 0))
    return "a bridge without auth.tokens and auth.jwt: with Authorization, the bridge's own tokens would reach the server";
  return lackedByReplicas(bridge);
}

function lackedByReplicas({
  redis,
  credentialsKey,
}: Pick<Bridge, "redis" | "credentialsKey">): string | undefined {
  const lacks = redis !== undefined && credentialsKey === undefined;
  return lacks ? "credentialsKey, so that the replicas can share callers' credentials" : undefined;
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
  return lackedByReplicas(bridge);
}
