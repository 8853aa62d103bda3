// The bridge as an OAuth client of one authorization server. It stores nothing.

import {
  auth,
  exchangeAuthorization,
  type OAuthClientInformationMixed,
  type OAuthClientProvider,
  type OAuthTokens,
  refreshAuthorization,
  validateAuthorizationResponseIssuer,
} from "@modelcontextprotocol/client";
import { isLoopback } from "../../config/address.ts";
import type { OAuthSettings } from "../../config/settings.ts";
import { isTransient } from "../../transport/http-client/status.ts";
import { fetchDocument } from "../fetch-document.ts";
import type { Authority } from "./authority.ts";
import type { Callback } from "./callback.ts";
import { excerpt, InsecureEndpoint } from "./failure.ts";
import { privateKeyJwt } from "./private-key.ts";
import type { Grant } from "./storage/grants.ts";

const EXPIRY_MARGIN_MS = 30_000;

interface AuthorizationRequest {
  /** Where the person must go. */
  readonly url: URL;
  /** Checks the authorization response, and trades its code for tokens. */
  redeem(response: URLSearchParams): Promise<Grant>;
}

/** What the SDK's `auth()` hands to its provider in one run. */
interface Handed {
  client?: OAuthClientInformationMixed | undefined;
  tokens?: OAuthTokens;
  codeVerifier?: string;
  url?: URL;
}

export class OAuthClient {
  readonly #authority: Authority;
  readonly #oauth: OAuthSettings;

  constructor(authority: Authority, oauth: OAuthSettings) {
    this.#authority = authority;
    this.#oauth = oauth;
  }

  /**
   * A client that is not configured registers anew each time. An old registration names another port, and
   * one that the server has dropped shows only as an error page, from which no redirect ever comes.
   */
  async requestAuthorization(scope: string | undefined, callback: Callback): Promise<AuthorizationRequest> {
    const { authorizationServerMetadata: metadata, authorizationServerUrl } = this.#authority.info;
    if (this.#authority.published && !metadata?.code_challenge_methods_supported) {
      throw new Error("the authorization server does not declare PKCE (code_challenge_methods_supported)");
    }
    const { clientId, clientMetadataUrl } = this.#oauth;
    const identified =
      clientId ?? (metadata?.client_id_metadata_document_supported ? clientMetadataUrl : undefined);
    if (metadata && !metadata.registration_endpoint && !identified) {
      throw new Error("the authorization server registers no clients; set oauth.clientId");
    }
    // The SDK checks only the token endpoint.
    checkSecure("authorization", metadata?.authorization_endpoint ?? authorizationServerUrl);
    if (!identified) checkSecure("registration", metadata?.registration_endpoint ?? authorizationServerUrl);
    const { client, codeVerifier, url } = await this.#run(scope, callback);
    if (!client || !codeVerifier || !url) throw new Error("no authorization request could be made");
    const redeem = async (response: URLSearchParams) => {
      const iss = response.get("iss") ?? undefined;
      // Another issuer's error must not even be shown (RFC 9207).
      validateAuthorizationResponseIssuer({
        iss,
        expectedIssuer: this.#authority.issuer,
        issParameterSupported: metadata?.authorization_response_iss_parameter_supported === true,
      });
      const authorizationCode = response.get("code");
      if (!authorizationCode) {
        const words = [response.get("error") ?? "no code", ...response.getAll("error_description")];
        throw new Error(`the authorization server answered ${excerpt(words.join(": "))}`);
      }
      const tokens = await exchangeAuthorization(authorizationServerUrl, {
        ...this.#tokenRequest(client),
        authorizationCode,
        codeVerifier,
        iss,
        redirectUri: callback.redirectUri,
      });
      return this.#grantOf(tokens, client, url.searchParams.get("scope") ?? undefined);
    };
    return { url, redeem };
  }

  async clientCredentials(scope: string | undefined): Promise<Grant> {
    const { client, tokens } = await this.#run(scope, undefined);
    if (!client || !tokens) throw new Error("the authorization server gave no token");
    return this.#grantOf(tokens, client, scope);
  }

