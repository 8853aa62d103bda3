// The authorization code flow: the one way to a token that takes a person.

import { once } from "node:events";
import type { OAuthSettings } from "../../config/settings.ts";
import { type Callback, listenForCallback } from "./callback.ts";
import type { Authority } from "./provider/authority.ts";
import { OAuthClient, Unregistered } from "./provider/client.ts";
import { InsecureEndpoint } from "./provider/https.ts";
import type { Grant } from "./storage/grants.ts";
import type { Vault } from "./storage/vault.ts";

const CONSENT_MS = 600_000;

export interface ConsentRequest {
  readonly authority: Authority;
  readonly scope: string | undefined;
  readonly vault: Vault;
  /** Sends the person to the authorization server. A rejection ends the login. */
  readonly visit: (url: URL, callback: Callback) => Promise<void>;
  readonly signal?: AbortSignal;
}

/** Logs in and stores the grant. There is none if the server proves to offer no OAuth. */
export async function obtainConsent(
  oauth: OAuthSettings,
  request: ConsentRequest,
): Promise<Grant | undefined> {
  const { authority, scope, vault } = request;
  const callback = await listenForCallback(oauth);
  try {
    const client = new OAuthClient(authority, oauth);
    const { url, pending } = await client.requestAuthorization(scope, callback);
    const grant = await client.redeem(pending, await responseTo(url, callback, request));
    await vault.saveLogin(grant);
    return grant;
  } catch (error) {
    if (!authority.published && (error instanceof Unregistered || error instanceof InsecureEndpoint))
      return undefined;
    throw error;
  } finally {
    callback.close();
  }
}

async function responseTo(url: URL, callback: Callback, { visit, signal }: ConsentRequest) {
  const deadline = AbortSignal.timeout(CONSENT_MS);
  const end = signal ? AbortSignal.any([signal, deadline]) : deadline;
  end.throwIfAborted();
  const ended = once(end, "abort").then(() => {
    if (!deadline.aborted) throw end.reason;
    // A provider never redirects to an address that it does not know, so silence is all that shows it.
    const advice = `if the provider refused to redirect to ${callback.redirectUri}, set oauth.redirectUri`;
    throw new Error(`nobody logged in within ${CONSENT_MS / 60_000} minutes; ${advice}`);
  });
  return Promise.race([callback.response, ended, visit(url, callback).then(() => callback.response)]);
}
