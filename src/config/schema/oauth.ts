/** The keys under a server's `oauth`: how the bridge logs in to it. */
import { isLoopback } from "../address.ts";
import { choice, httpUrl, integer, key, matching, section, text, url } from "../values.ts";

const redirectUri = matching((text) => {
  const url = URL.parse(text);
  return (
    !url?.hash && (url?.protocol === "https:" || (url?.protocol === "http:" && isLoopback(url.hostname)))
  );
}, "must be an https:// URL, or one on loopback such as http://localhost:8787/callback");

export const oauth = section({
  grant: key(
    "How to get a token.",
    choice(["authorization_code", "client_credentials"]),
    "authorization_code",
  ),
  issuer: key("The only authorization server to use, exactly as its metadata names it.", httpUrl),
  clientId: key("The id of a client that is registered already.", text),
  clientSecret: key("That client's secret.", text),
  privateKey: key("That client's PEM key, for private_key_jwt.", text),
  signingAlgorithm: key("The algorithm of privateKey, such as ES256.", text),
  clientMetadataUrl: key("The URL of a client ID metadata document.", url("https")),
  scope: key("The scopes to ask for, with spaces between them.", text),
  redirectUri: key(
    "The redirect URI that the client is registered for. On loopback, one without a port gets callbackPort.",
    redirectUri,
  ),
  callbackPort: key("The loopback port of the redirect URI. A free one by default.", integer(0, 65_535)),
});
