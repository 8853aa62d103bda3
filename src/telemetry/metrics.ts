import type { Registry } from "prom-client";
import type { Era } from "../protocol/revisions.ts";
import { lazy } from "../runtime/lazy.ts";
import { type Holdings, type OutcomeLabel, ServerTally, Tally } from "./tally.ts";

export type { Holdings, OutcomeLabel };

export interface ServerMetrics {
  /** `method` is a client's text: unknown ones are counted as "other". */
  request(method: string, era: Era, outcome: OutcomeLabel, milliseconds: number): void;
  floorWait(milliseconds: number): void;
  question(attribution: "known" | "guessed" | "refused"): void;
  restart(): void;
  /** Stops reading the server's holdings. Its series end, unless another server has taken its name. */
  close(): void;
}

export interface Metrics {
  /** `holdings` is read at each scrape. */
  server(name: string, holdings: () => Holdings): ServerMetrics;
  relay(direction: "sent" | "served", outcome: "ok" | "failed"): void;
  /** `count` is read at each scrape. */
  clientSessions(count: () => number): void;
  auditLinesLost(lines: number): void;
  scrape(): Promise<{ contentType: string; body: string }>;
}

const loadPrometheus = lazy(() => import("./prometheus.ts"));

/** Loads prom-client at the first scrape. With `ofProcess` it adds the usual metrics of the process. */
export function createMetrics(ofProcess = true): Metrics {
  const tally = new Tally();
  let registry: Registry | undefined;
  return {
    server: (name, holdings) => serverMetrics(tally.servers, name, holdings),
    relay(direction, outcome) {
      tally.relays[direction][outcome]++;
    },
    clientSessions(count) {
      tally.clientSessions = count;
    },
    auditLinesLost(lines) {
      tally.auditLinesLost += lines;
    },
    async scrape() {
      const { createRegistry } = await loadPrometheus();
      registry ??= createRegistry(tally, ofProcess);
      return { contentType: registry.contentType, body: await registry.metrics() };
    },
  };
}

function serverMetrics(servers: Tally["servers"], name: string, holdings: () => Holdings): ServerMetrics {
  const server = servers.get(name) ?? new ServerTally();
  const source = { holdings };
  server.sources.add(source);
  servers.set(name, server);
  return {
    request: server.request.bind(server),
    floorWait: (milliseconds) => server.floorWaits.add(milliseconds),
    question(attribution) {
      server.questions[attribution]++;
    },
    restart() {
      server.restarts++;
    },
    close() {
      if (server.sources.delete(source) && server.sources.size === 0) servers.delete(name);
    },
  };
}
