// The authorization code flow: the one way to a token that takes a person.

import { once } from "node:events";
import type { OAuthSettings } from "../../config/settings.ts";
import type { Authority } from "./authority.ts";
import { type Callback, listenForCallback } from "./callback.ts";
import { OAuthClient } from "./client.ts";
import { isUnregistered } from "./failure.ts";
import type { Grant } from "./storage/grants.ts";
import type { Vault } from "./storage/vault.ts";

const CONSENT_MS = 600_000;

export interface ConsentRequest {
  readonly authority: Authority;
  readonly oauth: OAuthSettings;
  readonly scope: string | undefined;
  readonly vault: Vault;
  /** Sends the person to the authorization server. A rejection ends the login. */
  readonly visit: (url: URL, callback: Callback) => Promise<void>;
  readonly signal?: AbortSignal;
}

/** Logs in and stores the grant. There is none if the server proves to offer no OAuth. */
export async function obtainConsent(request: ConsentRequest): Promise<Grant | undefined> {
  const { authority, oauth, scope, vault } = request;
  const callback = await listenForCallback(oauth);
  try {
    const { url, redeem } = await new OAuthClient(authority, oauth).requestAuthorization(scope, callback);
    const grant = await redeem(await responseTo(url, callback, request));
    await vault.saveLogin(grant);
    return grant;
  } catch (error) {
    if (!authority.published && isUnregistered(error)) return undefined;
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
    throw deadline.aborted ? new Error(`nobody logged in within ${CONSENT_MS / 60_000} minutes`) : end.reason;
  });
  return Promise.race([callback.response, ended, visit(url, callback).then(() => callback.response)]);
}
