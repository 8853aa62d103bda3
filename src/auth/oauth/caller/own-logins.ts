import { setTimeout as sleep } from "node:timers/promises";
import { type Caller, LOCAL_CALLER } from "../../../protocol/call.ts";
import { BridgeError } from "../../../protocol/errors.ts";
import type { Credentials } from "../../../transport/channel.ts";
import { OAuthCredentials } from "../credentials.ts";
import { type LoginLink, PerCaller, type PersonalLogins } from "../logins.ts";
import type { Grant } from "../storage/grants.ts";
import { FRESH_MS, type Vault, type VaultOptions } from "../storage/vault.ts";
import { type LoginChanges, loginChanges } from "./changes.ts";
import { LINK_MS, type Link, Links, newLinkId, PAGES } from "./links.ts";

/** A link is given out again only while at least this much of its life is left. */
const REUSE_MS = LINK_MS / 2;

const pause = () => sleep(FRESH_MS, undefined, { ref: false });

export interface OwnLoginsOptions extends VaultOptions {
  /** The headers that a caller's requests to the server have. */
  readonly headersFor: (caller: string) => Readonly<Record<string, string>>;
  /** Whether one of `auth.tokens` stands for this caller. */
  readonly hasToken: (caller: string) => boolean;
  /** Unset only if a reload has brought this server, and `publicUrl` with it. */
  readonly publicUrl: string | undefined;
}

/** Each caller logs in for itself, through a link. */
export class OwnLogins implements PersonalLogins {
  readonly options: OwnLoginsOptions;
  readonly #links: Links;
  readonly #changes: LoginChanges;
  readonly #callers = new PerCaller((caller) => ({
    credentials: new OAuthCredentials({ ...this.options, caller, interactive: false }),
    /** The last link that this replica gave out. */
    linkId: Promise.resolve(""),
  }));
  #closed = false;

  constructor(options: OwnLoginsOptions) {
    this.options = options;
    this.#links = new Links(options.cluster.records);
    this.#changes = loginChanges(options);
    void this.#lookForLogouts();
  }

  vaultOf(caller: string): Vault {
    return this.#callers.of(caller).credentials.vault;
  }

  credentials(caller: string | undefined): Credentials | undefined {
    return caller === undefined ? undefined : this.#callers.of(caller).credentials;
  }

  ready({ name }: Caller): true | Promise<boolean> {
    const { credentials } = this.#callers.of(name);
    const look = credentials.usable ? credentials.vault.freshen() : credentials.vault.reload();
    return look ? look.then(() => credentials.usable) : true;
  }

  digest(caller: string): Promise<string> {
    return this.#callers.of(caller).credentials.digest();
  }

  version(): Promise<string | undefined> {
    return this.#changes.version();
  }

  /** Stores a caller's login, and tells all replicas. */
  async save(caller: string, grant: Grant): Promise<void> {
    await this.vaultOf(caller).saveLogin(grant);
    await this.#changes.announce();
  }

  async invite(caller: Caller): Promise<LoginLink> {
    const { name, publicUrl } = this.options;
    if (caller.name === LOCAL_CALLER) {
      throw new BridgeError(
        "login_required",
        `${name} needs each caller's own login, and this caller is anonymous`,
      );
    }
    if (publicUrl === undefined)
      throw new BridgeError("login_required", "publicUrl takes effect only after a restart");
    // Calls that come together take turns, and so get the same link.
    const own = this.#callers.of(caller.name);
    own.linkId = own.linkId.catch(() => "").then((last) => this.#linkFor(caller, last));
    const id = await own.linkId;
    return { id, url: publicUrl + PAGES.link + id };
  }

  async isOpen(linkId: string): Promise<boolean> {
    const link = await this.#links.read(linkId);
    return link !== undefined && link.step !== "over" && Date.now() < link.expiresAt;
  }

  close(): void {
    this.#closed = true;
  }

  /** A vault reports a logout when it reloads, and that of a caller who sends nothing would never do so. */
  async #lookForLogouts(): Promise<void> {
    let seen: string | undefined;
    for (await pause(); !this.#closed; await pause()) {
      try {
        const version = await this.version();
        const vaults = version === seen ? [] : this.#callers.all.map(({ credentials }) => credentials.vault);
        for (const vault of vaults) if (vault.grant) await vault.reload();
        seen = version;
      } catch {
        // The store is away. Calls report that, and the next round tries again.
      }
    }
  }

  async #linkFor(caller: Caller, last: string): Promise<string> {
    const earlier = await this.#links.read(last);
    if (earlier?.step === "new" && earlier.expiresAt - Date.now() > REUSE_MS) return last;
    const id = newLinkId();
    const link = { server: this.options.name, caller: caller.name, proof: this.#proofOf(caller) };
    await this.#links.write(id, { ...link, step: "new", expiresAt: Date.now() + LINK_MS });
    return id;
  }

  #proofOf({ name, token }: Caller): Link["proof"] {
    if (token !== undefined) return "jwt";
    return this.options.hasToken(name) ? "token" : "none";
  }
}
