import { createPrivateKey, type KeyObject } from "node:crypto";
import { type AddClientAuthentication, createPrivateKeyJwtAuth } from "@modelcontextprotocol/client";

/** By curve, or else by type of key. */
const ALGORITHMS: Readonly<Record<string, string>> = {
  prime256v1: "ES256",
  secp384r1: "ES384",
  secp521r1: "ES512",
  ed25519: "EdDSA",
};

/** Authenticates token requests with a signed assertion (RFC 7523). */
export function privateKeyJwt(clientId: string, pem: string, algorithm?: string): AddClientAuthentication {
  const key = readKey(pem);
  const kind = key.asymmetricKeyDetails?.namedCurve ?? key.asymmetricKeyType ?? "";
  return createPrivateKeyJwtAuth({
    issuer: clientId,
    subject: clientId,
    // As PEM, the SDK would take only PKCS #8, and no Ed25519.
    privateKey: key.export({ format: "jwk" }),
    alg: algorithm ?? ALGORITHMS[kind] ?? "RS256",
  });
}

function readKey(pem: string): KeyObject {
  try {
    return createPrivateKey(pem);
  } catch {
    throw new Error("oauth.privateKey is not an unencrypted private key in PEM form");
  }
}
