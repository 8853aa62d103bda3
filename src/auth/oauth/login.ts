// A login on request, as opposed to one that a call brings about.

import { fetchDocument } from "../fetch-document.ts";
import { type ConsentRequest, obtainConsent } from "./consent.ts";
import { createCredentials, wantsToken } from "./credentials.ts";
import { oauthFailure } from "./failure.ts";
import { checkIssuer, demandOf, discover, httpUrl, scopeFor } from "./provider/authority.ts";
import { OAuthClient } from "./provider/client.ts";
import { type Demand, grantFor } from "./storage/grants.ts";
import { Vault, type VaultOptions } from "./storage/vault.ts";

export type LoginOutcome = "logged-in" | "still-valid" | "client-credentials" | "own-header" | "open";

/** By lower-case name. */
type Headers = Readonly<Record<string, string>>;

export async function logInTo(
  options: VaultOptions,
  headers: Headers,
  visit: ConsentRequest["visit"],
): Promise<LoginOutcome> {
  const { name, url, oauth } = options;
  if ("authorization" in headers) return "own-header";
  try {
    const credentials = createCredentials({ ...options, interactive: false });
    const demand = await probe(url, headers, await credentials.authorization());
    const state = await credentials.state();
    const vault = new Vault(options);
    await vault.reload();
    const { unmet } = vault.stored;
    if (!demand && !unmet && state === "logged-in") return "still-valid";

    const named = demand?.resourceMetadata ?? unmet?.resourceMetadata ?? vault.grant?.resourceMetadata;
    const authority = await discover(options, named);
    // Some servers challenge only certain calls, and their metadata is all that shows it.
    if (!demand && !unmet && !authority.described) return "open";
    checkIssuer(authority, oauth, vault.stored);

    const earlier = grantFor(vault.stored, authority)?.requestedScope;
    const scope = scopeFor(authority, oauth.scope, earlier, demand?.scope, unmet?.scope);
    if (oauth.grant === "client_credentials") {
      await new OAuthClient(authority, oauth).clientCredentials(scope);
      return "client-credentials";
    }
    if (await obtainConsent(options, { authority, scope, vault, visit })) return "logged-in";
    throw new Error("the server answers HTTP 401 but offers no OAuth; give it a token in its headers");
  } catch (error) {
    throw oauthFailure(name, error);
  }
}

/** What the server demands, if it refuses. A ping runs nothing and opens no session, in either era. */
async function probe(
  url: URL,
  headers: Headers,
  authorization: string | undefined,
): Promise<Demand | undefined> {
  const response = await fetchDocument(httpUrl(url), {
    method: "POST",
    // The configured headers may hold secrets, which must not follow a redirect.
    redirect: "manual",
    headers: {
      ...headers,
      ...(authorization && { authorization }),
      "content-type": "application/json",
      accept: "application/json, text/event-stream",
    },
    body: '{"jsonrpc":"2.0","id":0,"method":"ping"}',
  });
  if (response.status >= 500) throw new Error(`the server answers HTTP ${response.status}`);
  const challenge = response.headers.get("www-authenticate") ?? undefined;
  return wantsToken(response.status, challenge) ? demandOf(challenge) : undefined;
}
