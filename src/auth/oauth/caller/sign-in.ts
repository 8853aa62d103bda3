// A browser signs in at the issuer of the callers' JWTs, for an access token that says whose browser it is.

import * as openid from "openid-client";
import type { JwtSettings } from "../../../config/settings.ts";
import { BridgeError } from "../../../protocol/errors.ts";
import { fetchDocument } from "../../fetch-document.ts";
import { excerpt } from "../failure.ts";

/** What ties the two halves of one sign-in together. */
export interface SignInRequest {
  readonly redirectUri: string;
  readonly state: string;
  readonly codeVerifier: string;
}

export async function signInPage(jwt: JwtSettings, request: SignInRequest): Promise<URL> {
  return openid.buildAuthorizationUrl(await clientAt(jwt), {
    ...parametersOf(jwt),
    redirect_uri: request.redirectUri,
    state: request.state,
    code_challenge: await openid.calculatePKCECodeChallenge(request.codeVerifier),
    code_challenge_method: "S256",
  });
}

export async function accessTokenFrom(
  jwt: JwtSettings,
  request: SignInRequest,
  response: URLSearchParams,
): Promise<string> {
  const { resource } = parametersOf(jwt);
  const checks = { expectedState: request.state, pkceCodeVerifier: request.codeVerifier };
  const url = new URL(`${request.redirectUri}?${response}`);
  const client = await clientAt(jwt);
  const tokens = await openid
    .authorizationCodeGrant(client, url, checks, resource ? { resource } : {})
    .catch(failed);
  return tokens.access_token;
}

/** It asks for a token such as a client of the bridge would get. */
function parametersOf({ audience, scopes, signInParams }: JwtSettings): Record<string, string> {
  const resource = [audience].flat().find((one) => URL.canParse(one)) ?? "";
  const parameters = Object.entries({
    scope: [...new Set(["openid", ...scopes])].join(" "),
    resource,
    ...signInParams,
  });
  return Object.fromEntries(parameters.filter(([, value]) => value !== ""));
}

function clientAt({ issuer, clientId = "", clientSecret }: JwtSettings): Promise<openid.Configuration> {
  const authentication = clientSecret === undefined ? openid.None() : secretAuthentication(clientSecret);
  const discover = (algorithm: "oidc" | "oauth2") =>
    openid.discovery(new URL(issuer), clientId, undefined, authentication, {
      algorithm,
      // The settings have decided whether an issuer may be on plain HTTP.
      execute: issuer.startsWith("http:") ? [openid.allowInsecureRequests] : [],
      [openid.customFetch]: (url, init) => fetchDocument(url, init as RequestInit),
    });
  return discover("oidc")
    .catch((error) => discover("oauth2").catch(() => Promise.reject(error)))
    .catch(failed);
}

/** In the form if the issuer takes it there, since not every issuer decodes Basic authentication rightly. */
function secretAuthentication(secret: string): openid.ClientAuth {
  return (issuer, ...request) => {
    const inForm = issuer.token_endpoint_auth_methods_supported?.includes("client_secret_post");
    return (inForm ? openid.ClientSecretPost : openid.ClientSecretBasic)(secret)(issuer, ...request);
  };
}

function failed(cause: unknown): never {
  const refused =
    cause instanceof openid.ResponseBodyError || cause instanceof openid.AuthorizationResponseError;
  const { message } = BridgeError.from(
    cause instanceof Error && cause.cause instanceof Error ? cause.cause : cause,
  );
  throw new Error(
    `the sign-in failed: ${refused ? `the issuer answered ${excerpt(cause.error)}` : message}`,
    { cause },
  );
}
