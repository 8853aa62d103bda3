// Finds out who issues a server's tokens.

import {
  checkResourceAllowed,
  computeScopeUnion,
  discoverOAuthServerInfo,
  extractWWWAuthenticateParams,
  type OAuthServerInfo,
} from "@modelcontextprotocol/client";
import type { OAuthSettings } from "../../config/settings.ts";
import { fetchDocument } from "../fetch-document.ts";
import { excerpt } from "./failure.ts";
import type { Demand, GrantKey, Stored } from "./storage/grants.ts";

export interface Authority extends GrantKey {
  readonly info: OAuthServerInfo;
  readonly resourceMetadata: string | undefined;
  /** False if the server publishes nothing, and there are only the default endpoints of 2025-03-26 to try. */
  readonly published: boolean;
}

export function demandOf(challenge: string | undefined): Demand {
  // The SDK reads only a header's first challenge.
  const bearer = challenge?.match(/(?:^|,)\s*(Bearer .*)/i)?.[1] ?? "";
  const response = new Response(null, { headers: { "WWW-Authenticate": bearer } });
  const { scope, resourceMetadataUrl } = extractWWWAuthenticateParams(response);
  return { scope, resourceMetadata: resourceMetadataUrl?.href };
}

/** A server's URL as OAuth knows it: WebSocket servers publish their metadata over HTTP. */
export function httpUrl(url: URL): URL {
  return new URL(url.origin.replace(/^ws/, "http") + url.pathname + url.search);
}

export async function discover(url: URL, resourceMetadata: string | undefined): Promise<Authority> {
  const server = httpUrl(url);
  const info = await discoverOAuthServerInfo(server, {
    resourceMetadataUrl: resourceMetadata === undefined ? undefined : new URL(resourceMetadata),
    fetchFn: fetchDocument,
  });
  const published = Boolean(info.resourceMetadata ?? info.authorizationServerMetadata);
  if (!published && resourceMetadata !== undefined) {
    throw new Error("the resource metadata that the server names cannot be loaded");
  }
  const resource = info.resourceMetadata?.resource ?? server.origin + server.pathname;
  if (!checkResourceAllowed({ requestedResource: server, configuredResource: resource })) {
    throw new Error(`the server's metadata is for another resource, ${excerpt(resource)}`);
  }
  const issuer = info.authorizationServerMetadata?.issuer ?? info.authorizationServerUrl;
  return { issuer, resource, info, resourceMetadata, published };
}

/**
 * A configured client belongs to one authorization server, and its secret must go to no other. That is
 * `oauth.issuer`, or else one that has given this client a token before.
 */
export function checkIssuer({ issuer }: Authority, oauth: OAuthSettings, { grants }: Stored): void {
  const earlier = oauth.clientId === undefined ? [] : grants.map((grant) => grant.issuer);
  const trusted = oauth.issuer === undefined ? earlier : [oauth.issuer];
  const [expected] = trusted;
  if (expected === undefined || trusted.includes(issuer)) return;
  const change = `its authorization server is ${excerpt(issuer)}, not ${excerpt(expected)}`;
  throw new Error(`${change}; if that is right, put it in oauth.issuer`);
}

/** All of these scopes, or with none, those that the server lists. */
export function scopeFor({ info }: Authority, ...scopes: (string | undefined)[]): string | undefined {
  return (
    computeScopeUnion(...scopes) ?? computeScopeUnion(...(info.resourceMetadata?.scopes_supported ?? []))
  );
}
