import type { Era } from "../protocol/revisions.ts";

export type Outcome = "ok" | "input_required" | "task" | "error" | "failed" | "cancelled";

/** What one server holds at this moment. */
export interface Holdings {
  readonly calls: number;
  readonly listeners: number;
  readonly sessions: number;
  readonly parked: number;
  readonly tasks: number;
}

export interface ServerMetrics {
  /** `method` is a client's text: unknown ones are counted as "other". */
  request(method: string, era: Era, outcome: Outcome, milliseconds: number): void;
  floorWait(milliseconds: number): void;
  question(attribution: "known" | "guessed" | "refused"): void;
  restart(): void;
  /** Stops reading the server's holdings. */
  close(): void;
}

export interface Metrics {
  /** `holdings` is read at each scrape. */
  server(name: string, holdings: () => Holdings): ServerMetrics;
  relay(direction: "sent" | "served", outcome: "ok" | "failed"): void;
  /** `count` is read at each scrape. */
  clientSessions(count: () => number): void;
  scrape(): Promise<{ contentType: string; body: string }>;
}

export declare function createMetrics(): Metrics;
