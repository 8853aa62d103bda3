import * as v from "valibot";
import { isSecure, parseAddress } from "../address.ts";
import { isRedisUrl, REDIS_URL_FORMS } from "../redis.ts";
import { choice, dictionary, key, matching, parsed, section, text } from "../values.ts";
import { access } from "./access.ts";
import { auth } from "./auth.ts";
import { limits, timeouts } from "./limits.ts";

/** The keys at the top of the file, except the servers. */
export const Bridge = v.object({
  listen: key(
    "Where clients connect: http://HOST:PORT/PATH, or stdio.",
    parsed(
      (text) => (text === "stdio" ? text : parseAddress(text)),
      "must be stdio or a URL such as http://127.0.0.1:8808/mcp (for https, put a proxy in front)",
    ),
    "http://127.0.0.1:8808/mcp",
  ),
  merge: key(
    "Serves all servers as one at the path without a name, as listening on stdio does.",
    v.boolean(),
    false,
  ),
  search: key("Offers the tools of that endpoint through a search, and not as a list.", v.boolean(), false),
  merged: key(
    "More merged endpoints, by name.",
    dictionary(
      matching((name) => !/^\.{0,2}$|\p{Surrogate}/u.test(name), "holds a name that cannot be in a URL"),
      section({
        servers: v.pipe(v.array(text), v.description("The names of its servers, or globs of them.")),
        search: key("Offers its tools through a search, and not as a list.", v.boolean(), false),
      }),
    ),
    {},
  ),
  adminListen: key(
    "A separate http://HOST:PORT for health checks and metrics.",
    parsed(parseAddress, "must be a URL such as http://127.0.0.1:9090"),
  ),
  publicUrl: key(
    "The origin at which browsers reach the bridge, for callers' own logins.",
    parsed(
      parsePublicUrl,
      "must be an origin with no path, such as https://mcp.example.com; http:// only on loopback",
    ),
  ),
  allowedHosts: key(
    "More names that the Host header may hold.",
    v.array(
      v.pipe(
        matching((host) => /^[\w.:[\]-]+$/.test(host), "must be a host name, such as mcp.example.com"),
        v.toLowerCase(),
      ),
    ),
    [],
  ),
  allowedOrigins: key(
    "The origins of the web pages that may call the bridge.",
    v.array(
      parsed(parseOrigin, "must be an origin with no path or wildcard, such as https://app.example.com"),
    ),
    [],
  ),
  redis: key(
    "The Redis through which replicas work together.",
    matching(isRedisUrl, `must be a URL of the form ${REDIS_URL_FORMS}. Percent-encode a password`),
  ),
  credentialsKey: key(
    "Encrypts the OAuth credentials and remote sessions that replicas share through Redis.",
    text,
  ),
  logLevel: key(
    "The least severe level to log.",
    choice(["trace", "debug", "info", "warn", "error", "silent"]),
    "info",
  ),
  baggage: key("The W3C baggage keys that may cross the bridge.", v.array(text), []),
  auth: key("Who may call.", auth, {}),
  audit: key(
    "The audit log.",
    section({
      file: key("Gets a JSON line for each request and each refusal. Relative to this file.", text),
      payloads: key("Keeps arguments and results, for the audit log and the page.", v.boolean(), false),
    }),
    {},
  ),
  access: key("Who may use what. If it is set, what no rule allows does not exist for a caller.", access),
  timeouts: key("Timeouts, in milliseconds.", timeouts, {}),
  limits: key("Limits, for each replica.", limits, {}),
});

/** Logins pass through it, and the specification allows them no plain HTTP. */
function parsePublicUrl(text: string): string | undefined {
  const url = URL.parse(text);
  return url && isSecure(url) && url.href === `${url.origin}/` ? url.origin : undefined;
}

/** An origin as browsers send it. `URL.origin` is "null" for an extension's scheme. */
function parseOrigin(text: string): string | undefined {
  const url = URL.parse(text);
  if (!url?.host || url.host.includes("*") || url.pathname.length > 1) return undefined;
  return `${url.protocol}//${url.host}`;
}
