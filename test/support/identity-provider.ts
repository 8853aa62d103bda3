// oidc-provider, a certified authorization server, with a sign-in page that asks only for a name.

import { randomUUID } from "node:crypto";
import { text } from "node:stream/consumers";
import { exportJWK, generateKeyPair, jwtVerify, SignJWT } from "jose";
import Provider, { errors } from "oidc-provider";
import MemoryAdapter from "oidc-provider/lib/adapters/memory_adapter.js";
import { serve } from "./authorization-server.ts";

export const TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";

const LASTING = ["Grant", "IdToken", "Interaction", "RefreshToken", "Session"];
const SIGN_IN = `<!doctype html><title>Sign in</title>
<form method="post"><label>Name <input name="name"></label><button>Sign in</button></form>`;

export type IdentityProvider = Awaited<ReturnType<typeof startIdentityProvider>>;

/**
 * `clients` are those that are registered already. A token for a resource under `jwtAudience` is a JWT.
 * Access tokens last `tokenSeconds`.
 */
export async function startIdentityProvider(
  clients: object[] = [],
  jwtAudience?: string,
  tokenSeconds = 3600,
) {
  const { origin: issuer, ...listener } = await serve((request, reply) =>
    request.url?.startsWith("/interaction/") ? interact(request, reply) : callback(request, reply),
  );
  const { privateKey, publicKey } = await generateKeyPair("RS256", { extractable: true });
  const refusedSubjects = new Set<string>();
  const records = new Map();
  const provider = new Provider(issuer, {
    clients,
    jwks: { keys: [await exportJWK(privateKey)] },
    // A browser shares cookies between the ports of a host.
    cookies: { keys: ["cookie-key"], names: { session: `session-${new URL(issuer).port}` } },
    scopes: ["openid", "offline_access", "read", "write"],
    // Its default store forgets all but the last thousand or two of its records.
    adapter: (model) => new MemoryAdapter(model, records),
    ttl: {
      ...Object.fromEntries(LASTING.map((kind) => [kind, 86_400])),
      AccessToken: tokenSeconds,
      ClientCredentials: tokenSeconds,
    },
    findAccount: (_context, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    renderError(context, { error }) {
      context.body = error;
    },
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      clientCredentials: { enabled: true },
      revocation: { enabled: true, allowedPolicy: () => true },
      resourceIndicators: {
        getResourceServerInfo: (_context, resource) => ({
          scope: "read write",
          ...(resource.startsWith(jwtAudience) && { accessTokenFormat: "jwt", audience: jwtAudience }),
        }),
      },
    },
  });
  const callback = provider.callback();

  // It leaves RFC 8693 to its users. It has authenticated the client by the time that this runs.
  provider.registerGrantType(
    TOKEN_EXCHANGE,
    async (context) => {
      const { client, params } = context.oidc;
      const subject = await jwtVerify(params.subject_token, publicKey).catch(() => undefined);
      if (!subject || refusedSubjects.has(String(subject.payload.sub)))
        throw new errors.InvalidGrant("not exchanged");
      const token = new provider.AccessToken({
        client,
        accountId: subject.payload.sub,
        scope: params.scope,
        aud: params.resource,
      });
      context.body = {
        access_token: await token.save(),
        token_type: "Bearer",
        expires_in: 3600,
        issued_token_type: params.subject_token_type,
      };
    },
    ["subject_token", "subject_token_type", "scope", "resource"],
  );

  /** Asks for a name once in each browser, and consents to everything. */
  async function interact(request, reply) {
    const { prompt, params, session, grantId } = await provider.interactionDetails(request, reply);
    if (prompt.name === "login") {
      if (request.method === "GET") return reply.writeHead(200, { "content-type": "text/html" }).end(SIGN_IN);
      const accountId = new URLSearchParams(await text(request)).get("name");
      return provider.interactionFinished(request, reply, { login: { accountId } });
    }
    const grant = grantId
      ? await provider.Grant.find(grantId)
      : new provider.Grant({ accountId: session.accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope ?? "");
    for (const [resource, scopes] of Object.entries<string[]>(prompt.details.missingResourceScopes ?? {})) {
      grant.addResourceScope(resource, scopes.join(" "));
    }
    return provider.interactionFinished(request, reply, { consent: { grantId: await grant.save() } });
  }

  const accessTokens = [];
  provider.on("access_token.saved", (token) => accessTokens.push(token));
  provider.on("client_credentials.saved", (token) => accessTokens.push(token));
  const grantTypes: string[] = [];
  provider.on("grant.success", ({ oidc }) => grantTypes.push(oidc.params.grant_type));

  return {
    issuer,
    provider,
    /** Their JWTs are not exchanged. */
    refusedSubjects,
    /** A JWT as it would issue one, without the person's sign-in. */
    jwtOf: (sub: string) =>
      new SignJWT({ iss: issuer, sub, aud: jwtAudience, jti: randomUUID() })
        .setExpirationTime("1h")
        .setProtectedHeader({ alg: "RS256" })
        .sign(privateKey),
    /** Of each token request that it granted. */
    grantTypes,
    ...listener,
    async introspect(value: string) {
      const token =
        (await provider.AccessToken.find(value)) ?? (await provider.ClientCredentials.find(value));
      // `find` lets a token pass for some seconds after its expiry.
      if (!token || token.isExpired) return undefined;
      return { resource: token.aud, scope: token.scope ?? "", subject: token.accountId };
    },
    expireAccessTokens: () => Promise.all(accessTokens.splice(0).map((token) => token.destroy())),
  };
}

/** Fills in the sign-in page that a browser's tab shows, and waits for the page that follows. */
export async function signIn(page, name: string) {
  await page.getByLabel("Name").fill(name);
  await Promise.all([page.waitForEvent("load"), page.getByRole("button", { name: "Sign in" }).click()]);
}
