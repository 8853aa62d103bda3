import type { Target } from "../config/settings.ts";
import { BridgeError } from "../protocol/errors.ts";
import type { Credentials } from "./channel.ts";
import type { ServerInbox } from "./server-inbox.ts";

const MAX_REDIRECTS = 5;
/** undici gives the status of a proxy's refusal only in its error's message. */
const PROXY_REFUSAL = /^Proxy response \((\d+)\)/;

/** A server at a URL: how to address it, and what to say when that fails. No error quotes the URL. */
export class Remote {
  /** Without its fragment, which ws refuses. */
  readonly url: URL;
  /** For every request, by lower-case name. */
  readonly headers: Record<string, string> = { "user-agent": "mcp-bridge" };
  /** Unset if the user chose the `Authorization` header. */
  readonly credentials: Credentials | undefined;

  constructor(
    target: Extract<Target, { kind: "url" }>,
    readonly inbox: ServerInbox,
  ) {
    this.url = Object.assign(new URL(target.url), { hash: "" });
    for (const [name, value] of Object.entries(target.headers)) this.headers[name.toLowerCase()] = value;
    this.credentials = this.headers.authorization === undefined ? inbox.options.credentials : undefined;
  }

  /**
   * The URL that a redirect or an event names, unless following it would take our headers elsewhere. As in
   * the official SDKs, it must be on the origin of `base`, or on the HTTPS form of that.
   */
  resolve(reference: string, base: URL): URL | undefined {
    const url = URL.parse(reference, base.href) ?? undefined;
    const secured = base.port === "" && url?.origin === `https://${base.hostname}`;
    return secured || url?.origin === base.origin ? url : undefined;
  }

  /** Where the `count`th redirect of a request leads. Throws if it must not be followed. */
  redirected(status: number, location: string, from: URL, count: number): URL {
    const url = this.resolve(location, from);
    if (!url)
      throw this.statusError(status, ", a redirect to another origin. If you trust that, set it as the url");
    if (count > MAX_REDIRECTS) throw this.statusError(status, " too many times");
    return url;
  }

  statusError(status: number, detail = ""): BridgeError {
    return this.inbox.error("upstream_http", `answered with HTTP ${status}${detail}`, { data: { status } });
  }

  /**
   * The error for a request that the server turned down. Only a rate limit shows that it has not run: a
   * gateway may answer 503 after it has passed the request on. `refusal` is the server's own error.
   */
  refusal(status: number, retryAfter: string | undefined, refusal?: unknown): BridgeError {
    const retryAfterMs = delayMs(retryAfter);
    const seconds = retryAfterMs === undefined ? undefined : String(Math.ceil(retryAfterMs / 1000));
    const wait = seconds ? `, and asks to wait ${seconds} s` : "";
    return this.inbox.error("upstream_http", `answered with HTTP ${status}${wait}`, {
      retryable: status === 429,
      data: { status, retryAfterMs, refusal },
      headers: seconds ? { "retry-after": seconds } : {},
    });
  }

  deadPath(): BridgeError {
    return this.inbox.error(
      "upstream_closed",
      "went silent on its connection, though it answers on a new one",
    );
  }

  /** The error for a connection that failed. Nothing was written, so the request cannot have run. */
  unreachable(error: Error): BridgeError {
    if (error instanceof BridgeError) return error;
    const status = Number(PROXY_REFUSAL.exec(error.message)?.[1]) || undefined;
    const did = `cannot be reached${status ? `: the proxy answered with HTTP ${status}` : codeOf(error)}`;
    return this.inbox.error("upstream_unavailable", did, { retryable: true, data: { status } });
  }

  broken(error: Error): BridgeError {
    return this.inbox.error("upstream_closed", `dropped the connection${codeOf(error)}`);
  }
}

/** The delay that a `Retry-After` header asks for, in seconds or by a date. */
export function delayMs(retryAfter: string | undefined): number | undefined {
  if (!retryAfter) return undefined;
  const seconds = Number(retryAfter);
  const ms = Math.ceil(Number.isNaN(seconds) ? Date.parse(retryAfter) - Date.now() : seconds * 1000);
  return Number.isSafeInteger(ms) ? Math.max(0, ms) : undefined;
}

function codeOf({ code }: NodeJS.ErrnoException): string {
  return code === undefined ? "" : ` (${code})`;
}
