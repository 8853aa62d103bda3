/** The keys under a server's `oauth`: how the bridge logs in to it. */

import * as v from "valibot";
import { isSecure } from "../address.ts";
import {
  choice,
  dictionary,
  httpUrl,
  integer,
  key,
  matching,
  scalar,
  section,
  text,
  url,
} from "../values.ts";

const redirectUri = matching((text) => {
  const url = URL.parse(text);
  return url !== null && !url.hash && isSecure(url);
}, "must be an https:// URL, or one on loopback such as http://localhost:8787/callback");

/** What the bridge sets itself, or has another key for. */
const OWN_PARAMETER =
  /^(?:client_(?:id|secret|assertion\w*)|code|code_challenge\w*|code_verifier|grant_type|redirect_uri|refresh_token|resource|response_type|scope|state|subject_token)$/;

/** More parameters for a request to an authorization server. Of the bridge's own, only the `open` ones. */
export function oauthParameters(...open: string[]) {
  const isFree = v.check(
    (name: string) => open.includes(name) || !OWN_PARAMETER.test(name),
    ({ input }) => `must not set ${input}, which the bridge sets itself`,
  );
  return dictionary(v.pipe(text, isFree), scalar);
}

const keys = section({
  grant: key(
    "How to get a token.",
    choice(["authorization_code", "client_credentials", "token_exchange"]),
    "authorization_code",
  ),
  identity: key(
    "Whose login the server sees: one that all callers share, or each caller's own.",
    choice(["shared", "caller"]),
  ),
  issuer: key(
    "The only authorization server to use, exactly as its metadata names it. A clientSecret needs it.",
    httpUrl,
  ),
  metadataUrl: key("Where the authorization server's metadata is. It may name any issuer.", httpUrl),
  clientId: key("The id of a client that is registered already.", text),
  clientSecret: key("That client's secret.", text),
  tokenAuthMethod: key(
    "How the secret is sent. By default, the first of these that the provider lists.",
    choice(["client_secret_basic", "client_secret_post", "none"]),
  ),
  privateKey: key("That client's PEM key, for private_key_jwt.", text),
  signingAlgorithm: key("The algorithm of privateKey, such as ES256.", text),
  keyId: key("The id of privateKey, for a provider that wants kid.", text),
  certificate: key("The PEM certificate of privateKey, for a provider that wants x5t.", text),
  assertionAudience: key("The aud claim of what privateKey signs. The issuer by default.", text),
  clientMetadataUrl: key("The URL of a client ID metadata document.", url("https")),
  scope: key("The scopes to ask for, with spaces between them.", text),
  resource: key(
    "The resource parameter, or false for none. By default, the one in the server's metadata.",
    v.union([text, v.literal(false)], "must be a URI, or false"),
  ),
  authorizationParams: key("More parameters for the authorization request.", oauthParameters()),
  tokenParams: key("More parameters for token requests.", oauthParameters()),
  redirectUri: key(
    "The redirect URI that the client is registered for. On loopback, one without a port gets callbackPort.",
    redirectUri,
  ),
  callbackPort: key("The loopback port of the redirect URI. A free one by default.", integer(0, 65_535)),
  assumePkce: key("Logs in even if the authorization server does not declare PKCE.", v.boolean()),
  allowHttp: key("Allows an authorization server on plain HTTP beyond loopback.", v.boolean()),
});

export const oauth = v.pipe(
  keys,
  v.check(
    ({ grant, identity }) => identity !== "caller" || grant !== "client_credentials",
    'cannot have the identity "caller" with the grant client_credentials, which stands for no person',
  ),
  v.check(
    ({ grant, identity }) => identity !== "shared" || grant !== "token_exchange",
    'cannot have the identity "shared" with the grant token_exchange, which stands for each caller',
  ),
  v.check(
    ({ grant, clientId }) => grant !== "token_exchange" || clientId !== undefined,
    'needs "clientId" for the grant token_exchange',
  ),
  v.check(
    ({ privateKey, keyId, certificate, assertionAudience }) =>
      privateKey !== undefined || (keyId ?? certificate ?? assertionAudience) === undefined,
    'needs "privateKey", since it has "keyId", "certificate" or "assertionAudience"',
  ),
);
