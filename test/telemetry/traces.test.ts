import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { pino } from "pino";
import { BridgeError } from "../../src/protocol/errors.ts";
import { Fields } from "../../src/protocol/json/fields.ts";
import { EMPTY_REPLY, failed } from "../../src/protocol/message.ts";
import { createTraces } from "../../src/telemetry/traces.ts";

const TRACE = "0af7651916cd43dd8448eb211c80319c";
const PARENT = "00f067aa0ba902b7";
const traceparent = `00-${TRACE}-${PARENT}-01`;
const SILENT = pino({ level: "silent" });
const JSON_PROTOCOL = { OTEL_EXPORTER_OTLP_PROTOCOL: "http/json" };

const call = (_meta) => Fields.of({ name: "echo", arguments: { text: "SECRET" }, _meta });
const values = (attributes) =>
  Object.fromEntries(attributes.map(({ key, value }) => [key, value.stringValue]));
const spansOf = ([post]) => JSON.parse(post.body).resourceSpans[0].scopeSpans[0].spans;

/** Traces that export to a collector on loopback. The SDK reads `process.env`. */
async function exporting(t, variables, answer = (response) => response.end()) {
  const posts = [];
  const warnings = [];
  const collector = createServer(async (request, response) => {
    posts.push({ url: request.url, headers: request.headers, body: await buffer(request) });
    answer(response);
  });
  await once(collector.listen(0, "127.0.0.1"), "listening");
  const { env } = process;
  process.env = { OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${collector.address().port}`, ...variables };
  t.after(() => {
    process.env = env;
    collector.close().closeAllConnections();
  });
  const traces = await createTraces(["team"], process.env, { warn: (...args) => warnings.push(args.at(-1)) });
  return { traces, posts, warnings };
}

test("without an exporter the params go on untouched, and OpenTelemetry is not loaded", async () => {
  const endpoint = { OTEL_EXPORTER_OTLP_ENDPOINT: "http://127.0.0.1:1" };
  const params = call({ traceparent, tracestate: "a=1" });
  for (const env of [
    {},
    { ...endpoint, OTEL_SDK_DISABLED: "true" },
    { ...endpoint, OTEL_TRACES_EXPORTER: "none" },
  ]) {
    assert.equal((await createTraces([], env, SILENT)).start("a", "tools/call", params).params, params);
  }
  const loaded = Object.keys(createRequire(import.meta.url).cache);
  assert.deepEqual(
    loaded.filter((path) => path.includes("@opentelemetry")),
    [],
  );
});

test("only allowed baggage crosses", async () => {
  const traces = await createTraces(["team", "zone"], {}, SILENT);
  const crossed = (baggage) =>
    traces.start("a", "tools/call", call({ baggage })).params.meta.value("baggage");
  assert.equal(crossed("user=me, team = a%20b;p=1,teams=x,zone=z=="), "team = a%20b;p=1,zone=z==");
  for (const baggage of ["user=team", "", { team: "a" }, `team=${"x".repeat(9000)}`]) {
    assert.equal(crossed(baggage), undefined);
  }
});

test("a call's span is the child of the client's, and the parent of the server's", async (t) => {
  const { traces, posts } = await exporting(t, JSON_PROTOCOL);
  const span = traces.start(
    "files",
    "tools/call",
    call({ traceparent, tracestate: "a=1", baggage: "user=me" }),
    "ann",
  );
  span.end(EMPTY_REPLY);
  await traces.close();
  const [{ name, kind, traceId, parentSpanId, spanId, attributes, status }] = spansOf(posts);
  assert.deepEqual(
    [name, kind, traceId, parentSpanId, status.code],
    ["tools/call echo", 2, TRACE, PARENT, 0],
  );
  assert.deepEqual(span.params.value("_meta"), {
    traceparent: `00-${TRACE}-${spanId}-01`,
    tracestate: "a=1",
  });
  assert.deepEqual(values(attributes), {
    "mcp.method.name": "tools/call",
    "mcp_bridge.server": "files",
    "enduser.id": "ann",
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "echo",
  });
  assert.equal(
    values(JSON.parse(posts[0].body).resourceSpans[0].resource.attributes)["service.name"],
    "mcp-bridge",
  );
});

test("failures are marked by their kind, and no payload is exported", async (t) => {
  const { traces, posts } = await exporting(t, JSON_PROTOCOL);
  traces.start("a", "tools/call", call()).end({ result: Fields.of({ isError: true, content: "SECRET" }) });
  traces
    .start("a", "resources/read", Fields.of({ uri: "SECRET" }))
    .end({ error: Fields.of({ code: -1, message: "SECRET" }) });
  traces.start("a", "SECRET", call()).end(failed(new BridgeError("timeout", "late")));
  await traces.close();
  const found = spansOf(posts).map(({ name, status, attributes }) => {
    const {
      "error.type": type,
      "rpc.response.status_code": code,
      "mcp_bridge.reason": reason,
    } = values(attributes);
    return [name, status.code, type, code, reason];
  });
  assert.deepEqual(found, [
    ["tools/call echo", 2, "tool_error", undefined, undefined],
    ["resources/read", 2, "-1", "-1", undefined],
    ["other", 2, "-32603", "-32603", "timeout"],
  ]);
  assert.equal(posts[0].body.includes("SECRET"), false);
});

test("a malformed traceparent starts a new trace, without the old one's state", async (t) => {
  const { traces } = await exporting(t, {});
  const { params } = traces.start("a", "ping", call({ traceparent: 5, tracestate: "a=1" }));
  assert.match(params.meta.json, /^\{"traceparent":"00-[\da-f]{32}-[\da-f]{16}-01"\}$/);
  await traces.close();
});

test("protobuf is the default, and the standard variables apply", async (t) => {
  const { traces, posts } = await exporting(t, {
    OTEL_SERVICE_NAME: "my-bridge",
    OTEL_EXPORTER_OTLP_HEADERS: "x-key=k",
    OTEL_TRACES_SAMPLER: "parentbased_always_off",
  });
  traces.start("a", "tools/call", call({ traceparent })).end(EMPTY_REPLY);
  traces.start("a", "prompts/get", call()).end(EMPTY_REPLY);
  await traces.close();
  const [{ url, headers, body }] = posts;
  assert.deepEqual(
    [url, headers["content-type"], headers["x-key"]],
    ["/v1/traces", "application/x-protobuf", "k"],
  );
  const parts = [Buffer.from(TRACE, "hex"), "my-bridge", "tools/call echo", "prompts/get"];
  assert.deepEqual(
    parts.map((part) => body.includes(part)),
    [true, true, true, false],
  );
});

test("a collector that refuses the spans is a warning", async (t) => {
  const { traces, warnings } = await exporting(t, {}, (response) => response.writeHead(400).end());
  traces.start("a", "ping", Fields.EMPTY).end(EMPTY_REPLY);
  await traces.close();
  assert.deepEqual(warnings, ["spans could not be exported"]);
});

test("a collector that never answers does not hold up the stop", async (t) => {
  const { traces, warnings } = await exporting(t, { OTEL_EXPORTER_OTLP_TIMEOUT: "600000" }, () => {});
  traces.start("a", "ping", Fields.EMPTY).end(EMPTY_REPLY);
  await traces.close();
  assert.deepEqual(warnings, [], "close waited until the export gave up");
});

test("gRPC is a warning, and calls go on untraced", async (t) => {
  const { traces, warnings } = await exporting(t, { OTEL_EXPORTER_OTLP_PROTOCOL: "grpc" });
  assert.equal(traces.start("a", "ping", Fields.EMPTY).params, Fields.EMPTY);
  assert.match(warnings.join(), /must be http\/protobuf or http\/json/);
});
