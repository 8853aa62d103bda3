import type { Fields } from "../protocol/json/fields.ts";
import type { Reply } from "../protocol/message.ts";

interface Span {
  /** The request's params as they go on: with this span as `traceparent`, and only the allowed baggage. */
  readonly params: Fields;
  /** On a merged endpoint the server is known only now. */
  end(reply: Reply, server?: string): void;
}

export interface Traces {
  /** If not, `start` only filters baggage, and a request that has none can skip it. */
  readonly exporting: boolean;
  start(server: string, method: string, params: Fields, caller: string): Span;
  /** Exports the spans that are left. */
  close(): Promise<void>;
}
