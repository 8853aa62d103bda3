// Finds out who issues a server's tokens.

import { buildDiscoveryUrls, checkResourceAllowed, computeScopeUnion } from "@modelcontextprotocol/client";
import type { OAuthSettings } from "../../../config/settings.ts";
import { excerpt } from "../failure.ts";
import type { Grant, GrantKey, StoredGrants } from "../storage/grants.ts";
import { DocumentSearch } from "./document-search.ts";
import { ProviderMetadata, ResourceMetadata } from "./documents.ts";

const RESOURCE_METADATA = "/.well-known/oauth-protected-resource";

/** A server's authorization server. It is plain data, so a login that is under way can be stored. */
export interface Authority extends GrantKey {
  /** Without it, there are only the default endpoints of 2025-03-26 to try. */
  readonly metadata: ProviderMetadata | undefined;
  /** Where the server's challenge said that its own metadata is. */
  readonly resourceMetadata: string | undefined;
  /** Whether the server has such metadata. */
  readonly described: boolean;
  /** False if nothing shows that there is an authorization server at all. */
  readonly published: boolean;
  /** The scopes that the server lists. */
  readonly scopes: readonly string[];
}

/** A server's URL as OAuth knows it: WebSocket servers publish their metadata over HTTP. */
export function httpUrl(url: URL): URL {
  return new URL(url.origin.replace(/^ws/, "http") + url.pathname + url.search);
}

/**
 * `named` is the metadata that the server's challenge names. With the grant in use, a document that is
 * missing now counts as an outage: it must cost no login, and send no token to a guessed address.
 */
export async function findAuthority(
  { url, oauth }: { readonly url: URL; readonly oauth: OAuthSettings },
  named: string | undefined,
  current?: Grant,
): Promise<Authority> {
  const server = httpUrl(url);
  const resourceMetadata = named ?? current?.resourceMetadata;
  const search = new DocumentSearch(oauth, server.origin);
  const own = (await search.first(resourceMetadataUrls(server, resourceMetadata), ResourceMetadata))
    ?.document;
  const resource = resourceOf(server, own?.resource, oauth);

  const listed = own?.authorization_servers ?? [];
  const address =
    listed.find((one) => sameIssuer(one, oauth.issuer)) ?? listed[0] ?? oauth.issuer ?? `${server.origin}/`;
  const metadata = await providerMetadata(search, address, oauth);
  const issuer = metadata?.issuer ?? address;
  const published = Boolean(own ?? metadata);

  const moved = current !== undefined && (current.issuer !== issuer || current.resource !== resource);
  if (search.outage && (moved || !metadata)) throw new Error(search.outage);
  if (!published && resourceMetadata !== undefined) {
    throw new Error("the resource metadata that the server names cannot be loaded");
  }
  if (!metadata && current && (current.hadMetadata ?? published)) {
    throw new Error("the authorization server's metadata cannot be loaded");
  }
  const scopes = own?.scopes_supported ?? [];
  return { issuer, resource, metadata, resourceMetadata, described: own !== undefined, published, scopes };
}

/** Who issued a grant. The server is not asked, since it may be gone, or name another by now. */
export async function issuerOf({ issuer, resource }: Grant, oauth: OAuthSettings): Promise<Authority> {
  const search = new DocumentSearch(oauth, URL.parse(resource)?.origin);
  const found = await providerMetadata(search, issuer, oauth);
  if (!found && search.outage) throw new Error(search.outage);
  const metadata = found?.issuer === issuer ? found : undefined;
  return {
    issuer,
    resource,
    metadata,
    resourceMetadata: undefined,
    described: false,
    published: true,
    scopes: [],
  };
}

/**
 * A configured client belongs to one authorization server, and the specification forbids its use at any other. That
 * is `oauth.issuer`, or else one that has given this client a token before. With neither there is only the server's
 * word, which is not enough for a secret: a server could name itself, and keep what it is sent.
 */
export function checkIssuer({ issuer }: Authority, oauth: OAuthSettings, { grants }: StoredGrants): void {
  const earlier = oauth.clientId === undefined ? [] : grants.map((grant) => grant.issuer);
  const trusted = oauth.issuer === undefined ? earlier : [oauth.issuer];
  if (trusted.includes(issuer)) return;
  const named = `its authorization server is ${excerpt(issuer)}`;
  const [expected] = trusted;
  if (expected !== undefined)
    throw new Error(`${named}, not ${excerpt(expected)}; if that is right, put it in oauth.issuer`);
  // With `metadataUrl`, the user has chosen the endpoints.
  if (sendsSecret(oauth) && oauth.metadataUrl === undefined)
    throw new Error(`it says that ${named}; if you registered oauth.clientId there, put it in oauth.issuer`);
}

/** Whether the client's proof would work elsewhere too. What a key signs is by default for its recipient alone. */
export function sendsSecret({ privateKey, assertionAudience, clientSecret }: OAuthSettings): boolean {
  return (privateKey === undefined ? clientSecret : assertionAudience) !== undefined;
}

/** All of these scopes, or with none, those that the server lists. */
export function scopeFor(authority: Authority, ...scopes: (string | undefined)[]): string | undefined {
  return computeScopeUnion(...scopes) ?? computeScopeUnion(...authority.scopes);
}

function resourceMetadataUrls({ origin, pathname, search }: URL, named: string | undefined): string[] {
  if (named !== undefined) return [named];
  return [origin + RESOURCE_METADATA + pathname.replace(/\/$/, "") + search, origin + RESOURCE_METADATA];
}

/** A server must not get tokens that are meant for another, unless `oauth.resource` names that other. */
function resourceOf(server: URL, declared: string | string[] | undefined, oauth: OAuthSettings): string {
  if (declared === undefined) return server.origin + server.pathname;
  const fits = (resource: string) =>
    resource === oauth.resource ||
    (URL.canParse(resource) &&
      checkResourceAllowed({ requestedResource: server, configuredResource: resource }));
  const resources = [declared].flat();
  const resource = resources.find(fits);
  if (resource !== undefined) return resource;
  const other = excerpt(resources.join(" "));
  throw new Error(
    `the server's metadata is for another resource, ${other}; if that is right, put it in oauth.resource`,
  );
}

/** Metadata must name the issuer that it was fetched for (RFC 8414, section 3.3), unless the user chose it. */
async function providerMetadata(
  search: DocumentSearch,
  issuer: string,
  { metadataUrl }: OAuthSettings,
): Promise<ProviderMetadata | undefined> {
  if (metadataUrl !== undefined) {
    const found = await search.first([metadataUrl], ProviderMetadata);
    if (!found)
      throw new Error(search.outage ?? "oauth.metadataUrl leads to no authorization server's metadata");
    return found.document;
  }
  const found = await search.first(
    buildDiscoveryUrls(issuer).map(({ url }) => url.href),
    ProviderMetadata,
  );
  if (!found || sameIssuer(issuer, found.document.issuer)) return found?.document;
  const mismatch = `the metadata of ${excerpt(issuer)} names another issuer, ${excerpt(found.document.issuer)}`;
  throw new Error(`${mismatch}; to trust it all the same, set oauth.metadataUrl to ${excerpt(found.url)}`);
}

/** Servers often list their issuer as a parsed URL, which adds a slash to a bare origin. */
function sameIssuer(listed: string, issuer: string | undefined): boolean {
  return listed === issuer || listed === `${issuer}/`;
}
