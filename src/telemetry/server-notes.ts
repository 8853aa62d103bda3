import type { BridgeError, Reason } from "../protocol/errors.ts";
import type { Json } from "../protocol/json/bytes.ts";
import type { Fields } from "../protocol/json/fields.ts";
import type { Reply } from "../protocol/message.ts";

/** The failures which say that the server cannot be used, and those which are about one of its replies. */
const OUTAGES = new Set<Reason>([
  "upstream_unavailable",
  "upstream_closed",
  "upstream_http",
  "login_required",
]);
const MISHAPS = new Set<Reason>(["upstream_invalid", "response_too_large", "timeout", "too_many_rounds"]);
const MAX_TOOLS_BYTES = 4 * 1024 * 1024;

/** What has been seen of one server, for the page. Keeping it asks the server nothing. */
export class ServerNotes {
  /** Whether the last that was heard of it is an outage. */
  failing = false;
  lastError: { readonly at: number; readonly message: string } | undefined;
  /** The last lines of whichever of its processes wrote last. */
  stderr: () => string[] = () => [];
  /** The `tools` on each page of its latest list, unread. */
  toolPages: Json[] = [];

  readonly keepStderr = (lastLines: () => string[]): void => {
    this.stderr = lastLines;
  };

  /** Passes over what is no fault of the server's. */
  failed({ reason, message }: BridgeError): void {
    if (OUTAGES.has(reason)) this.failing = true;
    else if (!MISHAPS.has(reason)) return;
    this.lastError = { at: Date.now(), message };
  }

  /** Passes on the reply to a `tools/list` with these params. */
  async keepTools(params: Fields, listing: Promise<Reply>): Promise<Reply> {
    const reply = await listing;
    const tools = reply.result?.get("tools");
    const earlier = params.has("cursor") ? this.toolPages : [];
    if (!tools || earlier.includes(tools)) return reply;
    const pages = [...earlier, tools];
    if (pages.reduce((bytes, page) => bytes + page.length, 0) <= MAX_TOOLS_BYTES) this.toolPages = pages;
    return reply;
  }
}
