// A strict OAuth 2.1 authorization server. It rotates refresh tokens, and a reused one ends its family.
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { type CryptoKey, exportJWK, generateKeyPair, jwtVerify, SignJWT } from "jose";

/** A `$BROWSER` whose person agrees to everything. */
export const AGREEING_BROWSER = `${JSON.stringify(process.execPath)} -e "fetch(process.argv[1])"`;
/** A `$BROWSER` that opens nothing, as on a machine reached over SSH. */
export const NO_BROWSER = `${JSON.stringify(process.execPath)} -e "process.exit(3)"`;

export type AuthorizationServer = Awaited<ReturnType<typeof startAuthorizationServer>>;

interface Client {
  secret?: string;
  publicKey?: CryptoKey;
  redirectUris?: string[];
}

interface Family {
  clientId: string;
  scope: string;
  resource: string | null;
  subject?: string;
}

export async function serve(listener: RequestListener) {
  const server = createServer(listener).listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return {
    origin: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    closeIdleConnections: () => server.closeIdleConnections(),
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}

export async function startAuthorizationServer() {
  const keys = await generateKeyPair("ES256");
  const clients = new Map<string, Client>();
  const codes = new Map<string, { family: Family; request: URLSearchParams }>();
  const accessTokens = new Map<string, Family>();
  const refreshTokens = new Map<string, { family: Family; spent: boolean }>();
  const ended = new Set<Family>();

  /** What it has seen and given out. */
  const seen = {
    paths: [] as string[],
    registrations: [] as Record<string, unknown>[],
    authorizations: [] as URLSearchParams[],
    tokenRequests: [] as URLSearchParams[],
    secrets: [] as string[],
  };
  /** A test may change these at any time. */
  const behaviour = {
    metadata: {} as Record<string, unknown>,
    /** Replaces parameters of the redirect. */
    redirect: {} as Record<string, string>,
    /** Who is at the browser. */
    person: "somebody",
    /** Replaces members of a token response. */
    tokens: {} as Record<string, unknown>,
    /** Whether Basic authentication is form-encoded, as RFC 6749 wants. */
    decodesBasic: true,
    /** Runs before each answer, and may replace it. */
    intercept: (
      _path: string,
      _form: URLSearchParams,
    ): Response | undefined | Promise<Response | undefined> => undefined,
  };

  function secret(kind: string) {
    seen.secrets.push(`${kind}-${randomUUID()}`);
    return String(seen.secrets.at(-1));
  }

  // Some real servers repeat what they were sent, so the bridge must not pass their words on.
  const refuse = (error: string, sent: unknown) =>
    Response.json({ error, error_description: `Not accepted: ${sent}` }, { status: 400 });

  function register(metadata: Record<string, unknown>) {
    seen.registrations.push(metadata);
    const id = randomUUID();
    const client_secret = metadata.token_endpoint_auth_method === "none" ? undefined : secret("secret");
    clients.set(id, { secret: client_secret, redirectUris: metadata.redirect_uris as string[] });
    return Response.json({ ...metadata, client_id: id, client_secret }, { status: 201 });
  }

  function authorize(request: URLSearchParams) {
    seen.authorizations.push(request);
    const clientId = String(request.get("client_id"));
    const redirectUri = String(request.get("redirect_uri"));
    const client = clients.get(clientId);
    if (!client || client.redirectUris?.includes(redirectUri) === false)
      return refuse("invalid_client", clientId);
    const code = secret("code");
    const family = {
      clientId,
      scope: request.get("scope") ?? "",
      resource: request.get("resource"),
      subject: behaviour.person,
    };
    codes.set(code, { family, request });
    const query = { code, state: String(request.get("state")), iss: issuer, ...behaviour.redirect };
    return Response.redirect(`${redirectUri}?${new URLSearchParams(query)}`);
  }

  function basicOf(authorization: string) {
    const pair = atob(authorization.slice("Basic ".length));
    return behaviour.decodesBasic ? decodeURIComponent(pair.replaceAll("+", " ")) : pair;
  }

  async function authenticate(form: URLSearchParams, authorization = "") {
    const assertion = form.get("client_assertion");
    for (const [id, client] of clients) {
      if (client.publicKey) {
        const claims = { issuer: id, subject: id, audience: issuer };
        if (await jwtVerify(assertion ?? "", client.publicKey, claims).catch(() => false)) return id;
      } else if (basicOf(authorization) === `${id}:${client.secret}`) return id;
      else if (form.get("client_id") === id && (form.get("client_secret") ?? undefined) === client.secret)
        return id;
    }
    return undefined;
  }

  function familyFor(form: URLSearchParams, clientId: string): Family | undefined {
    if (form.get("grant_type") === "client_credentials") {
      return { clientId, scope: form.get("scope") ?? "", resource: form.get("resource") };
    }
    const refresh = refreshTokens.get(String(form.get("refresh_token")));
    if (refresh) {
      if (refresh.spent) ended.add(refresh.family);
      refresh.spent = true;
      return ended.has(refresh.family) ? undefined : refresh.family;
    }
    const code = codes.get(String(form.get("code")));
    codes.delete(String(form.get("code")));
    const challenge = createHash("sha256")
      .update(String(form.get("code_verifier")))
      .digest("base64url");
    const sameRedirect = code?.request.get("redirect_uri") === form.get("redirect_uri");
    return sameRedirect && code?.request.get("code_challenge") === challenge ? code.family : undefined;
  }

  async function token(form: URLSearchParams, authorization?: string) {
    seen.tokenRequests.push(form);
    const clientId = await authenticate(form, authorization);
    if (!clientId) return refuse("invalid_client", atob(authorization?.slice(6) ?? ""));
    const family = familyFor(form, clientId);
    if (family?.clientId !== clientId || family.resource !== form.get("resource"))
      return refuse("invalid_grant", form);
    const access_token = secret("access");
    const refresh_token = form.get("grant_type") === "client_credentials" ? undefined : secret("refresh");
    accessTokens.set(access_token, family);
    if (refresh_token) refreshTokens.set(refresh_token, { family, spent: false });
    return Response.json({
      token_type: "Bearer",
      expires_in: 3600,
      access_token,
      refresh_token,
      ...behaviour.tokens,
    });
  }

  function revoke(form: URLSearchParams) {
    const family = refreshTokens.get(String(form.get("token")))?.family;
    if (family) ended.add(family);
    return new Response();
  }

  async function answer({ pathname, searchParams }: URL, body: string, authorization?: string) {
    if (pathname === "/register") return register(JSON.parse(body));
    if (pathname === "/authorize") return authorize(searchParams);
    if (pathname === "/token") return token(new URLSearchParams(body), authorization);
    if (pathname === "/revoke") return revoke(new URLSearchParams(body));
    if (pathname === "/jwks") return Response.json({ keys: [await exportJWK(keys.publicKey)] });
    if (pathname !== "/.well-known/oauth-authorization-server") return new Response("No", { status: 404 });
    return Response.json({
      issuer,
      authorization_endpoint: `${issuer}/authorize`,
      token_endpoint: `${issuer}/token`,
      registration_endpoint: `${issuer}/register`,
      revocation_endpoint: `${issuer}/revoke`,
      jwks_uri: `${issuer}/jwks`,
      response_types_supported: ["code"],
      code_challenge_methods_supported: ["S256"],
      authorization_response_iss_parameter_supported: true,
      ...behaviour.metadata,
    });
  }

  const { origin: issuer, close } = await serve(async (request, reply) => {
    const url = new URL(String(request.url), issuer);
    const body = await text(request);
    seen.paths.push(url.pathname);
    const response =
      (await behaviour.intercept(url.pathname, new URLSearchParams(body || url.search))) ??
      (await answer(url, body, request.headers.authorization));
    reply.writeHead(response.status, Object.fromEntries(response.headers)).end(await response.text());
  });

  return {
    issuer,
    seen,
    behaviour,
    /** Put pre-registered clients here. */
    clients,
    close,
    refreshes: () => seen.tokenRequests.filter((form) => form.get("grant_type") === "refresh_token").length,
    /** What a live access token is good for. */
    introspect(accessToken: string) {
      const family = accessTokens.get(accessToken);
      return family && !ended.has(family) ? family : undefined;
    },
    expireAccessTokens: () => accessTokens.clear(),
    /** Or only one person's grants. */
    revokeEverything(subject?: string) {
      for (const { family } of refreshTokens.values())
        if ((subject ?? family.subject) === family.subject) ended.add(family);
    },
    /** A JWT for a caller of the bridge. A claim that is undefined is left out. */
    sign(claims: Record<string, unknown>) {
      const payload = { iss: issuer, exp: Math.floor(Date.now() / 1000) + 3600, ...claims };
      return new SignJWT(payload).setProtectedHeader({ alg: "ES256" }).sign(keys.privateKey);
    },
  };
}

/** Visits an authorization URL, and gives the address that a browser would be sent back to. */
export async function redirectFrom(url: string | URL) {
  const response = await fetch(url, { redirect: "manual" });
  return String(response.headers.get("location"));
}
