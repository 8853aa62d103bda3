// Requests to an authorization server's endpoints.

import type { OAuthSettings } from "../../../config/settings.ts";
import { isTransient } from "../../../transport/http-client/status.ts";
import { fetchDocument } from "../../fetch-document.ts";
import { excerpt } from "../failure.ts";
import type { Authority } from "./authority.ts";
import { ErrorAnswer, read, readDocument } from "./documents.ts";
import { InsecureEndpoint, isAllowed } from "./https.ts";
import { ProviderRefusal } from "./refusal.ts";

/** Where 2025-03-26 puts the endpoints of a server that publishes no metadata. */
const DEFAULT_PATHS = {
  authorization: "/authorize",
  registration: "/register",
  token: "/token",
  revocation: undefined,
};
/** Codes that say nothing against the request. */
const PASSING = new Set(["server_error", "temporarily_unavailable", "too_many_requests", "slow_down"]);
const REDIRECTS = 3;

/** An endpoint's address, if there is one. It throws if that is not safe for secrets. */
export function endpointOf(
  kind: keyof typeof DEFAULT_PATHS,
  { issuer, metadata }: Authority,
  oauth: OAuthSettings,
): URL | undefined {
  const address = metadata ? metadata[`${kind}_endpoint`] : DEFAULT_PATHS[kind];
  if (address === undefined) return undefined;
  const url = new URL(address, metadata ? undefined : issuer);
  if (isAllowed(url, oauth)) return url;
  throw new InsecureEndpoint(`${kind} endpoint`);
}

/** The members of the answer. It rejects with a `ProviderRefusal` only if the provider itself said no. */
export async function post(
  url: URL,
  body: URLSearchParams | object,
  oauth: OAuthSettings,
  authorization?: string,
): Promise<Record<string, unknown>> {
  const isForm = body instanceof URLSearchParams;
  const response = await fetchWithinOrigin(url, {
    method: "POST",
    headers: {
      accept: "application/json",
      "content-type": isForm ? "application/x-www-form-urlencoded" : "application/json",
      ...(authorization && { authorization }),
    },
    body: isForm ? String(body) : JSON.stringify(body),
  });
  const { ok, status } = response;
  const members = await readDocument(response);
  // GitHub and Slack refuse with HTTP 200, and some providers refuse a client with a bare 401.
  const bare = status === 401 && authorization ? { error: "invalid_client" } : undefined;
  const answer = ok && members.access_token ? undefined : (read(ErrorAnswer, members) ?? bare);
  if (ok && !answer) return members;
  if (answer && !isTransient(status) && status !== 404 && !PASSING.has(answer.error)) {
    throw new ProviderRefusal(answer, oauth, !isForm);
  }
  throw new Error(
    `the authorization server answered HTTP ${status}${answer ? ` ${excerpt(answer.error)}` : ""}`,
  );
}

/** A request that holds secrets follows no redirect to another origin. */
async function fetchWithinOrigin(url: URL, init: RequestInit, redirects = REDIRECTS): Promise<Response> {
  const response = await fetchDocument(url, { ...init, redirect: "manual" });
  const keepsBody = response.status === 307 || response.status === 308;
  const next = keepsBody ? URL.parse(response.headers.get("location") ?? "", url.href) : null;
  if (next?.origin !== url.origin) return response;
  if (redirects === 0) throw new Error(`the authorization server redirected more than ${REDIRECTS} times`);
  return fetchWithinOrigin(next, init, redirects - 1);
}
