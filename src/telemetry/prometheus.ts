/** The tally as Prometheus reads it. */

import { collectDefaultMetrics, type Metric, Registry } from "prom-client";
import { BOUNDS, type Durations, type Holdings, type ServerTally, type Tally } from "./tally.ts";

type Labels = Readonly<Record<string, string | number>>;

interface Sample {
  readonly labels: Labels;
  readonly value: number;
  /** The part of a histogram. */
  readonly suffix?: string;
}

const HOLDINGS: Readonly<Record<keyof Holdings, readonly [name: string, help: string]>> = {
  calls: ["calls", "Calls in flight."],
  listeners: ["listeners", "Open subscriptions/listen streams."],
  sessions: ["sessions", "Sessions toward the server."],
  parked: ["parked_calls", "Calls that wait for an answer."],
  tasks: ["tasks", "Tasks that are kept."],
};

export function createRegistry(tally: Tally, ofProcess: boolean): Registry {
  const registry = new Registry();
  if (ofProcess) collectDefaultMetrics({ register: registry });

  // prom-client's own classes cannot be handed a histogram's counts, and a registry needs only `get`.
  function add(type: string, shortName: string, help: string, samples: () => Sample[]): void {
    const name = `mcp_bridge_${shortName}`;
    const values = () =>
      samples().map(({ suffix = "", ...sample }) => ({ ...sample, metricName: name + suffix }));
    const get = async () => ({ name, help, type, values: values() });
    registry.registerMetric({ name, get } as unknown as Metric);
  }
  const byServer = (samples: (server: ServerTally, labels: Labels) => Sample[]) => () =>
    [...tally.servers].flatMap(([name, server]) => samples(server, { server: name }));

  add("counter", "requests_total", "Clients' requests.", byServer(requests));
  add("histogram", "request_duration_seconds", "From a request to its reply.", byServer(requestDurations));
  add(
    "histogram",
    "floor_wait_seconds",
    "How long calls waited for their turn.",
    byServer((server, labels) => histogram(server.floorWaits, labels)),
  );
  add(
    "counter",
    "questions_total",
    "Servers' questions, by how their call was found.",
    byServer((server, labels) => counts(server.questions, "attribution", labels)),
  );
  add(
    "counter",
    "restarts_total",
    "Connections to the server that died.",
    byServer((server, labels) => [{ labels, value: server.restarts }]),
  );
  for (const key of Object.keys(HOLDINGS) as (keyof Holdings)[]) {
    const held = ({ sources }: ServerTally) =>
      [...sources].reduce((sum, one) => sum + one.holdings()[key], 0);
    const samples = byServer((server, labels) => [{ labels, value: held(server) }]);
    add("gauge", ...HOLDINGS[key], samples);
  }
  add("gauge", "client_sessions", "Legacy clients' sessions, and WebSockets.", () => [
    { labels: {}, value: tally.clientSessions() },
  ]);
  add("counter", "relays_total", "Requests that crossed between replicas.", () =>
    Object.entries(tally.relays).flatMap(([direction, outcomes]) =>
      counts(outcomes, "outcome", { direction }),
    ),
  );
  add("counter", "audit_lines_lost_total", "Lines that the audit log could not take.", () => [
    { labels: {}, value: tally.auditLinesLost },
  ]);
  return registry;
}

function requests({ methods }: ServerTally, labels: Labels): Sample[] {
  return [...methods]
    .flatMap(([method, { outcomes }]) =>
      Object.entries(outcomes).flatMap(([era, row]) => counts(row, "outcome", { ...labels, method, era })),
    )
    .filter(({ value }) => value > 0);
}

function requestDurations({ methods }: ServerTally, labels: Labels): Sample[] {
  return [...methods].flatMap(([method, { durations }]) => histogram(durations, { ...labels, method }));
}

function counts(row: Readonly<Record<string, number>>, label: string, labels: Labels): Sample[] {
  return Object.entries(row).map(([key, value]) => ({ labels: { ...labels, [label]: key }, value }));
}

function histogram({ buckets, milliseconds }: Durations, labels: Labels): Sample[] {
  let count = 0;
  const samples = BOUNDS.map((bound, index): Sample => {
    count += buckets[index] ?? 0;
    const le = bound === Infinity ? "+Inf" : bound / 1000;
    return { suffix: "_bucket", labels: { ...labels, le }, value: count };
  });
  samples.push(
    { suffix: "_sum", labels, value: milliseconds / 1000 },
    { suffix: "_count", labels, value: count },
  );
  return samples;
}
