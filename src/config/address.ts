import { BlockList, isIP } from "node:net";
import { unescape as percentDecoded } from "node:querystring";

export interface Address {
  /** Without brackets, if it is IPv6. */
  readonly host: string;
  /** 0 picks a free port. */
  readonly port: number;
  /** "/mcp" unless the URL has another path. No trailing slash. */
  readonly path: string;
}

// An IPv4-mapped address is dotted when it comes from a socket, and hexadecimal when from a URL.
const LOOPBACK =
  /^(?:localhost|::1|(?:::ffff:)?127(?:\.(?:25[0-5]|2[0-4]\d|1?\d?\d)){3}|::ffff:7f[\da-f]{2}:[\da-f]{1,4})$/i;
const RANGE = /^([^/]+)(?:\/(\d{1,3}))?$/;

/** Whether a host name or address, with or without brackets, can only mean this machine. */
export function isLoopback(host: string): boolean {
  return LOOPBACK.test(unbracketed(host));
}

/** Whether a URL is fit for secrets: it is HTTPS, or HTTP that stays on this machine. */
export function isSecure({ protocol, hostname }: URL): boolean {
  return protocol === "https:" || (protocol === "http:" && isLoopback(hostname));
}

/** The address in `http://HOST:PORT/PATH`, or undefined for any other text. */
export function parseAddress(text: string): Address | undefined {
  const url = URL.parse(text);
  if (url?.protocol !== "http:" || url.href !== url.origin + url.pathname) return undefined;
  const path = url.pathname.replace(/\/+$/, "") || "/mcp";
  return { host: unbracketed(url.hostname), port: Number(url.port || 80), path };
}

/** Whether the text is an IP address or a CIDR range. */
export function isRange(text: string): boolean {
  const [, address = "", prefix = 0] = RANGE.exec(text) ?? [];
  const family = isIP(address);
  return family !== 0 && Number(prefix) <= (family === 4 ? 32 : 128);
}

/** Returns a test for whether a host is an IP address among `ranges`, each of which passes `isRange`. */
export function inRanges(ranges: readonly string[]): (host: string) => boolean {
  const familyOf = (address: string) => (isIP(address) === 6 ? "ipv6" : "ipv4");
  const list = new BlockList();
  for (const range of ranges) {
    const [address = "", prefix] = range.split("/");
    if (prefix === undefined) list.addAddress(address, familyOf(address));
    else list.addSubnet(address, Number(prefix), familyOf(address));
  }
  return (host) => isIP(host) !== 0 && list.check(host, familyOf(host));
}

/** The header that a URL's user and password stand for. */
export function basicAuthorization({ username, password }: URL): string | undefined {
  if (!username && !password) return undefined;
  return `Basic ${Buffer.from(percentDecoded(`${username}:${password}`)).toString("base64")}`;
}

export function unbracketed(host: string): string {
  return host.startsWith("[") && host.endsWith("]") ? host.slice(1, -1) : host;
}
