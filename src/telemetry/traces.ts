import type { Fields } from "../protocol/fields.ts";
import type { Reply } from "../protocol/message.ts";

export interface Span {
  /** The request's params as they go on: with this span as `traceparent`, and only the allowed baggage. */
  readonly params: Fields;
  end(reply: Reply): void;
}

export interface Traces {
  start(server: string, method: string, params: Fields): Span;
  /** Exports the spans that are left. */
  close(): Promise<void>;
}

/** Loads OpenTelemetry only if the `OTEL_*` variables ask for an exporter. */
export declare function createTraces(
  allowedBaggage: readonly string[],
  env: NodeJS.ProcessEnv,
): Promise<Traces>;
