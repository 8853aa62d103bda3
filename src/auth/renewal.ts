// Gets a token that a server will take, by the cheapest means: one that another process has stored, a
// refresh, and last a login.
import { computeScopeUnion, isStrictScopeSuperset } from "@modelcontextprotocol/client";
import { BridgeError } from "../protocol/errors.ts";
import type { Refusal } from "../transport/dial.ts";
import { type Authority, demandOf, discover, scopeFor } from "./authority.ts";
import { openBrowser } from "./browser.ts";
import { obtainConsent } from "./consent.ts";
import type { CredentialsOptions } from "./credentials.ts";
import { type Demand, type Grant, grantFor, hasExpired, headerOf, type Stored, withGrant } from "./grants.ts";
import { OAuthClient } from "./oauth-client.ts";
import { causeOf, isFinal, oauthFailure } from "./oauth-failure.ts";
import type { Vault } from "./vault.ts";

/** How long a failure answers for like refusals, so that a stream of calls is not one of discoveries or tabs. */
const SETBACK_MS = { passing: 2000, lasting: 30_000 };
const STORE_POLL_MS = 1000;

interface Setback {
  readonly key: string;
  readonly until: number;
  readonly error: BridgeError | undefined;
}

export class Renewal {
  /** Like refusals share one recovery. */
  private readonly running = new Map<string, Promise<boolean>>();
  private setback: Setback | undefined;
  private login: Promise<boolean> | undefined;
  /** The last grant that this process obtained. */
  private obtained: Grant | undefined;

  constructor(
    private readonly options: CredentialsOptions,
    private readonly vault: Vault,
    private readonly closing: AbortSignal,
  ) {}

  /** Renews a grant that is about to expire, if that takes no person. */
  async extend(grant: Grant): Promise<void> {
    try {
      const authority = await discover(this.options.url, grant.resourceMetadata);
      if (grantFor(this.vault.stored, authority)) await this.replace(authority, headerOf(grant));
    } catch (error) {
      throw oauthFailure(this.options.name, error);
    }
  }

  recover(refusal: Refusal): Promise<boolean> {
    const demand = demandOf(refusal.challenge);
    const key = `${refusal.status} ${refusal.sent} ${demand.scope}`;
    const recovery =
      this.running.get(key) ?? this.attempt(key, refusal, demand).finally(() => this.running.delete(key));
    this.running.set(key, recovery);
    return recovery;
  }

  private async attempt(key: string, refusal: Refusal, demand: Demand): Promise<boolean> {
    if (await this.superseded(refusal.sent)) return true;
    if (this.setback?.key === key && Date.now() < this.setback.until) {
      if (this.setback.error) throw this.setback.error;
      return false;
    }
    try {
      if (await this.satisfy(refusal, demand)) return true;
      this.setback = { key, until: Date.now() + SETBACK_MS.lasting, error: undefined };
      return false;
    } catch (cause) {
      const error = oauthFailure(this.options.name, cause);
      const lasting = this.options.interactive && error.reason === "login_required";
      this.setback = { key, until: Date.now() + SETBACK_MS[lasting ? "lasting" : "passing"], error };
      throw error;
    }
  }

  private async satisfy({ status, sent, attempt }: Refusal, demand: Demand): Promise<boolean> {
    const { url, oauth, interactive } = this.options;
    const authority = await discover(url, demand.resourceMetadata ?? this.vault.grant?.resourceMetadata);
    if (await this.superseded(sent)) return true;
    const known = grantFor(this.vault.stored, authority);
    const unattended = oauth.grant === "client_credentials";
    if (!known && !authority.published && (!interactive || unattended || this.vault.grant)) return false;
    if (!known) this.checkIssuer(authority);

    // A token that lacks scope, or was refused fresh, is no better for a refresh. Only more scope can help.
    const refused = known && headerOf(known) === sent;
    if (refused && (status === 403 || (attempt > 1 && headerOf(this.obtained) === sent))) {
      const settled =
        interactive || unattended ? computeScopeUnion(known.scope, known.requestedScope) : known.scope;
      if (!isStrictScopeSuperset(demand.scope, settled)) return false;
    } else if (known && (await this.replace(authority, sent))) {
      return true;
    }

    const scope = scopeFor(authority, oauth.scope, known?.requestedScope, demand.scope);
    if (unattended) return this.adopt(await new OAuthClient(authority, oauth).clientCredentials(scope));
    if (!interactive) return this.deferLogin(sent, demand);
    this.login ??= this.logIn(authority, scope).finally(() => {
      this.login = undefined;
    });
    return this.login;
  }

