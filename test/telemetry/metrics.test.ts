import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { test } from "node:test";
import { createMetrics } from "../../src/telemetry/metrics.ts";

const holding = (calls) => () => ({ calls, listeners: 2, sessions: 3, parked: 4, tasks: 5 });
const isLoaded = (name) =>
  Object.keys(createRequire(import.meta.url).cache).some((path) => path.includes(name));

/** The bridge's own samples, without their prefix. */
async function samples(metrics) {
  const { body } = await metrics.scrape();
  return Object.fromEntries(
    Array.from(body.matchAll(/^mcp_bridge_(.*) (\S+)$/gm), ([, key, value]) => [key, +value]),
  );
}

test("prom-client is loaded by the first scrape, which has the process's metrics too", async () => {
  const metrics = createMetrics();
  metrics.server("a", holding(1)).request("tools/call", "modern", "ok", 1);
  assert.equal(isLoaded("prom-client"), false);
  const [{ contentType, body }] = await Promise.all([metrics.scrape(), metrics.scrape()]);
  assert.equal(isLoaded("prom-client"), true);
  assert.match(contentType, /^text\/plain; version=0\.0\.4/);
  assert.match(body, /^process_resident_memory_bytes \d+$/m);
});

test("everything that is counted appears in each scrape", async () => {
  const metrics = createMetrics();
  const server = metrics.server("a", holding(1));
  for (const milliseconds of [1, 2, 999_997]) server.request("tools/call", "modern", "ok", milliseconds);
  server.request("ping", "legacy", "failed", 0);
  server.floorWait(20);
  server.question("guessed");
  server.restart();
  metrics.relay("served", "failed");
  metrics.clientSessions(() => 7);
  const call = 'server="a",method="tools/call"';
  const expected = {
    [`requests_total{${call},era="modern",outcome="ok"}`]: 3,
    'requests_total{server="a",method="ping",era="legacy",outcome="failed"}': 1,
    [`request_duration_seconds_bucket{${call},le="0.0005"}`]: 0,
    [`request_duration_seconds_bucket{${call},le="0.001"}`]: 1,
    [`request_duration_seconds_bucket{${call},le="300"}`]: 2,
    [`request_duration_seconds_bucket{${call},le="+Inf"}`]: 3,
    [`request_duration_seconds_count{${call}}`]: 3,
    [`request_duration_seconds_sum{${call}}`]: 1000,
    'floor_wait_seconds_sum{server="a"}': 0.02,
    'questions_total{server="a",attribution="guessed"}': 1,
    'restarts_total{server="a"}': 1,
    'calls{server="a"}': 1,
    'listeners{server="a"}': 2,
    'sessions{server="a"}': 3,
    'parked_calls{server="a"}': 4,
    'tasks{server="a"}': 5,
    client_sessions: 7,
    'relays_total{direction="served",outcome="failed"}': 1,
  };
  for (const scrape of [await samples(metrics), await samples(metrics)]) {
    assert.deepEqual(Object.fromEntries(Object.keys(expected).map((key) => [key, scrape[key]])), expected);
  }
});

test("methods of a client's own making share one label, and names are escaped", async () => {
  const metrics = createMetrics();
  const server = metrics.server('a"\n', holding(0));
  for (let i = 0; i < 1000; i++) server.request(`x/${i}`, "modern", "error", 1);
  assert.deepEqual(
    Object.entries(await samples(metrics)).filter(([key]) => key.startsWith("requests_total")),
    [['requests_total{server="a\\"\\n",method="other",era="modern",outcome="error"}', 1000]],
  );
});

test("a reloaded server keeps its counts, and a removed one leaves no series", async () => {
  const metrics = createMetrics();
  const read = async () => {
    const all = await samples(metrics);
    return [all['calls{server="a"}'], all['restarts_total{server="a"}']];
  };
  const old = metrics.server("a", holding(1));
  old.restart();
  const next = metrics.server("a", holding(10));
  assert.deepEqual(await read(), [11, 1]);
  old.close();
  old.close();
  next.restart();
  assert.deepEqual(await read(), [10, 2]);
  next.close();
  assert.deepEqual(await read(), [undefined, undefined]);
});

test("the manual lists exactly the metrics that there are", async () => {
  const { body } = await createMetrics().scrape();
  const names = (text, pattern) => Array.from(text.matchAll(pattern), ([, name]) => name).sort();
  assert.deepEqual(
    names(readFileSync("docs/observability.md", "utf8"), /^\| `(mcp_bridge_\w+)` /gm),
    names(body, /^# TYPE (mcp_bridge_\w+)/gm),
  );
});
