import { hash, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Cluster } from "../../../cluster/cluster.ts";
import type { OAuthSettings } from "../../../config/settings.ts";
import { BridgeError } from "../../../protocol/errors.ts";
import { within } from "../../../runtime/deadline.ts";
import type { Logger } from "../../../telemetry/log.ts";
import { clusterStore } from "./cluster-store.ts";
import { fileStore } from "./file-store.ts";
import { formatStored, type Grant, parseStored, type StoredGrants, withGrant } from "./grants.ts";
import { type CredentialStore, NO_STORE, UnreadableCredentials } from "./store.ts";

/** Longer than a holder's request to the authorization server, and than a dead holder's lock. */
const LOCK_WAIT_MS = 45_000;
const LOCK_RETRY_MS = 50;
/** How long a process goes on with its copy before it looks whether somebody has logged out. */
export const FRESH_MS = 1000;
/** How long a request waits for that look, and how long the next one is put off if it fails. */
const PATIENCE_MS = 500;
const OUTAGE_MS = 10_000;

const NO_REFRESH_TOKEN =
  "The provider gave no refresh token, so this login ends when its token expires. Some want offline_access " +
  "in oauth.scope, or access_type=offline in oauth.authorizationParams";
const NOTHING: StoredGrants = { grants: [] };

export interface VaultOptions {
  readonly name: string;
  readonly url: URL;
  readonly oauth: OAuthSettings;
  /** Whose credentials they are. Unset for those that all callers share. */
  readonly caller?: string | undefined;
  readonly cluster: Cluster;
  readonly credentialsKey: string | undefined;
  /** It names the server in each line. */
  readonly log: Logger;
  /** Called when the store turns out to have lost the login that this process was using. */
  readonly loggedOut?: (caller: string | undefined) => void;
}

/** This process's copy of one server's credentials, and the way to the store that it shares. */
export class Vault {
  readonly #options: VaultOptions;
  readonly #store: CredentialStore;
  #held = NOTHING;
  /** What the store held when last looked at. While that stands, `held` is at least as new. */
  #seen: string | undefined;
  /** Reads and writes take turns, so that a slow read cannot bring back a spent refresh token. */
  #turn: Promise<unknown> = Promise.resolve();
  /** The store holds what a later release or another key wrote, and only a login may replace that. */
  #foreign = false;
  /** When the copy must be compared with the store again. */
  #staleAt = 0;
  #look: Promise<void> | undefined;
  readonly #warned = new Set<string>();

  constructor(options: VaultOptions) {
    this.#options = options;
    this.#store = storeFor(options);
  }

  get stored(): StoredGrants {
    return this.#held;
  }

  /** The grant in use. */
  get grant(): Grant | undefined {
    return this.#held.grants[0];
  }

  get place(): string {
    return this.#store.place;
  }

  /** Takes up what another process has stored. What is unreadable counts as absent. */
  reload(): Promise<void> {
    return this.#inTurn(async () => {
      try {
        const text = await this.#store.read();
        this.#foreign = false;
        if (text === this.#seen || (text === undefined && !this.#store.remove)) return;
        const { grant } = this;
        this.#held = text === undefined ? NOTHING : parseStored(text);
        this.#seen = text;
        if (grant && !this.grant) this.#options.loggedOut?.(this.#options.caller);
      } catch (error) {
        if (!(error instanceof UnreadableCredentials)) throw error;
        this.#foreign = true;
        this.#warnOnce(`Ignoring the credentials in ${this.place}: ${error.message}`);
      }
    });
  }

  /** Reloads if the copy has a grant, and is old. A store that is slow or away holds up few requests, and fails none. */
  freshen(): Promise<void> | undefined {
    const now = performance.now();
    if (!this.grant || this.#store === NO_STORE || now < this.#staleAt) return undefined;
    const looked = (fast: boolean | undefined) => {
      this.#staleAt = now + (fast ? FRESH_MS : OUTAGE_MS);
      this.#look = undefined;
    };
    this.#look ??= within(
      PATIENCE_MS,
      this.reload().then(
        () => true,
        () => false,
      ),
    ).then(looked);
    return this.#look;
  }

  /** Runs `work` on the latest credentials, while no other process can change them. */
  async locked<T>(work: () => Promise<T>): Promise<T> {
    const deadline = Date.now() + LOCK_WAIT_MS;
    do {
      const unlock = await this.#store.tryLock().catch((error: unknown) => this.#fail(error));
      if (unlock) {
        try {
          await this.reload();
          return await work();
        } finally {
          await unlock();
        }
      }
      await sleep(LOCK_RETRY_MS * (0.5 + Math.random()));
    } while (Date.now() < deadline);
    return this.#fail(new Error("another process keeps them locked"));
  }

  /** Stores the result of a login, which settles whatever was unmet. */
  saveLogin(grant: Grant): Promise<void> {
    if (grant.expiresAt !== undefined && !grant.refreshToken) this.#warnOnce(NO_REFRESH_TOKEN);
    const login = { ...grant, loginId: randomUUID() };
    return this.locked(() => this.#write(withGrant({ grants: this.#held.grants }, login), true));
  }

  /** Forgets every grant, in all processes, and gives them for revoking. */
  forget(): Promise<readonly Grant[]> {
    return this.locked(async () => {
      const { grants } = this.#held;
      if (this.#store.remove) await this.#inTurn(this.#store.remove);
      else if (this.#seen !== undefined || this.#foreign) await this.#write(NOTHING, true);
      return grants;
    });
  }

  /** Only within `locked`. This process goes on with `stored` even if the store does not take it. */
  save(stored: StoredGrants): Promise<void> {
    return this.#write(stored, false);
  }

  #write(stored: StoredGrants, overForeign: boolean): Promise<void> {
    const { cluster, credentialsKey } = this.#options;
    if (cluster.shared && credentialsKey === undefined && this.#store !== NO_STORE) {
      this.#warnOnce(
        `Without credentialsKey, replicas do not share credentials: these stay in ${this.place}`,
      );
    }
    return this.#inTurn(async () => {
      const text = formatStored(stored);
      this.#held = stored;
      if (this.#foreign && !overForeign) return;
      await this.#store.write(text);
      this.#seen = text;
    });
  }

  #inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.#turn.then(work);
    this.#turn = done.catch(() => {});
    return done.catch((error: unknown) => this.#fail(error));
  }

  #fail(error: unknown): never {
    const cause = BridgeError.from(error).message;
    const message = `The credentials for ${this.#options.name} in ${this.place} are unavailable: ${cause}`;
    throw new BridgeError("store_unavailable", message, { retryable: true }, { cause: error });
  }

  #warnOnce(message: string): void {
    if (!this.#warned.has(message)) this.#options.log.warn(message);
    this.#warned.add(message);
  }
}

function storeFor(options: VaultOptions): CredentialStore {
  const { oauth, cluster, credentialsKey } = options;
  if (isUnattended(oauth)) return NO_STORE;
  const id = storeIdOf(options);
  return cluster.shared && credentialsKey !== undefined
    ? clusterStore(id, cluster, credentialsKey)
    : fileStore(id);
}

/** A digest, since a URL may hold a secret. A server's name is no part of it: flags and files differ in that. */
export function storeIdOf({ url, oauth: { clientId = "" }, caller }: VaultOptions): string {
  const parts =
    caller === undefined ? `${url.href} ${clientId}` : JSON.stringify([url.href, clientId, caller]);
  return hash("sha256", parts).slice(0, 32);
}

/** Whether a token can be had with no person's help. */
export function isUnattended({ grant }: OAuthSettings): boolean {
  return grant !== "authorization_code";
}
