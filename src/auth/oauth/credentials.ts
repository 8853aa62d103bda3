// Every remote server has one of these, so the SDK stays unloaded until a token must be had.

import { hash } from "node:crypto";
import { BridgeError } from "../../protocol/errors.ts";
import { lazy } from "../../runtime/lazy.ts";
import type { Credentials, Refusal } from "../../transport/channel.ts";
import type { CredentialsOptions, Renewal } from "./renewal.ts";
import { authorizationOf, type Grant, hasExpired } from "./storage/grants.ts";
import { isUnattended, Vault } from "./storage/vault.ts";

/** Enough for a stored token, its refresh, and a wider scope. */
const RECOVERIES_PER_REQUEST = 3;
/** After a refresh ahead of expiry has failed, requests go out with the old token for this long. */
const REFRESH_RETRY_MS = 10_000;

const loadRenewal = lazy(() => import("./renewal.ts"));

/** Whether another token could change this answer. */
export function wantsToken(status: number, challenge: string | undefined): boolean {
  return status === 401 || (status === 403 && /insufficient_scope/.test(challenge ?? ""));
}

/** One identity's tokens toward one server. */
export class OAuthCredentials implements Credentials {
  readonly vault: Vault;
  readonly #options: CredentialsOptions;
  readonly #closing = new AbortController();
  #renewal: Renewal | undefined;
  /** What requests wait for before they go out: the first look at the store, or a refresh. */
  #pending: Promise<void> | undefined;
  #opened = false;
  #refreshAfter = 0;

  constructor(options: CredentialsOptions) {
    this.#options = options;
    this.vault = new Vault(options);
  }

  /** Whether this process has a token, or can get one with no person's help. */
  get usable(): boolean {
    const { grant } = this.vault;
    return grant !== undefined && (!hasExpired(grant) || this.#renewable(grant));
  }

  authorization(): string | undefined | Promise<string | undefined> {
    if (this.#opened && !this.#due()) {
      const looking = this.vault.freshen();
      return looking
        ? looking.then(() => authorizationOf(this.vault.grant))
        : authorizationOf(this.vault.grant);
    }
    this.#pending ??= this.#prepare().finally(() => {
      this.#pending = undefined;
    });
    return this.#pending.then(() => authorizationOf(this.vault.grant));
  }

  async recover(refusal: Refusal): Promise<boolean> {
    const { status, challenge, sent, attempt } = refusal;
    if (attempt > RECOVERIES_PER_REQUEST) return false;
    if (!wantsToken(status, challenge)) return false;
    if (authorizationOf(this.vault.grant) !== sent) return true;
    return (await this.#renew()).recover(refusal);
  }

  /** What is stored. It asks no server, so a token that has been revoked counts until it is refused. */
  async state(): Promise<"none" | "logged-in" | "expired"> {
    await this.vault.reload();
    if (!this.vault.grant) return "none";
    return this.usable ? "logged-in" : "expired";
  }

  /** Tells one login from another, and stays the same through refreshes. It holds no secret, and is empty for none. */
  async digest(): Promise<string> {
    await this.vault.reload();
    return this.heldDigest;
  }

  /** The same for this process's copy, without a look at the store. */
  get heldDigest(): string {
    const { grant } = this.vault;
    if (!grant || !this.usable) return "";
    const login = grant.loginId ?? JSON.stringify([grant.issuer, grant.resource, grant.client.id]);
    return hash("sha256", login, "base64url").slice(0, 22);
  }

  /** Gives up a login that is under way. */
  close(): void {
    this.#closing.abort();
  }

  /** It never rejects: the server may need no token, or take the old one. If not, `recover` tells why. */
  async #prepare(): Promise<void> {
    try {
      if (!this.#opened) await this.vault.reload();
      const grant = this.#due();
      if (grant) await (await this.#renew()).extend(grant);
    } catch (error) {
      this.#options.log.warn(BridgeError.from(error).message);
    }
    this.#opened = true;
    if (this.#due()) this.#refreshAfter = Date.now() + REFRESH_RETRY_MS;
  }

  /** The grant in use, if it is time to renew it. */
  #due(): Grant | undefined {
    const { grant } = this.vault;
    const due = grant && hasExpired(grant) && this.#renewable(grant) && Date.now() >= this.#refreshAfter;
    return due ? grant : undefined;
  }

  #renewable(grant: Grant): boolean {
    return grant.refreshToken !== undefined || isUnattended(this.#options.oauth);
  }

  async #renew(): Promise<Renewal> {
    const { Renewal } = await loadRenewal();
    this.#renewal ??= new Renewal(this.#options, this.vault, this.#closing.signal);
    return this.#renewal;
  }
}
