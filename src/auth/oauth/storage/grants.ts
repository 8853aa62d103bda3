// What is stored for one server. Later releases must keep reading every version that was ever written.

import * as v from "valibot";
import { UnreadableCredentials } from "./store.ts";

const VERSION = 1;
/** Enough for a server that moves to another authorization server and back. */
const GRANTS_KEPT = 4;

/** A secret is here only if registration gave it. */
const ClientSchema = v.object({
  id: v.string(),
  secret: v.optional(v.string()),
  authMethod: v.optional(v.string()),
});

const GrantSchema = v.object({
  issuer: v.string(),
  resource: v.string(),
  /** Where the server's challenge said that its metadata is. */
  resourceMetadata: v.optional(v.pipe(v.string(), v.url())),
  /** Random, new with each login, and kept through refreshes. Release 0.1.0 did not record it. */
  loginId: v.optional(v.string()),
  /** Whether the token endpoint came from metadata. Release 0.1.0 did not record it. */
  hadMetadata: v.optional(v.boolean()),
  client: ClientSchema,
  requestedScope: v.optional(v.string()),
  scope: v.optional(v.string()),
  accessToken: v.string(),
  refreshToken: v.optional(v.string()),
  /** Milliseconds since 1970, a little ahead of the true expiry. */
  expiresAt: v.optional(v.number()),
});

const DemandSchema = v.object({
  scope: v.optional(v.string()),
  resourceMetadata: v.optional(v.pipe(v.string(), v.url())),
});

const StoredSchema = v.object({
  /** One for each issuer and resource. The first is in use. */
  grants: v.array(GrantSchema),
  /** What a daemon was asked for and could not get, for `mcp-bridge login` to ask for. */
  unmet: v.optional(DemandSchema),
});

export type ClientIdentity = v.InferOutput<typeof ClientSchema>;
export type Grant = v.InferOutput<typeof GrantSchema>;
/** What a server's challenge asks for. */
export type Demand = v.InferOutput<typeof DemandSchema>;
export type StoredGrants = v.InferOutput<typeof StoredSchema>;
export type GrantKey = Pick<Grant, "issuer" | "resource">;

export function formatStored(stored: StoredGrants): string {
  return `${JSON.stringify({ version: VERSION, ...stored }, null, 2)}\n`;
}

/** Its errors are the bridge's own, since those of the parsers quote their input. */
export function parseStored(text: string): StoredGrants {
  const json = v.safeParse(v.pipe(v.string(), v.parseJson(), v.looseObject({ version: v.number() })), text);
  if (json.success && json.output.version !== VERSION) {
    throw new UnreadableCredentials(
      `they are in format ${json.output.version}, and this release reads format ${VERSION}`,
    );
  }
  const stored = v.safeParse(StoredSchema, json.output);
  if (!json.success || !stored.success) throw new UnreadableCredentials("they are damaged");
  return stored.output;
}

export function grantFor(stored: StoredGrants, { issuer, resource }: GrantKey): Grant | undefined {
  return stored.grants.find((grant) => grant.issuer === issuer && grant.resource === resource);
}

/** Puts a grant into use, in place of any other for its issuer and resource. */
export function withGrant(stored: StoredGrants, grant: Grant): StoredGrants {
  const replaced = grantFor(stored, grant);
  const others = stored.grants.filter((other) => other !== replaced);
  return { ...stored, grants: [grant, ...others].slice(0, GRANTS_KEPT) };
}

export function hasExpired(grant: Grant): boolean {
  return grant.expiresAt !== undefined && Date.now() >= grant.expiresAt;
}

export function authorizationOf(grant: Grant | undefined): string | undefined {
  return grant && `Bearer ${grant.accessToken}`;
}
