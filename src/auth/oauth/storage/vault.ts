import { hash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Cluster } from "../../../cluster/cluster.ts";
import type { OAuthSettings } from "../../../config/settings.ts";
import { BridgeError } from "../../../protocol/errors.ts";
import type { Logger } from "../../../telemetry/log.ts";
import { clusterStore } from "./cluster-store.ts";
import { fileStore } from "./file-store.ts";
import { formatStored, type Grant, parseStored, type Stored, withGrant } from "./grants.ts";
import { type CredentialStore, NO_STORE, UnreadableCredentials } from "./store.ts";

/** Longer than a holder's request to the authorization server, and than a dead holder's lock. */
const LOCK_WAIT_MS = 45_000;
const LOCK_RETRY_MS = 50;

export interface VaultOptions {
  readonly name: string;
  readonly url: URL;
  readonly oauth: OAuthSettings;
  readonly cluster: Cluster;
  readonly credentialsKey: string | undefined;
  /** It names the server in each line. */
  readonly log: Logger;
}

/** This process's copy of one server's credentials, and the way to the store that it shares. */
export class Vault {
  readonly #options: VaultOptions;
  readonly #store: CredentialStore;
  #held: Stored = { grants: [] };
  /** What the store held when last looked at. While that stands, `held` is at least as new. */
  #seen: string | undefined;
  /** Reads and writes take turns, so that a slow read cannot bring back a spent refresh token. */
  #turn: Promise<unknown> = Promise.resolve();
  /** The store holds what a later release or another key wrote, and only a login may replace that. */
  #foreign = false;
  readonly #warned = new Set<string>();

  constructor(options: VaultOptions) {
    this.#options = options;
    this.#store = storeFor(options);
  }

  get stored(): Stored {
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
        if (text === undefined || text === this.#seen) return;
        this.#held = parseStored(text);
        this.#seen = text;
      } catch (error) {
        if (!(error instanceof UnreadableCredentials)) throw error;
        this.#foreign = true;
        this.#warnOnce(`Ignoring the credentials in ${this.place}: ${error.message}`);
      }
    });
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
    return this.locked(() => this.#write(withGrant({ grants: this.#held.grants }, grant), true));
  }

  /** Only within `locked`. This process goes on with `stored` even if the store does not take it. */
  save(stored: Stored): Promise<void> {
    return this.#write(stored, false);
  }

  #write(stored: Stored, overForeign: boolean): Promise<void> {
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
    throw new BridgeError("store_unavailable", message, { retryable: true });
  }

  #warnOnce(message: string): void {
    if (!this.#warned.has(message)) this.#options.log.warn(message);
    this.#warned.add(message);
  }
}

function storeFor({ url, oauth, cluster, credentialsKey }: VaultOptions): CredentialStore {
  if (oauth.grant === "client_credentials") return NO_STORE;
  // A digest, since a URL may hold a secret. A server's name is no part of it: flags and files differ in that.
  const id = hash("sha256", `${url.href} ${oauth.clientId ?? ""}`).slice(0, 32);
  return cluster.shared && credentialsKey !== undefined
    ? clusterStore(id, cluster, credentialsKey)
    : fileStore(id);
}
