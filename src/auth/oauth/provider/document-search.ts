import type * as v from "valibot";
import type { OAuthSettings } from "../../../config/settings.ts";
import { isRedirect, isTransient } from "../../../transport/http-client/status.ts";
import { fetchDocument } from "../../fetch-document.ts";
import { excerpt } from "../failure.ts";
import { read, readDocument } from "./documents.ts";
import { InsecureEndpoint, isAllowed } from "./https.ts";

const REDIRECTS = 5;

/**
 * Looks for metadata at the places where it may be, and remembers if one of those was down. A server names those
 * places, so they must be on HTTPS like the endpoints: plain HTTP could be tampered with, and is how services inside
 * the bridge's own network are reached. Only the server's own origin is exempt, since the user chose that.
 */
export class DocumentSearch {
  outage: string | undefined;
  readonly #oauth: OAuthSettings;
  readonly #serverOrigin: string | undefined;

  constructor(oauth: OAuthSettings, serverOrigin: string | undefined) {
    this.#oauth = oauth;
    this.#serverOrigin = serverOrigin;
  }

  /** It goes on past a place that is down, since some gateways answer 502 for any path that they lack. */
  async first<S extends v.GenericSchema>(urls: readonly string[], schema: S) {
    for (const url of new Set(urls)) {
      const place = new URL(url);
      if (!this.#mayFetch(place)) throw new InsecureEndpoint(`metadata at ${excerpt(url)}`);
      const response = await this.#fetch(place);
      const document = response.ok ? read(schema, await readDocument(response)) : undefined;
      if (document) return { url, document };
      if (isTransient(response.status)) {
        this.outage = `${place.host} answered HTTP ${response.status} for its metadata`;
      }
    }
    return undefined;
  }

  async #fetch(url: URL, redirects = REDIRECTS): Promise<Response> {
    const response = await fetchDocument(url, {
      headers: { accept: "application/json" },
      redirect: "manual",
    });
    const location = isRedirect(response.status) && response.headers.get("location");
    const next = location ? URL.parse(location, url.href) : null;
    // A gateway may send every path that it lacks to some page, so a redirect that is not followed is no error.
    if (!next || !this.#mayFetch(next)) return response;
    if (redirects > 0) return this.#fetch(next, redirects - 1);
    this.outage = `${url.host} redirected more than ${REDIRECTS} times for its metadata`;
    return response;
  }

  #mayFetch(url: URL): boolean {
    return url.origin === this.#serverOrigin || isAllowed(url, this.#oauth);
  }
}
