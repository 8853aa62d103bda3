// Gets a token that a server will take, by the cheapest means: one that another process has stored, a
// refresh, and last a login.

import { computeScopeUnion, isStrictScopeSuperset } from "@modelcontextprotocol/client";
import { BridgeError } from "../../protocol/errors.ts";
import type { Refusal } from "../../transport/channel.ts";
import { logInByBrowser } from "./browser-login.ts";
import { loginRequired, oauthFailure } from "./failure.ts";
import { type Authority, checkIssuer, findAuthority, scopeFor } from "./provider/authority.ts";
import { demandOf } from "./provider/challenge.ts";
import { OAuthClient, type SubjectToken } from "./provider/client.ts";
import { ProviderRefusal } from "./provider/refusal.ts";
import {
  authorizationOf,
  type Demand,
  type Grant,
  grantFor,
  hasExpired,
  type StoredGrants,
  withGrant,
} from "./storage/grants.ts";
import { isUnattended, type Vault, type VaultOptions } from "./storage/vault.ts";

/**
 * How long a failure answers for like refusals, so that a stream of calls is not one of discoveries or
 * tabs.
 */
const SETBACK_MS = { passing: 2000, lasting: 30_000 };

export interface CredentialsOptions extends VaultOptions {
  /** Whether a person sits at this machine, so that a browser can be opened. */
  readonly interactive: boolean;
  /** For the grant token_exchange. */
  readonly subjectToken?: () => Promise<SubjectToken>;
}

interface Setback {
  readonly key: string;
  readonly until: number;
  readonly error: BridgeError | undefined;
}

export class Renewal {
  readonly #options: CredentialsOptions;
  readonly #vault: Vault;
  readonly #closing: AbortSignal;
  /** Like refusals share one recovery. */
  readonly #running = new Map<string, Promise<boolean>>();
  #setback: Setback | undefined;
  #login: Promise<boolean> | undefined;
  /** The last grant that this process obtained. */
  #obtained: Grant | undefined;

  constructor(options: CredentialsOptions, vault: Vault, closing: AbortSignal) {
    this.#options = options;
    this.#vault = vault;
    this.#closing = closing;
  }

