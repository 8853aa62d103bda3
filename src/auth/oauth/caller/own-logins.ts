import { randomUUID } from "node:crypto";
import { type Caller, LOCAL_CALLER } from "../../../protocol/call.ts";
import { BridgeError } from "../../../protocol/errors.ts";
import type { Credentials } from "../../../transport/channel.ts";
import { OAuthCredentials } from "../credentials.ts";
import { type LoginLink, type PersonalLogins, perCaller } from "../logins.ts";
import { storeIdOf, type Vault, type VaultOptions } from "../storage/vault.ts";
import { LINK_MS, type Link, Links, newLinkId, PAGES } from "./links.ts";

/** A link is given out again only while at least this much of its life is left. */
const REUSE_MS = LINK_MS / 2;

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
  readonly #of = perCaller((caller) => ({
    credentials: new OAuthCredentials({ ...this.options, caller, interactive: false }),
    /** The last link that this replica gave out. */
    linkId: Promise.resolve(""),
  }));

  constructor(options: OwnLoginsOptions) {
    this.options = options;
    this.#links = new Links(options.cluster.records);
  }

  vaultOf(caller: string): Vault {
    return this.#of(caller).credentials.vault;
  }

  credentials(caller: string | undefined): Credentials | undefined {
    return caller === undefined ? undefined : this.#of(caller).credentials;
  }

  ready({ name }: Caller): true | Promise<boolean> {
    const { credentials } = this.#of(name);
    const look = credentials.usable ? credentials.vault.freshen() : credentials.vault.reload();
    return look ? look.then(() => credentials.usable) : true;
  }

  digest(caller: string): Promise<string> {
    return this.#of(caller).credentials.digest();
  }

  version(): Promise<string | undefined> {
    return this.options.cluster.records.get(versionKey(this.options));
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
    const own = this.#of(caller.name);
    own.linkId = own.linkId.catch(() => "").then((last) => this.#linkFor(caller, last));
    const id = await own.linkId;
    return { id, url: publicUrl + PAGES.link + id };
  }

  async isOpen(linkId: string): Promise<boolean> {
    const link = await this.#links.read(linkId);
    return link !== undefined && link.step !== "over" && Date.now() < link.expiresAt;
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

/** Tells all replicas that a caller has logged in to this server, or out. */
export function announceChange(options: VaultOptions): Promise<void> {
  return options.cluster.records.put(versionKey(options), randomUUID(), LINK_MS);
}

function versionKey(options: VaultOptions): string {
  return `logins:${storeIdOf({ ...options, caller: undefined })}`;
}
