// The bridge as an OAuth client of one authorization server. It stores nothing.

import {
  computeScopeUnion,
  startAuthorization,
  validateAuthorizationResponseIssuer,
} from "@modelcontextprotocol/client";
import { isLoopback } from "../../../config/address.ts";
import type { OAuthSettings } from "../../../config/settings.ts";
import { BridgeError } from "../../../protocol/errors.ts";
import type { ClientIdentity, Grant } from "../storage/grants.ts";
import type { Authority } from "./authority.ts";
import { type ClientProof, proofsOf } from "./client-authentication.ts";
import { ErrorAnswer, Registration, read, Tokens } from "./documents.ts";
import { endpointOf, post } from "./endpoints.ts";
import { ProviderRefusal } from "./refusal.ts";

const EXPIRY_MARGIN_MS = 30_000;
/** A program on a person's machine keeps no secret well, so it registers as a public client if it may. */
const REGISTERED_METHODS = ["none", "client_secret_basic", "client_secret_post"];

type Parameters = Readonly<Record<string, string | undefined>>;

/** Where the browser comes back, and how its answer is recognised. */
export interface Redirect {
  readonly redirectUri: string;
  readonly state: string;
}

/** What must be kept while the person is away. */
export interface PendingAuthorization {
  readonly client: ClientIdentity;
  readonly codeVerifier: string;
  readonly redirectUri: string;
  readonly scope: string | undefined;
}

/** A caller's JWT, to be exchanged. */
export interface SubjectToken {
  readonly token: string;
  /** Milliseconds since 1970. */
  readonly expiresAt: number;
}

/** A login failed before it had a client to log in with. */
export class Unregistered extends Error {
  override readonly name = "Unregistered";
}

export class OAuthClient {
  readonly #authority: Authority;
  readonly #oauth: OAuthSettings;

  constructor(authority: Authority, oauth: OAuthSettings) {
    this.#authority = authority;
    this.#oauth = oauth;
  }

