import { setTimeout as sleep } from "node:timers/promises";
import { BridgeError } from "../../protocol/errors.ts";
import { loginChanges } from "./caller/changes.ts";
import { issuerOf, sendsSecret } from "./provider/authority.ts";
import { OAuthClient } from "./provider/client.ts";
import type { Grant } from "./storage/grants.ts";
import { FRESH_MS, Vault, type VaultOptions } from "./storage/vault.ts";

export type LogoutOutcome = "none" | "revoked" | "forgotten";

/** Forgets a login, and revokes it if its provider can. When this settles, running bridges have dropped it. */
export async function logOutOf(options: VaultOptions): Promise<LogoutOutcome> {
  const grants = await new Vault(options).forget();
  if (grants.length === 0) return "none";
  const { oauth } = options;
  const revoke = async (grant: Grant) => {
    // The client has moved to another issuer since, and the earlier one must not see its new secret.
    if (sendsSecret(oauth) && grant.issuer !== (oauth.issuer ?? grants[0]?.issuer)) return false;
    return new OAuthClient(await issuerOf(grant, oauth), oauth).revoke(grant);
  };
  const [revocations] = await Promise.all([
    Promise.allSettled(grants.map(revoke)),
    options.caller !== undefined && loginChanges(options).announce(),
    sleep(FRESH_MS),
  ]);
  const failure = revocations.find((revocation) => revocation.status === "rejected");
  if (failure) {
    const cause = BridgeError.from(failure.reason).message;
    throw new Error(`${options.name}: the login is forgotten, but could not be revoked: ${cause}`, {
      cause: failure.reason,
    });
  }
  return revocations.every((revocation) => revocation.status === "fulfilled" && revocation.value)
    ? "revoked"
    : "forgotten";
}
