// Which proxy a connection goes through. Libraries differ on NO_PROXY, so HTTP and WebSocket both ask here.
import { isLoopback } from "../config/address.ts";

const variable = (name: string) => process.env[name.toLowerCase()] ?? process.env[name];

const PLAIN_PROXY = variable("HTTP_PROXY") || undefined;
const SECURE_PROXY = variable("HTTPS_PROXY") || PLAIN_PROXY;
export const PROXIES = [PLAIN_PROXY, SECURE_PROXY].filter((proxy) => proxy !== undefined);
/** Each stands for a host and its subdomains, perhaps with a port. */
const EXEMPT = (
  variable("NO_PROXY")
    ?.toLowerCase()
    .match(/[^,\s]+/g) ?? []
).map((entry) => entry.replace(/^\*?\./, ""));

/** The proxy's URL, if there is one. Its loopback is not ours, so that is never proxied. */
export function proxyFor({ protocol, hostname, port }: URL): string | undefined {
  const secure = protocol === "https:" || protocol === "wss:";
  const proxy = secure ? SECURE_PROXY : PLAIN_PROXY;
  if (proxy === undefined || isLoopback(hostname)) return undefined;
  const names = [`.${hostname}`, `.${hostname}:${port || (secure ? 443 : 80)}`];
  const exempt = EXEMPT.some((entry) => entry === "*" || names.some((name) => name.endsWith(`.${entry}`)));
  return exempt ? undefined : proxy;
}
