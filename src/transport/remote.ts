import type { Target } from "../config/settings.ts";
import { BridgeError } from "../protocol/errors.ts";
import type { Credentials } from "./channel.ts";
import type { ServerInbox } from "./server-inbox.ts";

/** undici tells a proxy's status in no other way. */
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

  /** The URL that a redirect or an event names, unless following it would take our headers elsewhere. */
  resolve(reference: string, base: URL): URL | undefined {
    const url = URL.canParse(reference, base.href) ? new URL(reference, base) : undefined;
    return url?.origin === this.url.origin ? url : undefined;
  }

  statusError(status: number, detail = ""): BridgeError {
    return this.inbox.error("upstream_http", `answered with HTTP ${status}${detail}`, { data: { status } });
  }

  /** Nothing was written, so the request cannot have run. */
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

function codeOf({ code }: NodeJS.ErrnoException): string {
  return code === undefined ? "" : ` (${code})`;
}
