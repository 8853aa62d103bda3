// The bridge as an OAuth protected resource (RFC 9728).

import type { IncomingMessage } from "node:http";
import type { JwtSettings } from "../../config/settings.ts";

export const METADATA_PATH = "/.well-known/oauth-protected-resource";
/** Nothing here can end a quoted header parameter. */
const HOST = /^[\w.:[\]-]+$/;

/** The URL that the client asked for, less its query. `proxied` says whether `X-Forwarded-*` is believed. */
export function requestedUrl(request: IncomingMessage, jwt: JwtSettings, proxied: boolean): URL {
  const forwarded = (name: string) =>
    proxied ? request.headers[`x-forwarded-${name}`]?.toString().split(",")[0]?.trim() : undefined;
  const host = forwarded("host") ?? request.headers.host ?? "";
  const secure =
    forwarded("proto") === "https" ||
    [jwt.audience].flat().some((audience) => URL.parse(audience)?.origin === `https://${host}`);
  const origin = HOST.test(host) ? URL.parse(`${secure ? "https" : "http"}://${host}`) : null;
  const url = origin ?? new URL(`http://localhost:${request.socket.localPort ?? 80}`);
  url.pathname = request.url?.split("?", 1)[0] ?? "/";
  return url;
}

export function metadataUrl(resource: URL): string {
  return resource.origin + METADATA_PATH + (resource.pathname === "/" ? "" : resource.pathname);
}

/** The document that `url` stands for, if it is a metadata URL. */
export function metadataAt(url: URL, jwt: JwtSettings): object | undefined {
  if (!isUnder(url.pathname, METADATA_PATH)) return undefined;
  const resource = url.origin + url.pathname.slice(METADATA_PATH.length);
  return {
    // Clients ask for a token for this resource, so it must be the audience wherever they accept that.
    resource: [jwt.audience].flat().find((audience) => isUnder(resource, audience)) ?? resource,
    authorization_servers: [jwt.issuer],
    ...(jwt.scopes.length > 0 && { scopes_supported: jwt.scopes }),
    bearer_methods_supported: ["header"],
  };
}

function isUnder(path: string, parent: string): boolean {
  return `${path}/`.startsWith(parent.endsWith("/") ? parent : `${parent}/`);
}
