/** A modern server's results, errors and notifications, as a legacy client expects them. */
import { type BridgeError, Code, serverFault } from "../errors.ts";
import { toJson } from "../json/bytes.ts";
import type { Fields } from "../json/fields.ts";
import { codeOf, failed, type Notification, notification, type Reply } from "../message.ts";
import { Meta } from "../meta.ts";
import type { Features } from "../revisions.ts";
import { legacyPrompt } from "./to-legacy-content.ts";

/** A task that the server names is none of the client's. */
const MODERN_META = {
  [Meta.serverInfo]: undefined,
  [Meta.subscriptionId]: undefined,
  [Meta.relatedTask]: undefined,
};
const CACHE_HINTS = { ttlMs: undefined, cacheScope: undefined };
const MODERN_KEYS = { ...CACHE_HINTS, resultType: undefined };
const SAYS_MISSING = /not found|not exist|no such|unknown resource/i;
const MAX_QUOTED = 300;
const MAX_NAMES = 200;

export function withoutModernMeta(fields: Fields): Fields {
  return fields.withMeta(MODERN_META);
}

/** Tools need what the session remembers, and are left to `legacyTools` and `legacyToolResult`. */
export function legacyResult(method: string, result: Fields, features: Features): Fields {
  // Any other type belongs to an extension that the client declared.
  const complete = result.string("resultType") === "complete";
  const plain = withoutModernMeta(result.with(complete ? MODERN_KEYS : CACHE_HINTS));
  return method === "prompts/get" ? legacyPrompt(plain, features) : plain;
}

export function legacyNotification(sent: Notification): Notification {
  const params = withoutModernMeta(sent.params);
  return params === sent.params ? sent : notification(sent.method, params);
}

/** An error stays as it was sent, unless its code means something else to a legacy client, or nothing. */
export function legacyError(method: string, reply: Reply, server: string): Reply {
  const { error } = reply;
  if (!error) return reply;
  switch (codeOf(reply)) {
    case Code.invalidParams:
      return method === "resources/read" && isMissingResource(error)
        ? { error: error.with({ code: toJson(Code.resourceNotFound) }) }
        : reply;
    case Code.missingCapability:
      return failed(lacking(server, error.object("data")?.value("requiredCapabilities")));
    case Code.headerMismatch:
      return turnedAway(server, "refused the headers that mirror the request", error);
    case Code.unsupportedVersion: {
      // Another bridge gives this code to a probe that its own server has failed, and the cause in the message.
      const said = error.string("message")?.slice(0, MAX_QUOTED);
      return turnedAway(server, `accepted no revision that the bridge knows, and said: ${said}`, error);
    }
    default:
      return reply;
  }
}

/** The legacy form of -32021. */
export function lacking(server: string, requiredCapabilities: unknown): BridgeError {
  const names = requiredCapabilities ? `: ${JSON.stringify(requiredCapabilities).slice(0, MAX_NAMES)}` : "";
  const did = `needs a capability that this client lacks${names}`;
  return serverFault(server, "question_refused", did, { data: { requiredCapabilities } });
}

// The code is shared with bad parameters. The official SDK marks a missing resource by data of just `uri`.
function isMissingResource(error: Fields): boolean {
  const data = error.object("data");
  return (data?.size === 1 && data.has("uri")) || SAYS_MISSING.test(error.string("message") ?? "");
}

function turnedAway(server: string, did: string, error: Fields): Reply {
  const cause = { code: error.number("code"), message: error.string("message"), data: error.value("data") };
  return failed(serverFault(server, "upstream_invalid", did, { data: { cause } }));
}
