import { lazy } from "../../runtime/lazy.ts";
import type { Credentials } from "../../transport/channel.ts";
import { OAuthCredentials } from "./credentials.ts";
import { loginRequired, oauthFailure } from "./failure.ts";
import type { PersonalLogins } from "./logins.ts";
import { FRESH_MS, type VaultOptions } from "./storage/vault.ts";

const loadLogin = lazy(() => Promise.all([import("./login.ts"), import("./browser-login.ts")]));

/** When a browser opens on this machine: as soon as the server wants a login, only for `connect`, or never. */
export type BrowserUse = "at-once" | "on-connect" | "never";

/** One login that serves all callers. */
export class SharedLogin implements PersonalLogins {
  readonly #options: VaultOptions;
  readonly #headers: Readonly<Record<string, string>>;
  readonly #browser: BrowserUse;
  readonly #credentials: OAuthCredentials;
  readonly #closing = new AbortController();
  /** The vault reports a logout when it reloads. A stream stays open with no request that would make it do so. */
  readonly #looking = setInterval(() => this.#credentials.vault.freshen(), FRESH_MS).unref();
  #login: Promise<undefined> | undefined;

  constructor(options: VaultOptions, headers: Readonly<Record<string, string>>, browser: BrowserUse) {
    this.#options = options;
    this.#headers = headers;
    this.#browser = browser;
    this.#credentials = new OAuthCredentials({ ...options, interactive: browser === "at-once" });
  }

  state(): ReturnType<OAuthCredentials["state"]> {
    return this.#credentials.state();
  }

  credentials(): Credentials {
    return this.#credentials;
  }

  /** Only the server can say whether it wants a login. */
  ready(): true {
    return true;
  }

  digest(): Promise<string> {
    return this.#credentials.digest();
  }

  /** The store is read only while the server is known to want a login. */
  async version(): Promise<string> {
    return this.#credentials.vault.stored.unmet ? this.digest() : this.#credentials.heldDigest;
  }

  async invite(): Promise<undefined> {
    if (this.#browser === "never") throw loginRequired(this.#options);
    this.#login ??= this.#logIn().finally(() => {
      this.#login = undefined;
    });
    return this.#login;
  }

  async isOpen(): Promise<boolean> {
    return false;
  }

  close(): void {
    clearInterval(this.#looking);
    this.#closing.abort();
    this.#credentials.close();
  }

  async #logIn(): Promise<undefined> {
    const [{ planLogin }, { logInByBrowser }] = await loadLogin();
    const { vault } = this.#credentials;
    try {
      const plan = await planLogin(this.#options, this.#headers, vault);
      await logInByBrowser(this.#options, { ...plan, vault }, this.#closing.signal);
    } catch (error) {
      throw oauthFailure(this.#options.name, error);
    }
  }
}
