/** The keys under a server's `oauth`: how the bridge logs in to it. */
import { choice, httpUrl, integer, key, section, text, url } from "../values.ts";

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
  callbackPort: key("The loopback port of the redirect URI. A free one by default.", integer(0, 65_535)),
});
