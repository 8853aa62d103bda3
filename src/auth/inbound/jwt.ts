import {
  createLocalJWKSet,
  createRemoteJWKSet,
  customFetch,
  errors,
  type JSONWebKeySet,
  type JWTPayload,
  type JWTVerifyGetKey,
  type JWTVerifyOptions,
  jwtVerify,
} from "jose";
import { isSecure } from "../../config/address.ts";
import type { JwtSettings } from "../../config/settings.ts";
import type { Caller } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { Logger } from "../../telemetry/log.ts";
import { fetchDocument } from "../fetch-document.ts";
import { jwtCaller } from "./caller-names.ts";

/** After a failure, requests cannot make the bridge call the issuer more often than this. */
const RETRY_MS = 1000;

export type Validity =
  | { readonly kind: "valid"; readonly caller: Caller; readonly expiresAt: number }
  | { readonly kind: "invalid"; readonly problem: string }
  | { readonly kind: "expired" }
  | { readonly kind: "lacking"; readonly scopes: readonly string[] };

/** The verifier rejects only if the issuer's keys cannot be had, which is no fault of the token. */
export function createJwtVerifier(jwt: JwtSettings, log: Logger): (token: string) => Promise<Validity> {
  const { issuer, audience, leewayMs } = jwt;
  const options = {
    issuer,
    audience: [audience].flat(),
    clockTolerance: leewayMs / 1000,
    requiredClaims: ["exp", "sub"],
  };
  const keys = issuerKeys(jwt, log);
  return async (token) => {
    try {
      const { payload } = await verify(token, keys, options);
      const { sub, exp = 0 } = payload;
      if (typeof sub !== "string" || sub === "") return { kind: "invalid", problem: "it has no subject" };
      const granted = scopesIn(payload);
      const scopes = jwt.scopes.filter((scope) => !granted.includes(scope));
      if (scopes.length > 0) return { kind: "lacking", scopes };
      return {
        kind: "valid",
        caller: { name: jwtCaller(issuer, sub), claims: payload, token },
        expiresAt: exp * 1000 + leewayMs,
      };
    } catch (error) {
      if (error instanceof BridgeError) throw error;
      if (error instanceof errors.JWTExpired) return { kind: "expired" };
      return { kind: "invalid", problem: problemOf(error) };
    }
  };
}

/** RFC 9068 has them in `scope`, with spaces between. Entra and Okta use `scp`, and Okta a list. */
function scopesIn({ scope, scp }: JWTPayload): string[] {
  return [scope, scp].flat().flatMap((text) => (typeof text === "string" ? text.split(" ") : []));
}

/** A token without a `kid` may match several keys, and jose leaves it to us to try them. */
async function verify(token: string, keys: JWTVerifyGetKey, options: JWTVerifyOptions) {
  try {
    return await jwtVerify(token, keys, options);
  } catch (error) {
    if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
    for await (const key of error) {
      try {
        return await jwtVerify(token, key, options);
      } catch (fault) {
        if (!(fault instanceof errors.JWSSignatureVerificationFailed)) throw fault;
      }
    }
    throw error;
  }
}

/** In the bridge's own words, since jose quotes parts of some tokens. */
function problemOf(error: unknown): string {
  if (error instanceof errors.JWTClaimValidationFailed) {
    return `its ${error.claim} claim is ${error.reason === "missing" ? "missing" : "not accepted"}`;
  }
  return "the issuer did not sign it";
}

/** The issuer's key set as it is now. Rejects with `issuer_unavailable`. */
export async function fetchSigningKeys({ issuer, jwksUri, allowHttp }: JwtSettings): Promise<JSONWebKeySet> {
  try {
    const url = new URL(jwksUri ?? (await discoverJwksUri(issuer)));
    if (!allowHttp && !isSecure(url))
      throw new Error("they are on plain HTTP; set auth.jwt.allowHttp to accept that");
    const response = await fetchDocument(url);
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    // jose would find a malformed set too, but report it like a bad token.
    return createLocalJWKSet(Object(await response.json())).jwks();
  } catch (cause) {
    const message = `The signing keys of ${issuer} are unavailable: ${BridgeError.from(cause).message}`;
    const details = { retryable: true, headers: { "Retry-After": String(RETRY_MS / 1000) } };
    throw new BridgeError("issuer_unavailable", message, details, { cause });
  }
}

function issuerKeys(jwt: JwtSettings, log: Logger): JWTVerifyGetKey {
  let failure: { readonly at: number; readonly error: BridgeError } | undefined;

  async function download(): Promise<Response> {
    if (failure && Date.now() < failure.at + RETRY_MS) throw failure.error;
    try {
      return Response.json(await fetchSigningKeys(jwt));
    } catch (cause) {
      failure = { at: Date.now(), error: BridgeError.from(cause) };
      log.warn(failure.error.message);
      throw failure.error;
    }
  }

  // jose decides when to download, and `download` from where: the URL given here is never used.
  return createRemoteJWKSet(new URL("about:blank"), { [customFetch]: download });
}

/** Unlike a client, a verifier needs no endpoints, and issuers such as Kubernetes publish none. */
async function discoverJwksUri(issuer: string): Promise<string> {
  const { origin, pathname } = new URL(issuer);
  const path = pathname.replace(/\/$/, "");
  for (const url of [
    `${origin}${path}/.well-known/openid-configuration`,
    `${origin}/.well-known/oauth-authorization-server${path}`,
  ]) {
    const response = await fetchDocument(url);
    const metadata: Record<string, unknown> = Object(await response.json().catch(() => undefined));
    if (metadata.issuer === issuer && typeof metadata.jwks_uri === "string") return metadata.jwks_uri;
  }
  throw new Error("no metadata with that issuer and a jwks_uri was found; set auth.jwt.jwksUri");
}
