// A login that a call brings about, on a machine where a person sits.

import { openBrowser } from "./browser.ts";
import { type ConsentRequest, obtainConsent } from "./consent.ts";
import { loginRequired } from "./failure.ts";
import { authorizationOf, type Grant } from "./storage/grants.ts";
import type { VaultOptions } from "./storage/vault.ts";

const STORE_POLL_MS = 1000;

/**
 * Gives the grant, or none if the server offers no OAuth. It is overtaken when another process logs in
 * first, such as a second copy of the bridge in the same client.
 */
export async function logInByBrowser(
  options: VaultOptions,
  request: Pick<ConsentRequest, "authority" | "scope" | "vault">,
  closing: AbortSignal,
): Promise<Grant | "overtaken" | undefined> {
  const { oauth, log } = options;
  const { vault } = request;
  const before = authorizationOf(vault.grant);
  const overtaken = new AbortController();
  const poll = setInterval(async () => {
    await vault.reload().catch(() => {});
    if (authorizationOf(vault.grant) !== before) overtaken.abort();
  }, STORE_POLL_MS);
  const signal = AbortSignal.any([closing, overtaken.signal]);
  const visit = (url: URL) => {
    log.warn(`Waiting for a login at ${url.href}`);
    return openBrowser(url);
  };
  try {
    return await obtainConsent(oauth, { ...request, visit, signal });
  } catch (error) {
    if (overtaken.signal.aborted) return "overtaken";
    throw loginRequired(options, error);
  } finally {
    clearInterval(poll);
  }
}