  /** Whether the store has another token than the one that was sent. */
  private async superseded(sent: string | undefined): Promise<boolean> {
    await this.vault.reload();
    return headerOf(this.vault.grant) !== sent;
  }

  /** A configured client belongs to one authorization server, and its secret must go to no other. */
  private checkIssuer({ issuer }: Authority): void {
    const { name, oauth } = this.options;
    const bound = this.vault.grant?.issuer ?? issuer;
    if (oauth.clientId === undefined || bound === issuer) return;
    const change = `its authorization server was ${bound}, and is now ${issuer}; check oauth.clientId`;
    throw oauth.grant === "client_credentials"
      ? new Error(`${change} and restart`)
      : loginRequired(name, change);
  }

  /** Finds or gets a successor to the token in `stale`, without a person. */
  private replace(authority: Authority, stale: string | undefined): Promise<boolean> {
    const client = new OAuthClient(authority, this.options.oauth);
    return this.vault.locked(async () => {
      const grant = grantFor(this.vault.stored, authority);
      if (!grant) return false;
      if (headerOf(grant) !== stale && !hasExpired(grant)) {
        if (grant !== this.vault.grant) await this.save(withGrant(this.vault.stored, grant));
        return true;
      }
      if (this.options.oauth.grant === "client_credentials") {
        return this.adopt(await client.clientCredentials(grant.requestedScope));
      }
      try {
        if (grant.refreshToken) return await this.adopt(await client.refresh(grant, grant.refreshToken));
      } catch (error) {
        if (!isFinal(error)) throw error;
        this.options.log.warn({ server: this.options.name }, `The refresh was refused: ${causeOf(error)}`);
      }
      if (grant.refreshToken || !hasExpired(grant)) {
        await this.save(withGrant(this.vault.stored, { ...grant, refreshToken: undefined, expiresAt: 0 }));
      }
      return false;
    });
  }

  private async adopt(grant: Grant): Promise<true> {
    this.obtained = grant;
    await this.save(withGrant(this.vault.stored, grant));
    this.options.log.debug({ server: this.options.name }, "Obtained an access token");
    return true;
  }

  /** Calls go on even if the store fails, since the old refresh token is spent. */
  private save(stored: Stored): Promise<void> {
    return this.vault.save(stored).catch((error: unknown) => this.warn(error));
  }

  /** Leaves word of what the server wants: it may say so only for some calls, which a login does not make. */
  private async deferLogin(sent: string | undefined, unmet: Demand): Promise<true> {
    const { vault } = this;
    const note = async () => {
      if (headerOf(vault.grant) === sent) await vault.save({ ...vault.stored, unmet });
    };
    if (!vault.stored.unmet || isStrictScopeSuperset(unmet.scope, vault.stored.unmet.scope)) {
      await vault.locked(note).catch((error: unknown) => this.warn(error));
    }
    if (headerOf(vault.grant) !== sent) return true;
    throw loginRequired(this.options.name);
  }

  /** It also ends when another process logs in, such as a second copy of the bridge in the same client. */
  private async logIn(authority: Authority, scope: string | undefined): Promise<boolean> {
    const { vault, options } = this;
    const before = headerOf(vault.grant);
    const overtaken = new AbortController();
    const poll = setInterval(async () => {
      await vault.reload().catch(() => {});
      if (headerOf(vault.grant) !== before) overtaken.abort();
    }, STORE_POLL_MS);
    const signal = AbortSignal.any([this.closing, overtaken.signal]);
    const visit = (url: URL) => {
      options.log.info({ server: options.name }, `Waiting for a login at ${url.href}`);
      return openBrowser(url);
    };
    try {
      this.obtained = await obtainConsent({ authority, oauth: options.oauth, scope, vault, visit, signal });
      return this.obtained !== undefined;
    } catch (error) {
      if (overtaken.signal.aborted) return true;
      throw loginRequired(options.name, causeOf(error));
    } finally {
      clearInterval(poll);
    }
  }

  private warn(error: unknown): void {
    this.options.log.warn({ server: this.options.name }, BridgeError.from(error).message);
  }
}

function loginRequired(name: string, cause?: string): BridgeError {
  const message = `${name} needs a login${cause ? ` (${cause})` : ""}. Run "mcp-bridge login" with the bridge's options`;
  return new BridgeError("login_required", message, { retryable: true });
}
