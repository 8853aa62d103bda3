import type { IncomingMessage, ServerResponse } from "node:http";
import { isLoopback } from "../../config/address.ts";
import type { Settings } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";

const PREFLIGHT_MAX_AGE_S = 600;

/** Keeps web pages out, whether they call across origins or rebind their own name to this address. */
export class Origins {
  readonly #hosts: ReadonlySet<string>;
  readonly #origins: ReadonlySet<string>;
  readonly #loopback: boolean;

  constructor(
    { allowedHosts, allowedOrigins }: Pick<Settings, "allowedHosts" | "allowedOrigins">,
    loopback: boolean,
  ) {
    this.#hosts = new Set(allowedHosts);
    this.#origins = new Set(allowedOrigins);
    this.#loopback = loopback;
  }

  /**
   * Throws `forbidden` for a foreign Origin or Host. Beyond loopback a health probe may have any Host,
   * since it names the machine by its address. The bridge's page loads its scripts with its own Origin.
   */
  check({ headers }: IncomingMessage, target: "endpoint" | "page" | "probe" = "endpoint"): void {
    const { host = "", origin } = headers;
    if ((this.#loopback || target !== "probe") && !this.#allowsHost(host))
      throw new BridgeError("forbidden", "The Host header is not in allowedHosts");
    if (origin === undefined || this.#origins.has(origin)) return;
    if (this.#loopback && isLoopback(URL.parse(origin)?.hostname ?? "")) return;
    // A proxy may have rewritten the Host, but a browser says by itself that a request is the page's own.
    const own = URL.parse(origin)?.host === host || headers["sec-fetch-site"] === "same-origin";
    if (target === "page" && own) return;
    throw new BridgeError("forbidden", "The Origin header is not in allowedOrigins");
  }

  /** Lets a page from an allowed origin read the response. */
  share({ method, headers }: IncomingMessage, response: ServerResponse): void {
    if (headers.origin === undefined || !this.#origins.has(headers.origin)) return;
    response.setHeader("access-control-allow-origin", headers.origin).setHeader("vary", "origin");
    response.setHeader("access-control-expose-headers", "mcp-session-id, www-authenticate, retry-after");
    if (method !== "OPTIONS") return;
    response.setHeader("access-control-allow-methods", "GET, POST, DELETE");
    // Mcp-Param-* has no fixed names.
    response.setHeader("access-control-allow-headers", headers["access-control-request-headers"] ?? "");
    response.setHeader("access-control-max-age", PREFLIGHT_MAX_AGE_S);
  }

  #allowsHost(host: string): boolean {
    if (!this.#loopback && this.#hosts.size === 0) return true;
    const url = URL.parse(`http://${host}`);
    if (!url || url.href !== `${url.origin}/`) return false;
    return isLoopback(url.hostname) || this.#hosts.has(url.hostname) || this.#hosts.has(host.toLowerCase());
  }
}
