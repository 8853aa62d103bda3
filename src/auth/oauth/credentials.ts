// Every remote server has one of these, so the SDK stays unloaded until a token must be had.
import { BridgeError } from "../../protocol/errors.ts";
import type { Credentials, Refusal } from "../../transport/channel.ts";
import type { CredentialsOptions, Renewal } from "./renewal.ts";
import { type Grant, hasExpired, headerOf } from "./storage/grants.ts";
import { Vault } from "./storage/vault.ts";

/** Enough for a stored token, its refresh, and a wider scope. */
const RECOVERIES_PER_REQUEST = 3;
/** After a refresh ahead of expiry has failed, requests go out with the old token for this long. */
const REFRESH_RETRY_MS = 10_000;

export interface ServerCredentials extends Credentials {
  /** What is stored. It asks no server, so a token that has been revoked counts until it is refused. */
  state(): Promise<"none" | "logged-in" | "expired">;
  /** Gives up a login that is under way. */
  close(): void;
}

export function createCredentials(options: CredentialsOptions): ServerCredentials {
  return new OAuthCredentials(options);
}

/** Whether another token could change this answer. */
export function wantsToken(status: number, challenge: string | undefined): boolean {
  return status === 401 || (status === 403 && /insufficient_scope/.test(challenge ?? ""));
}

class OAuthCredentials implements ServerCredentials {
  readonly #options: CredentialsOptions;
  readonly #vault: Vault;
  readonly #closing = new AbortController();
  #renewal: Promise<Renewal> | undefined;
  /** What requests wait for before they go out: the first look at the store, or a refresh. */
  #pending: Promise<void> | undefined;
  #opened = false;
  #refreshAfter = 0;

  constructor(options: CredentialsOptions) {
    this.#options = options;
    this.#vault = new Vault(options);
  }

  authorization(): string | undefined | Promise<string | undefined> {
    if (this.#opened && !this.#due()) return headerOf(this.#vault.grant);
    this.#pending ??= this.#prepare().finally(() => {
      this.#pending = undefined;
    });
    return this.#pending.then(() => headerOf(this.#vault.grant));
  }

  async recover(refusal: Refusal): Promise<boolean> {
    const { status, challenge, sent, attempt } = refusal;
    if (attempt > RECOVERIES_PER_REQUEST) return false;
    if (!wantsToken(status, challenge)) return false;
    if (headerOf(this.#vault.grant) !== sent) return true;
    return (await this.#renew()).recover(refusal);
  }

  async state(): Promise<"none" | "logged-in" | "expired"> {
    await this.#vault.reload();
    const { grant } = this.#vault;
    if (!grant) return "none";
    return hasExpired(grant) && !this.#renewable(grant) ? "expired" : "logged-in";
  }

  close(): void {
    this.#closing.abort();
  }

  /** It never rejects: the server may need no token, or take the old one. If not, `recover` tells why. */
  async #prepare(): Promise<void> {
    try {
      if (!this.#opened) await this.#vault.reload();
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
    const { grant } = this.#vault;
    const due = grant && hasExpired(grant) && this.#renewable(grant) && Date.now() >= this.#refreshAfter;
    return due ? grant : undefined;
  }

  #renewable(grant: Grant): boolean {
    return grant.refreshToken !== undefined || this.#options.oauth.grant === "client_credentials";
  }

  #renew(): Promise<Renewal> {
    this.#renewal ??= import("./renewal.ts").then(
      ({ Renewal }) => new Renewal(this.#options, this.#vault, this.#closing.signal),
    );
    return this.#renewal;
  }
}
