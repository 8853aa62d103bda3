import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import type { Scope } from "../scope.ts";

/** The bridge's `auth` settings, and a bearer token that they accept. */
export async function credentials(
  kind: "token" | "jwt",
  scope: Scope,
): Promise<{ auth: object; token: string }> {
  if (kind === "token") {
    const token = randomUUID();
    return { auth: { tokens: { bench: token } }, token };
  }
  const header = { alg: "RS256", kid: "bench" };
  const { publicKey, privateKey } = await generateKeyPair(header.alg);
  const keys = JSON.stringify({ keys: [{ ...(await exportJWK(publicKey)), ...header }] });
  const server = createServer((_, response) =>
    response.setHeader("content-type", "application/json").end(keys),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  scope.defer(() => server.close().closeAllConnections());

  const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const audience = "http://127.0.0.1/mcp";
  const claims = new SignJWT({ iss: issuer, aud: audience, sub: "bench" }).setExpirationTime("1h");
  const token = await claims.setProtectedHeader(header).sign(privateKey);
  return { auth: { jwt: { issuer, audience, jwksUri: `${issuer}/jwks` } }, token };
}
