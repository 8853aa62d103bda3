/** What other programs say about logging in to a server, put into the bridge's `oauth`. */
import { isRecord } from "../../protocol/json/bytes.ts";
import type { Blame, Warn } from "../error.ts";
import type { Keys, Program } from "./source.ts";

const CURSOR_REDIRECT = "http://localhost:8787/callback";
/** The port is `callbackPort`, or a free one. */
const CLAUDE_CODE_REDIRECT = "http://localhost/callback";
const ORIGIN = /^https?:\/\/[^/]+/;

/** Gemini CLI's switch, and the state of a login that Cline keeps in its file. The bridge has its own. */
const IGNORED = [
  "enabled",
  "authorizationRequired",
  "clientInformation",
  "codeVerifier",
  "discoveryState",
  "lastAuthenticatedAt",
  "lastError",
  "redirectUrl",
  "tokens",
];
const ENDPOINTS = ["authorizationUrl", "tokenUrl", "registrationUrl"];
const INBOUND_AUTH = ["tokens", "jwt", "callerHeader", "trustedProxies", "anonymous"];
const OWN_WAY = "is a way to authenticate that the bridge does not have. Use headers or oauth in its place";

export function withOAuth(entry: Keys, program: Program | undefined, broken: Blame, warn: Warn): Keys {
  const { authProviderType = "dynamic_discovery", headersHelper, oidc, ...usable } = entry;
  if (authProviderType !== "dynamic_discovery") throw broken(["authProviderType"], OWN_WAY);
  if (headersHelper || oidc) throw broken([oidc ? "oidc" : "headersHelper"], OWN_WAY);

  const { oauth: written = {}, oauthClient, oauthClientId, oauthScopes, oauthGrantType, ...others } = usable;
  // The schema reports an `oauth` of the wrong shape.
  if (!isRecord(written)) return { ...others, oauth: written };
  const { auth, ...rest } = others;
  const cursor = isRecord(auth) && "CLIENT_ID" in auth ? auth : undefined;
  const oauth = withoutUnset({
    clientId: oauthClientId ?? cursor?.CLIENT_ID,
    clientSecret: cursor?.CLIENT_SECRET,
    scope: spaced(oauthScopes ?? cursor?.scopes),
    grant: oauthGrantType,
    ...(isRecord(oauthClient) && oauthClient),
    ...fromSection(written, warn),
  });
  if (oauthGrantType === "client_credentials" && !oauth.clientSecret && !oauth.privateKey)
    throw broken(
      ["oauthGrantType"],
      "needs the secret that Copilot CLI keeps in the keychain; set oauth.clientSecret",
    );

  // A client is registered for the redirect URI that its program sends.
  if (cursor && oauth.callbackPort === undefined) oauth.redirectUri ??= CURSOR_REDIRECT;
  else if (program === "claude-code" && "url" in entry) oauth.redirectUri ??= CLAUDE_CODE_REDIRECT;

  // The bridge's own `auth` stays, to be refused as out of place: its author expects callers to be checked.
  if (isRecord(auth) && INBOUND_AUTH.some((key) => key in auth)) return { ...others, oauth };
  if (auth && !cursor) warn(["auth"], "has no CLIENT_ID, and has no effect");
  return { ...rest, oauth };
}

/** The keys that Claude Code, Gemini CLI and Cline put inside `oauth`. */
function fromSection(section: Keys, warn: Warn): Keys {
  const { scopes, audiences, authServerMetadataUrl, tokenParamName, ...rest } = section;
  const theirs: Record<string, unknown> = { scope: spaced(scopes), metadataUrl: authServerMetadataUrl };
  const audience = spaced(audiences);
  if (audience) theirs.authorizationParams = { audience };
  if (tokenParamName) warn(["oauth", "tokenParamName"], "is ignored: the token is sent in a header");

  const endpoint = ENDPOINTS.find((key) => rest[key]);
  if (endpoint && !rest.issuer) {
    warn(
      ["oauth", endpoint],
      "is not used: the bridge finds the endpoints from the issuer. Name it in oauth.issuer",
    );
    // The file says where the secret may go, so the server must not name another place.
    if (rest.clientSecret) theirs.issuer = ORIGIN.exec(String(rest[endpoint]))?.[0] ?? rest[endpoint];
  }
  const ours = Object.entries(rest).filter(([key]) => !IGNORED.includes(key) && !ENDPOINTS.includes(key));
  return withoutUnset({ ...theirs, ...Object.fromEntries(ours) });
}

function spaced(words: unknown): unknown {
  return (Array.isArray(words) ? words.join(" ") : words) || undefined;
}

function withoutUnset(keys: Keys): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(keys).filter(([, value]) => value !== undefined && value !== null),
  );
}
