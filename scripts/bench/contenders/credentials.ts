import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import type { Scope } from "../scope.ts";

const TEAMS = 100;

/** A rule for each team. Each caller of a crowd is in two of them. */
export function rulesOf(count: number): object[] {
  const tools = ["get_*", "list_*", "ech?"];
  return Array.from({ length: count }, (_, at) => ({
    claims: { "realm.teams": `team-${at}` },
    servers: ["ben*", "s*"],
    tools,
  }));
}

/** The bridge's `auth` settings, and a bearer token that they accept for each caller. */
export async function credentials(
  kind: "token" | "jwt",
  scope: Scope,
  callers = 1,
): Promise<{ auth: object; tokens: string[] }> {
  if (kind === "token") {
    const token = randomUUID();
    return { auth: { tokens: { bench: token } }, tokens: [token] };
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
  const sign = (_: unknown, at: number) => {
    const realm = { teams: [at, at * 7 + 1].map((team) => `team-${team % TEAMS}`) };
    const claims = new SignJWT({ iss: issuer, aud: audience, sub: `bench-${at}`, realm });
    return claims.setExpirationTime("1h").setProtectedHeader(header).sign(privateKey);
  };
  const tokens = await Promise.all(Array.from({ length: callers }, sign));
  return { auth: { jwt: { issuer, audience, jwksUri: `${issuer}/jwks` } }, tokens };
}
