// Login links. A link's record is in the replicas' store, so each step of a login may land on any replica.

import { hash, randomBytes } from "node:crypto";
import type { Records } from "../../../cluster/cluster.ts";
import { sealText } from "../../../cluster/seal.ts";
import type { Authority } from "../provider/authority.ts";
import type { PendingAuthorization } from "../provider/client.ts";
import { decrypt } from "../storage/sealed-text.ts";

/** How long a link waits to be opened, and then how long the provider's page waits for the person. */
export const LINK_MS = 600_000;
/** A record outlives its link, so that a page can say what became of it. */
const KEPT_MS = 3_600_000;
const VERSION = 1;

/** Where the pages are, under `publicUrl`. */
export const PAGES = { link: "/oauth/connect/", signedIn: "/oauth/signed-in", callback: "/oauth/callback/" };

export type Link = {
  readonly server: string;
  readonly caller: string;
  /** What a browser can show, besides the headers that a proxy adds, to prove that it is this caller's. */
  readonly proof: "token" | "jwt" | "none";
  readonly expiresAt: number;
} & (
  | { readonly step: "new" }
  /** A browser has proved to be the caller's, and is at the provider. Only it has the cookie behind `state`. */
  | {
      readonly step: "authorizing";
      readonly state: string;
      readonly authority: Authority;
      readonly pending: PendingAuthorization;
    }
  | { readonly step: "over" }
);

export function newLinkId(): string {
  return randomBytes(24).toString("base64url");
}

/** The records hold secrets, so each is encrypted under its link's id, which the store never sees. */
export class Links {
  readonly #records: Records;

  constructor(records: Records) {
    this.#records = records;
  }

  async read(id: string): Promise<Link | undefined> {
    const record = await this.#records.get(`login-link:${id}`);
    const { version, ...link } =
      record === undefined ? { version: undefined } : JSON.parse(decrypt(record, keyOf(id)));
    return version === VERSION ? link : undefined;
  }

  write(id: string, link: Link): Promise<void> {
    const text = JSON.stringify({ version: VERSION, ...link });
    return this.#records.put(`login-link:${id}`, sealText(text, keyOf(id)), KEPT_MS);
  }
}

function keyOf(id: string): Buffer {
  return hash("sha256", `login link key ${id}`, "buffer");
}
