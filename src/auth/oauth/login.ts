// A login on request, as opposed to one that a call brings about.

import { fetchDocument } from "../fetch-document.ts";
import { type ConsentRequest, obtainConsent } from "./consent.ts";
import { OAuthCredentials, wantsToken } from "./credentials.ts";
import { oauthFailure } from "./failure.ts";
import { type Authority, checkIssuer, findAuthority, httpUrl, scopeFor } from "./provider/authority.ts";
import { demandOf } from "./provider/challenge.ts";
import { OAuthClient } from "./provider/client.ts";
import { type Demand, grantFor, type StoredGrants } from "./storage/grants.ts";
import type { Vault, VaultOptions } from "./storage/vault.ts";

export type LoginOutcome = "logged-in" | "still-valid" | "client-credentials" | "own-header" | "open";

/** By lower-case name. */
type Headers = Readonly<Record<string, string>>;

/** What a login must ask for, and of whom. */
export interface LoginPlan {
  readonly authority: Authority;
  readonly scope: string | undefined;
}

/** The shared login, for `mcp-bridge login`. */
export async function logInTo(
  options: VaultOptions,
  headers: Headers,
  visit: ConsentRequest["visit"],
): Promise<LoginOutcome> {
  const { name, url, oauth } = options;
  if ("authorization" in headers) return "own-header";
  try {
    const credentials = new OAuthCredentials({ ...options, interactive: false });
    const { vault } = credentials;
    const demand = await probe(url, headers, await credentials.authorization());
    const state = await credentials.state();
    const wanted = demand ?? vault.stored.unmet;
    if (!wanted && state === "logged-in") return "still-valid";

    const { authority, scope } = await plan(options, vault.stored, demand);
    // Some servers challenge only certain calls, and their metadata is all that shows it.
    if (!wanted && !authority.described) return "open";
    checkIssuer(authority, oauth, vault.stored);
    if (oauth.grant === "client_credentials") {
      await new OAuthClient(authority, oauth).clientCredentials(scope);
      return "client-credentials";
    }
    if (await obtainConsent(oauth, { authority, scope, vault, visit })) return "logged-in";
    throw new Error("the server answers HTTP 401 but offers no OAuth; give it a token in its headers");
  } catch (error) {
    throw oauthFailure(name, error);
  }
}

/** Plans a login that is known to be wanted. */
export async function planLogin(options: VaultOptions, headers: Headers, vault: Vault): Promise<LoginPlan> {
  const [demand] = await Promise.all([probe(options.url, headers, undefined), vault.reload()]);
  const planned = await plan(options, vault.stored, demand);
  checkIssuer(planned.authority, options.oauth, vault.stored);
  return planned;
}

/** Who issues a server's tokens. It rejects if that is nobody whom the settings allow. */
export async function findIssuer(options: VaultOptions): Promise<string> {
  try {
    const authority = await findAuthority(
      options,
      (await probe(options.url, {}, undefined))?.resourceMetadata,
    );
    checkIssuer(authority, options.oauth, { grants: [] });
    if (!authority.published) throw new Error("the server offers no OAuth");
    return authority.issuer;
  } catch (error) {
    throw oauthFailure(options.name, error);
  }
}

/** It asks for all that earlier logins had, and that calls have lacked since. */
async function plan(
  options: VaultOptions,
  stored: StoredGrants,
  demand: Demand | undefined,
): Promise<LoginPlan> {
  const { unmet, grants } = stored;
  const named = demand?.resourceMetadata ?? unmet?.resourceMetadata ?? grants[0]?.resourceMetadata;
  const authority = await findAuthority(options, named);
  const earlier = grantFor(stored, authority)?.requestedScope;
  return { authority, scope: scopeFor(authority, options.oauth.scope, earlier, demand?.scope, unmet?.scope) };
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