  /** Gives the page where the person must go. */
  async requestAuthorization(
    wanted: string | undefined,
    { redirectUri, state }: Redirect,
  ): Promise<{ url: URL; pending: PendingAuthorization }> {
    const { issuer, metadata, published } = this.#authority;
    if (
      published &&
      !this.#oauth.assumePkce &&
      !metadata?.code_challenge_methods_supported?.includes("S256")
    ) {
      const fault =
        "the authorization server does not declare PKCE (S256 in code_challenge_methods_supported)";
      throw new Error(`${fault}; if it has PKCE all the same, set oauth.assumePkce`);
    }
    const offline = wanted !== undefined && metadata?.scopes_supported?.includes("offline_access");
    const scope = offline ? computeScopeUnion(wanted, "offline_access") : wanted;
    const [page, token] = [this.#endpoint("authorization"), this.#endpoint("token")];
    const client = await this.#identify(redirectUri, scope);

    const { authorizationUrl: url, codeVerifier } = await startAuthorization(issuer, {
      metadata: {
        issuer,
        authorization_endpoint: page.href,
        token_endpoint: token.href,
        response_types_supported: ["code"],
      },
      clientInformation: { client_id: client.id },
      redirectUrl: redirectUri,
      resource: this.#resource,
      scope,
      state,
    });
    for (const [name, value] of Object.entries(this.#oauth.authorizationParams ?? {})) {
      if (value === "") url.searchParams.delete(name);
      else url.searchParams.set(name, value);
    }
    return { url, pending: { client, codeVerifier, redirectUri, scope } };
  }

  /** Checks the authorization response, and trades its code for tokens. */
  async redeem(pending: PendingAuthorization, response: URLSearchParams): Promise<Grant> {
    const { issuer, metadata } = this.#authority;
    // Another issuer's error must not even be shown (RFC 9207).
    validateAuthorizationResponseIssuer({
      iss: response.get("iss") ?? undefined,
      expectedIssuer: issuer,
      issParameterSupported: metadata?.authorization_response_iss_parameter_supported === true,
    });
    const code = response.get("code");
    if (!code) {
      const answer = read(ErrorAnswer, Object.fromEntries(response)) ?? { error: "no code" };
      throw new ProviderRefusal(answer, this.#oauth, true);
    }
    const { client, codeVerifier, redirectUri, scope } = pending;
    const request = {
      grant_type: "authorization_code",
      code,
      code_verifier: codeVerifier,
      redirect_uri: redirectUri,
    };
    return this.#requestGrant(client, request, scope);
  }

  clientCredentials(scope: string | undefined): Promise<Grant> {
    return this.#requestGrant(
      { id: this.#oauth.clientId ?? "" },
      { grant_type: "client_credentials", scope },
      scope,
    );
  }

  /** RFC 8693. The token is renewed when the one that it stands for expires, at the latest. */
  async exchange({ token, expiresAt }: SubjectToken, scope: string | undefined): Promise<Grant> {
    const request = {
      grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
      subject_token: token,
      subject_token_type: "urn:ietf:params:oauth:token-type:access_token",
      scope,
    };
    const grant = await this.#requestGrant({ id: this.#oauth.clientId ?? "" }, request, scope);
    return {
      ...grant,
      refreshToken: undefined,
      expiresAt: Math.min(grant.expiresAt ?? expiresAt, expiresAt),
    };
  }

  /** RFC 7009. False if the provider offers no revocation. */
  async revoke({ client, refreshToken, accessToken }: Grant): Promise<boolean> {
    const url = endpointOf("revocation", this.#authority, this.#oauth);
    if (!url) return false;
    const revoke = (token: string, token_type_hint: string) =>
      this.#postAs(client, url, { token, token_type_hint });
    if (refreshToken) await revoke(refreshToken, "refresh_token");
    // Many providers revoke only refresh tokens, or have just revoked this one along with it.
    await revoke(accessToken, "access_token").catch((error) => {
      if (!refreshToken) throw error;
    });
    return true;
  }

  async refresh(grant: Grant, refreshToken: string): Promise<Grant> {
    // Without a resource, only the scope tells Entra which API the token is for. Other providers refuse one.
    const scope = this.#resource === undefined ? grant.requestedScope : undefined;
    const request = { grant_type: "refresh_token", refresh_token: refreshToken, scope };
    const next = await this.#requestGrant(grant.client, request, grant.requestedScope, grant.scope);
    return { ...next, loginId: grant.loginId, refreshToken: next.refreshToken ?? refreshToken };
  }

  get #resource(): string | undefined {
    return (this.#oauth.resource ?? this.#authority.resource) || undefined;
  }

  #endpoint(kind: "authorization" | "registration" | "token"): URL {
    const url = endpointOf(kind, this.#authority, this.#oauth);
    if (!url) throw new Error(`the authorization server has no ${kind} endpoint`);
    return url;
  }

  /**
   * A client that is not configured registers anew each time. An old registration names another port, and
   * one that the provider has dropped shows only as an error page, from which no redirect ever comes.
   */
  async #identify(redirectUri: string, scope: string | undefined): Promise<ClientIdentity> {
    const { metadata } = this.#authority;
    const { clientId, clientMetadataUrl, tokenAuthMethod } = this.#oauth;
    const id = clientId ?? (metadata?.client_id_metadata_document_supported ? clientMetadataUrl : undefined);
    if (id !== undefined) return { id };

    const supported = metadata?.token_endpoint_auth_methods_supported ?? REGISTERED_METHODS;
    const method = tokenAuthMethod ?? REGISTERED_METHODS.find((method) => supported.includes(method));
    const request = {
      client_name: "mcp-bridge",
      application_type: isLoopback(new URL(redirectUri).hostname) ? "native" : "web",
      redirect_uris: [redirectUri],
      grant_types: ["authorization_code", "refresh_token"],
      response_types: ["code"],
      token_endpoint_auth_method: method,
      scope,
    };
    try {
      const client = read(Registration, await post(this.#endpoint("registration"), request, this.#oauth));
      if (!client) throw new Error("the answer is malformed");
      return {
        id: client.client_id,
        secret: client.client_secret,
        authMethod: client.token_endpoint_auth_method,
      };
    } catch (cause) {
      const { message } = BridgeError.from(cause);
      throw new Unregistered(`no client could be registered (${message}); set oauth.clientId`, { cause });
    }
  }

  async #requestGrant(
    client: ClientIdentity,
    request: Parameters,
    requestedScope: string | undefined,
    assumedScope = requestedScope,
  ): Promise<Grant> {
    const form = { ...request, resource: this.#resource, ...this.#oauth.tokenParams };
    const tokens = read(Tokens, await this.#postAs(client, this.#endpoint("token"), form));
    if (!tokens) throw new Error("the authorization server's answer is malformed");
    if (!/^[!-~]+$/.test(tokens.access_token)) throw new Error("the access token does not fit in a header");
    const { issuer, resource, resourceMetadata, metadata } = this.#authority;
    const lifeMs = (tokens.expires_in ?? 0) * 1000;
    return {
      issuer,
      resource,
      resourceMetadata,
      hadMetadata: metadata !== undefined,
      client,
      requestedScope,
      scope: tokens.scope ?? assumedScope,
      accessToken: tokens.access_token,
      refreshToken: tokens.refresh_token,
      expiresAt: lifeMs > 0 ? Date.now() + lifeMs - Math.min(EXPIRY_MARGIN_MS, lifeMs / 10) : undefined,
    };
  }

  /** Sends a form with the client's proof. Empty parameters are left out. */
  async #postAs(client: ClientIdentity, url: URL, parameters: Parameters): Promise<Record<string, unknown>> {
    const send = ({ form, authorization }: ClientProof) => {
      const given = Object.entries({ ...parameters, ...form }).filter(
        (entry): entry is [string, string] => !!entry[1],
      );
      return post(url, new URLSearchParams(given), this.#oauth, authorization);
    };
    const [proof, other] = await proofsOf(client, this.#authority, this.#oauth);
    try {
      return await send(proof);
    } catch (error) {
      if (other && error instanceof ProviderRefusal && error.code.includes("client")) return send(other);
      throw error;
    }
  }
}