  /** Renews a grant that is about to expire, if that takes no person. */
  async extend(grant: Grant): Promise<void> {
    try {
      const authority = await findAuthority(this.#options, undefined, grant);
      checkIssuer(authority, this.#options.oauth, this.#vault.stored);
      if (grantFor(this.#vault.stored, authority)) await this.#replace(authority, authorizationOf(grant));
    } catch (error) {
      throw oauthFailure(this.#options.name, error);
    }
  }

  recover(refusal: Refusal): Promise<boolean> {
    const demand = demandOf(refusal.challenge);
    const key = `${refusal.status} ${refusal.sent} ${demand.scope}`;
    const recovery =
      this.#running.get(key) ?? this.#attempt(key, refusal, demand).finally(() => this.#running.delete(key));
    this.#running.set(key, recovery);
    return recovery;
  }

  async #attempt(key: string, refusal: Refusal, demand: Demand): Promise<boolean> {
    if (await this.#superseded(refusal.sent)) return true;
    if (this.#setback?.key === key && Date.now() < this.#setback.until) {
      if (this.#setback.error) throw this.#setback.error;
      return false;
    }
    try {
      if (await this.#satisfy(refusal, demand)) return true;
      this.#setback = { key, until: Date.now() + SETBACK_MS.lasting, error: undefined };
      return false;
    } catch (cause) {
      const error = oauthFailure(this.#options.name, cause);
      const lasting = this.#options.interactive && error.reason === "login_required";
      this.#setback = { key, until: Date.now() + SETBACK_MS[lasting ? "lasting" : "passing"], error };
      throw error;
    }
  }

  async #satisfy({ status, sent, attempt }: Refusal, demand: Demand): Promise<boolean> {
    const { oauth, interactive } = this.#options;
    const authority = await findAuthority(this.#options, demand.resourceMetadata, this.#vault.grant);
    if (await this.#superseded(sent)) return true;
    const known = grantFor(this.#vault.stored, authority);
    const unattended = isUnattended(oauth);
    if (!known && !authority.published && (!interactive || unattended || this.#vault.grant)) return false;
    checkIssuer(authority, oauth, this.#vault.stored);

    // A token that lacks scope, or was refused fresh, is no better for a refresh. Only more scope can help.
    const refused = known && authorizationOf(known) === sent;
    if (refused && (status === 403 || (attempt > 1 && authorizationOf(this.#obtained) === sent))) {
      const settled =
        interactive || unattended ? computeScopeUnion(known.scope, known.requestedScope) : known.scope;
      if (!isStrictScopeSuperset(demand.scope, settled)) return false;
    } else if (known && (await this.#replace(authority, sent))) {
      return true;
    }

    const scope = scopeFor(authority, oauth.scope, known?.requestedScope, demand.scope);
    if (unattended) return this.#adopt(await this.#obtainUnattended(authority, scope));
    if (!interactive) return this.#deferLogin(sent, demand);
    this.#login ??= this.#logIn(authority, scope).finally(() => {
      this.#login = undefined;
    });
    return this.#login;
  }

  /** Whether the store has another token than the one that was sent. */
  async #superseded(sent: string | undefined): Promise<boolean> {
    await this.#vault.reload();
    return authorizationOf(this.#vault.grant) !== sent;
  }

  /** Finds or gets a successor to the token in `stale`, without a person. */
  #replace(authority: Authority, stale: string | undefined): Promise<boolean> {
    const client = new OAuthClient(authority, this.#options.oauth);
    return this.#vault.locked(async () => {
      const grant = grantFor(this.#vault.stored, authority);
      if (!grant) return false;
      if (authorizationOf(grant) !== stale && !hasExpired(grant)) {
        if (grant !== this.#vault.grant) await this.#save(withGrant(this.#vault.stored, grant));
        return true;
      }
      if (isUnattended(this.#options.oauth)) {
        return this.#adopt(await this.#obtainUnattended(authority, grant.requestedScope));
      }
      try {
        if (grant.refreshToken) return await this.#adopt(await client.refresh(grant, grant.refreshToken));
      } catch (error) {
        if (!(error instanceof ProviderRefusal) || error.blamesSettings) throw error;
        this.#options.log.warn(`The refresh was refused: ${error.message}`);
        // Any other code may be a provider's word for a passing fault, so the token gets another try later.
        if (error.code !== "invalid_grant") return false;
      }
      if (grant.refreshToken || !hasExpired(grant)) {
        await this.#save(withGrant(this.#vault.stored, { ...grant, refreshToken: undefined, expiresAt: 0 }));
      }
      return false;
    });
  }

  async #obtainUnattended(authority: Authority, scope: string | undefined): Promise<Grant> {
    const { oauth, subjectToken } = this.#options;
    const client = new OAuthClient(authority, oauth);
    return subjectToken ? client.exchange(await subjectToken(), scope) : client.clientCredentials(scope);
  }

  async #adopt(grant: Grant): Promise<true> {
    this.#obtained = grant;
    await this.#save(withGrant(this.#vault.stored, grant));
    this.#options.log.debug("Obtained an access token");
    return true;
  }

  /** Calls go on even if the store fails, since the old refresh token is spent. */
  #save(stored: StoredGrants): Promise<void> {
    return this.#vault.save(stored).catch((error: unknown) => this.#warn(error));
  }

  /** Leaves word of what the server wants: it may say so only for some calls, which a login does not make. */
  async #deferLogin(sent: string | undefined, unmet: Demand): Promise<true> {
    const vault = this.#vault;
    const note = async () => {
      if (authorizationOf(vault.grant) === sent) await vault.save({ ...vault.stored, unmet });
    };
    if (!vault.stored.unmet || isStrictScopeSuperset(unmet.scope, vault.stored.unmet.scope)) {
      await vault.locked(note).catch((error: unknown) => this.#warn(error));
    }
    if (authorizationOf(vault.grant) !== sent) return true;
    throw loginRequired(this.#options);
  }

  async #logIn(authority: Authority, scope: string | undefined): Promise<boolean> {
    const outcome = await logInByBrowser(
      this.#options,
      { authority, scope, vault: this.#vault },
      this.#closing,
    );
    if (outcome !== "overtaken") this.#obtained = outcome;
    return outcome !== undefined;
  }

  #warn(error: unknown): void {
    this.#options.log.warn(BridgeError.from(error).message);
  }
}
