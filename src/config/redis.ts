// The forms of the setting `redis`. The one for Sentinel is that of RedisVL and Prefect.
import { isIPv6 } from "node:net";

/** A primary whose address only the Sentinels know. */
export interface Monitored {
  /** The Sentinels' name for it. */
  readonly name: string;
  /** Each Sentinel's own `redis[s]://` URL. */
  readonly sentinels: readonly [string, ...string[]];
  /** The `redis[s]://` URL of the primary, once a Sentinel has said where it is. */
  urlAt(host: string, port: string): string;
}

export const REDIS_URL_FORMS =
  "redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or redis[s]+sentinel://[[USER]:PASSWORD@]HOST[:PORT][,HOST…]/NAME[/DATABASE][?sentinel_username=…&sentinel_password=…]";

/** `URL` cannot read a list of hosts. */
const SENTINEL_URL = /^(rediss?)\+sentinel:\/\/([^/?#]*@)?([^/?#@]+)\/([\w.-]+)(\/\d+)?\/?(?:\?([^#]*))?$/i;
const SENTINEL_PORT = "26379";

export function isRedisUrl(text: string): boolean {
  return isDirectUrl(text) || parseSentinelUrl(text) !== undefined;
}

/** Whether Redis's client can read it: the path is a database's number, and each `%` begins an escape. */
function isDirectUrl(text: string): boolean {
  try {
    const { href, pathname, username, password } = new URL(text);
    decodeURIComponent(`${username}:${password}`);
    return /^rediss?:\/\//.test(href) && /^(?:\/\d*)?$/.test(pathname);
  } catch {
    return false;
  }
}

/** Undefined for any text but a well-formed `redis[s]+sentinel://` URL. */
export function parseSentinelUrl(text: string): Monitored | undefined {
  const [, scheme, credentials = "", hosts = "", name, database = "", query = ""] =
    SENTINEL_URL.exec(text) ?? [];
  // In a password, "+" is not a space.
  const options = Object.fromEntries(new URLSearchParams(query.replaceAll("+", "%2B")));
  const { sentinel_username = "", sentinel_password = "", ...unknown } = options;
  const sentinels: string[] = [];
  for (const host of hosts.split(",")) {
    const url = URL.parse(`${scheme}://${host}`);
    if (!url?.hostname) return undefined;
    url.port ||= SENTINEL_PORT;
    url.username = encodeURIComponent(sentinel_username);
    url.password = encodeURIComponent(sentinel_password);
    sentinels.push(url.href);
  }
  const [first, ...others] = sentinels;
  const urlAt = (host: string, port: string) =>
    `${scheme}://${credentials}${isIPv6(host) ? `[${host}]` : host}:${port}${database}`;
  if (!name || !first || Object.keys(unknown).length > 0 || !isDirectUrl(urlAt("primary", "1")))
    return undefined;
  return { name, sentinels: [first, ...others], urlAt };
}
