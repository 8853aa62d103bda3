// How a client proves itself at the token and revocation endpoints.

import { createPrivateKey, hash, randomUUID, X509Certificate } from "node:crypto";
import { selectClientAuthMethod } from "@modelcontextprotocol/client";
import type { OAuthSettings } from "../../../config/settings.ts";
import { lazy } from "../../../runtime/lazy.ts";
import type { ClientIdentity } from "../storage/grants.ts";
import type { Authority } from "./authority.ts";

const loadJose = lazy(() => import("jose"));

/** By curve, or else by type of key. */
const ALGORITHMS: Readonly<Record<string, string>> = {
  prime256v1: "ES256",
  secp384r1: "ES384",
  secp521r1: "ES512",
  ed25519: "EdDSA",
};

/** What one request carries. */
export interface ClientProof {
  readonly authorization?: string;
  readonly form?: Readonly<Record<string, string>>;
}

/** The proof to send, and any other to try if the provider refuses that one. */
export async function proofsOf(
  client: ClientIdentity,
  { issuer, metadata }: Authority,
  oauth: OAuthSettings,
): Promise<[ClientProof, ClientProof?]> {
  const client_id = client.id;
  if (oauth.privateKey !== undefined) {
    const client_assertion = await signAssertion(client_id, issuer, oauth.privateKey, oauth);
    const client_assertion_type = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
    return [{ form: { client_id, client_assertion, client_assertion_type } }];
  }
  const client_secret = oauth.clientSecret ?? client.secret;
  const method =
    oauth.tokenAuthMethod ??
    selectClientAuthMethod(
      { client_id, client_secret, token_endpoint_auth_method: client.authMethod },
      metadata?.token_endpoint_auth_methods_supported ?? [],
    );
  if (method === "none" || client_secret === undefined) return [{ form: { client_id } }];
  if (method === "client_secret_post") return [{ form: { client_id, client_secret } }];

  // RFC 6749, section 2.3.1, wants both parts form-encoded, but some providers never decode them.
  const encoded = `${encodeURIComponent(client_id)}:${encodeURIComponent(client_secret)}`;
  const plain = `${client_id}:${client_secret}`;
  return encoded === plain ? [basic(plain)] : [basic(encoded), basic(plain)];
}

function basic(pair: string): ClientProof {
  return { authorization: `Basic ${Buffer.from(pair).toString("base64")}` };
}

/** RFC 7523. The SDK's signer cannot say which key signed, and Entra and Okta need to know. */
async function signAssertion(
  clientId: string,
  issuer: string,
  pem: string,
  oauth: OAuthSettings,
): Promise<string> {
  const { SignJWT } = await loadJose();
  const key = readPem("oauth.privateKey is not an unencrypted private key", () => createPrivateKey(pem));
  const kind = key.asymmetricKeyDetails?.namedCurve ?? key.asymmetricKeyType ?? "";
  const alg = oauth.signingAlgorithm ?? ALGORITHMS[kind] ?? "RS256";
  return new SignJWT({
    iss: clientId,
    sub: clientId,
    aud: oauth.assertionAudience ?? issuer,
    jti: randomUUID(),
  })
    .setProtectedHeader({ alg, typ: "JWT", kid: oauth.keyId, ...thumbprintsOf(oauth.certificate) })
    .setIssuedAt()
    .setExpirationTime("5m")
    .sign(key);
}

function thumbprintsOf(pem: string | undefined) {
  if (pem === undefined) return undefined;
  const { raw } = readPem("oauth.certificate is not a certificate", () => new X509Certificate(pem));
  return { x5t: hash("sha1", raw, "base64url"), "x5t#S256": hash("sha256", raw, "base64url") };
}

function readPem<T>(problem: string, parse: () => T): T {
  try {
    return parse();
  } catch (cause) {
    throw new Error(`${problem} in PEM form`, { cause });
  }
}
