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

  async function logIn(link: string, caller: string, server: string) {
    const who = `${caller} to ${server}`;
    const from = performance.now();
    // On a busy machine, a connection that was kept open may be used just as its server closes it.
    const browser = cookieBrowser({ connection: "close" });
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

  /** Whether a request that was sent at `since` may have found its caller without a login. */
  function mayLack(caller: string, server: string, since: number): boolean {
    const last = latest.get(`${caller} to ${server}`);
    return !last || last.to > since || books.excuses("lost login", last.from);
  }

  return {
    provider,
    mayLack,
    /** Resolves to whether the login succeeded. The call that got the link was sent at `since`. */
    open(link: string, caller: string, server: string, since: number): Promise<boolean> {
      books.check(
        mayLack(caller, server, since),
        `The login of ${caller} to ${server} was lost, for no reason`,
      );
      const login = opened.get(link) ?? logIn(link, caller, server);
      opened.set(link, login);
      return login;
    },
  };
}