  async refresh(grant: Grant, refreshToken: string): Promise<Grant> {
    const { id, secret, authMethod } = grant.client;
    const client = this.#configuredClient() ?? {
      client_id: id,
      client_secret: secret,
      token_endpoint_auth_method: authMethod,
    };
    const tokens = await refreshAuthorization(this.#authority.info.authorizationServerUrl, {
      ...this.#tokenRequest(client),
      refreshToken,
    });
    return this.#grantOf({ scope: grant.scope, ...tokens }, client, grant.requestedScope);
  }

  /** With a callback, it ends at the authorization URL. Without one, it ends with tokens. */
  async #run(scope: string | undefined, callback: Callback | undefined): Promise<Handed> {
    const { issuer, resource, info } = this.#authority;
    const handed: Handed = { client: this.#configuredClient() };
    const keep = (part: Handed) => void Object.assign(handed, part);
    const provider: OAuthClientProvider = {
      redirectUrl: callback?.redirectUri,
      clientMetadataUrl: this.#oauth.clientMetadataUrl,
      clientMetadata: {
        client_name: "mcp-bridge",
        application_type: "native",
        redirect_uris: callback ? [callback.redirectUri] : [],
        grant_types: callback ? ["authorization_code", "refresh_token"] : ["client_credentials"],
        response_types: callback ? ["code"] : [],
        token_endpoint_auth_method: this.#registeredAuthMethod(),
      },
      state: () => callback?.state ?? "",
      discoveryState: () => info,
      // Without metadata the SDK would name no resource. With it, this hook would add a slash to a bare origin.
      validateResourceURL: info.resourceMetadata ? undefined : async () => new URL(resource),
      clientInformation: () => handed.client && { ...handed.client, issuer },
      saveClientInformation: (client) => keep({ client }),
      tokens: () => undefined,
      saveTokens: (tokens) => keep({ tokens }),
      codeVerifier: () => handed.codeVerifier ?? "",
      saveCodeVerifier: (codeVerifier) => keep({ codeVerifier }),
      redirectToAuthorization: (url) => keep({ url }),
      prepareTokenRequest: (scope) =>
        new URLSearchParams({ grant_type: "client_credentials", ...(scope && { scope }) }),
      addClientAuthentication: this.#assertion(),
      // Its warnings quote the token endpoint.
      sdkLogger: {},
    };
    await auth(provider, { serverUrl: resource, scope, fetchFn: fetchDocument });
    return handed;
  }

  #configuredClient(): OAuthClientInformationMixed | undefined {
    const { clientId, clientSecret } = this.#oauth;
    return clientId === undefined ? undefined : { client_id: clientId, client_secret: clientSecret };
  }

  /** A program on a person's machine keeps no secret well, so it registers as a public client if it may. */
  #registeredAuthMethod(): string | undefined {
    const methods = this.#authority.info.authorizationServerMetadata?.token_endpoint_auth_methods_supported;
    return ["none", "client_secret_basic", "client_secret_post"].find(
      (method) => methods?.includes(method) ?? true,
    );
  }

  #assertion(): OAuthClientProvider["addClientAuthentication"] {
    const { clientId, privateKey, signingAlgorithm } = this.#oauth;
    if (clientId === undefined || privateKey === undefined) return undefined;
    return privateKeyJwt(clientId, privateKey, signingAlgorithm);
  }

  #tokenRequest(clientInformation: OAuthClientInformationMixed) {
    const { info, resource } = this.#authority;
    return {
      metadata: info.authorizationServerMetadata,
      resource,
      clientInformation,
      addClientAuthentication: this.#assertion(),
      fetchFn: fetchTokens,
    };
  }

  #grantOf(tokens: OAuthTokens, client: OAuthClientInformationMixed, requestedScope?: string): Grant {
    if (!/^[!-~]+$/.test(tokens.access_token)) throw new Error("the access token does not fit in a header");
    const { issuer, resource, resourceMetadata } = this.#authority;
    const lifeMs = (tokens.expires_in ?? 0) * 1000;
    return {
      issuer,
      resource,
      resourceMetadata,
      client: {
        id: client.client_id,
        secret: this.#oauth.clientId === undefined ? client.client_secret : undefined,
        authMethod: "token_endpoint_auth_method" in client ? client.token_endpoint_auth_method : undefined,
      },
      requestedScope,
      scope: tokens.scope ?? requestedScope,
      accessToken: tokens.access_token,
      refreshToken: tokens.refresh_token,
      expiresAt: lifeMs > 0 ? Date.now() + lifeMs - Math.min(EXPIRY_MARGIN_MS, lifeMs / 10) : undefined,
    };
  }
}

/** The SDK drops the status of a JSON error, and an outage would then pass for a refusal of the login. */
async function fetchTokens(url: string | URL, init?: RequestInit): Promise<Response> {
  const response = await fetchDocument(url, init);
  if (isTransient(response.status))
    throw new Error(`the authorization server answered HTTP ${response.status}`);
  return response;
}

function checkSecure(kind: string, endpoint: string): void {
  const url = URL.parse(endpoint);
  if (url?.protocol === "https:" || (url?.protocol === "http:" && isLoopback(url.hostname))) return;
  throw new InsecureEndpoint(`the ${kind} endpoint is neither HTTPS nor on loopback`);
}
