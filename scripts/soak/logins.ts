// Callers' own logins: a real provider whose tokens soon expire, and the people who open the bridge's links.

import { startIdentityProvider } from "../../test/support/identity-provider.ts";
import { cookieBrowser } from "../../test/support/logins.ts";
import type { Books } from "./books.ts";
import { tokenOf } from "./policy.ts";

const TOKEN_SECONDS = 5;

export async function startLogins(books: Books) {
  // It replaces a refresh token at each use, and ends a login whose spent one comes again.
  const provider = await startIdentityProvider([], undefined, TOKEN_SECONDS);
  provider.provider.on("grant.success", ({ oidc }) => {
    if (oidc.params.grant_type === "refresh_token") books.events.add("tokens refreshed");
  });
  /** Calls that come together get the same link, which works once. */
  const opened = new Map<string, Promise<boolean>>();
  /** When each caller's latest login to each server began and ended. */
  const latest = new Map<string, { from: number; to: number }>();

  async function logIn(link: string, caller: string, server: string, who: string) {
    const from = performance.now();
    const browser = cookieBrowser();
    const signIn = { method: "POST", body: new URLSearchParams({ name: caller }) };
    const { title, html } = await browser
      .enter(link, tokenOf(caller))
      .then((page) => (page.url.startsWith(provider.issuer) ? browser.open(page.url, signIn) : page))
      .catch((error) => ({ title: undefined, html: error.stack }));
    books.check(title !== "This link is for someone else", `${who} was given another caller's link`);
    if (title !== `Connected to ${server}`) {
      books.check(books.excuses("failed login", from), `The login of ${who} failed, for no reason. ${html}`);
      return false;
    }
    books.events.add("logins");
    latest.set(who, { from, to: performance.now() });
    return true;
  }

  return {
    provider,
    /** Resolves to whether the login succeeded. The call that got the link was sent at `since`. */
    open(link: string, caller: string, server: string, since: number): Promise<boolean> {
      const who = `${caller} to ${server}`;
      const last = latest.get(who);
      if (last && last.to < since)
        books.check(books.excuses("lost login", last.from), `The login of ${who} was lost, for no reason`);
      const login = opened.get(link) ?? logIn(link, caller, server, who);
      opened.set(link, login);
      return login;
    },
  };
}
