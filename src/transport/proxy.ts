// Which proxy a connection goes through. Libraries differ on NO_PROXY, so HTTP and WebSocket both ask here.

import { inRanges, isLoopback, isRange, unbracketed } from "../config/address.ts";
import { BridgeError } from "../protocol/errors.ts";

const variable = (name: string) => process.env[name.toLowerCase()] ?? process.env[name];

const PROXIES = { HTTP_PROXY: variable("HTTP_PROXY"), HTTPS_PROXY: variable("HTTPS_PROXY") };
export const ANY_PROXY = Object.values(PROXIES).some(Boolean);
const SCHEMES = /^(?:https?|socks5?):$/;
/** Each is an IP range, or stands for a host and its subdomains, perhaps with a port. */
const EXEMPT = (
  variable("NO_PROXY")
    ?.toLowerCase()
    .match(/[^,\s]+/g) ?? []
).map((entry) => entry.replace(/^\*?\./, ""));
const inExemptRange = inRanges(EXEMPT.map((entry) => entry.replace(/^\[(.+)\](?!:)/, "$1")).filter(isRange));

/** The proxy for a URL, if there is one. Loopback is never proxied, since there it would mean the proxy's machine. */
export function proxyFor({ protocol, hostname, port }: URL): URL | undefined {
  const secure = protocol === "https:" || protocol === "wss:";
  const name = secure && PROXIES.HTTPS_PROXY ? "HTTPS_PROXY" : "HTTP_PROXY";
  const proxy = PROXIES[name];
  if (!proxy || isLoopback(hostname) || inExemptRange(unbracketed(hostname))) return undefined;
  const names = [`.${hostname}`, `.${hostname}:${port || (secure ? 443 : 80)}`];
  if (EXEMPT.some((entry) => entry === "*" || names.some((name) => name.endsWith(`.${entry}`))))
    return undefined;
  // As for curl, a bare address is an HTTP proxy's.
  const url = URL.parse(proxy.includes("://") ? proxy : `http://${proxy}`);
  if (url && SCHEMES.test(url.protocol)) return url;
  throw new BridgeError("upstream_unavailable", `${name} must be an http://, https:// or socks5:// URL`, {
    retryable: true,
  });
}
