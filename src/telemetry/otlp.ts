/** Spans by OpenTelemetry's conventions for MCP. The SDK reads the other `OTEL_*` variables itself. */

import {
  type Attributes,
  DiagLogLevel,
  diag,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import { setGlobalErrorHandler, W3CTraceContextPropagator } from "@opentelemetry/core";
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from "@opentelemetry/resources";
import { BasicTracerProvider, BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { detached, type Json, toJson } from "../protocol/json/bytes.ts";
import type { Fields } from "../protocol/json/fields.ts";
import { codeOf, type Reply } from "../protocol/message.ts";
import { Meta } from "../protocol/meta.ts";
import { factsOf } from "../protocol/methods.ts";
import type { Logger } from "./log.ts";
import type { Traces } from "./spans.ts";

const NAME = "mcp-bridge";
const MAX_NAME_LENGTH = 128;
const MAX_CONTEXT_LENGTH = 512;
/** A collector that is away must not hold up a stop. */
const CLOSE_WAIT_MS = 2000;

export async function exportTraces(
  protocol: "http/protobuf" | "http/json",
  log: Logger,
  ownsProcess: boolean,
): Promise<Traces> {
  const { OTLPTraceExporter } = await (protocol === "http/json"
    ? import("@opentelemetry/exporter-trace-otlp-http")
    : import("@opentelemetry/exporter-trace-otlp-proto"));
  const report = (err: unknown) => log.warn({ err }, "spans could not be exported");
  // The SDK's hooks are global, so in an application they stay the application's.
  if (ownsProcess) {
    setGlobalErrorHandler(report);
    logDiagnostics(log);
  }

  const provider = new BasicTracerProvider({
    resource: defaultResource()
      .merge(resourceFromAttributes({ "service.name": NAME }))
      .merge(detectResources({ detectors: [envDetector] })),
    spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
  });
  const tracer = provider.getTracer(NAME);
  const propagator = new W3CTraceContextPropagator();

  return {
    exporting: true,
    start(server, method, params, caller) {
      const parent = propagator.extract(ROOT_CONTEXT, params.meta, {
        keys: (meta) => meta.keys(),
        get: (meta: Fields, key) => shortText(meta, key, MAX_CONTEXT_LENGTH),
      });
      const { name, attributes } = describe(server, factsOf(method).label, params);
      const span = tracer.startSpan(name, { kind: SpanKind.SERVER, attributes }, parent);
      span.setAttribute("enduser.id", caller);
      // A tracestate without its valid traceparent belongs to another trace.
      const context: Record<string, Json | undefined> = trace.getSpan(parent)
        ? {}
        : { tracestate: undefined };
      propagator.inject(trace.setSpan(parent, span), context, {
        set(carrier, key, value) {
          if (key === "traceparent") carrier[key] = toJson(value);
        },
      });
      return {
        params: params.withMeta(context),
        end(reply, servedBy = server) {
          span.setAttribute("mcp_bridge.server", servedBy);
          const failure = describeFailure(reply);
          // The status gets no description, since a server's message may quote the arguments.
          if (failure) span.setAttributes(failure).setStatus({ code: SpanStatusCode.ERROR });
          span.end();
        },
      };
    },
    close: () =>
      new Promise((resolve) => {
        const timer = setTimeout(resolve, CLOSE_WAIT_MS);
        provider
          .shutdown()
          .catch(report)
          .finally(() => resolve(clearTimeout(timer)));
      }),
  };
}

function logDiagnostics(log: Logger): void {
  // The SDK tells of settings that it cannot use here alone, and quotes their values.
  const warn = (message: unknown) =>
    log.warn("OpenTelemetry: %s", String(message).replace(/['"].*['"]/s, "…"));
  diag.setLogger(
    { error: warn, warn, info: warn, debug: warn, verbose: warn },
    { logLevel: DiagLogLevel.WARN, suppressOverrideMessage: true },
  );
}

// A resource's URI is left out: it is an argument, and may hold a secret.
function describe(server: string, method: string, params: Fields): { name: string; attributes: Attributes } {
  const attributes: Attributes = {
    "mcp.method.name": method,
    "mcp.protocol.version": shortText(params.meta, Meta.protocolVersion, MAX_NAME_LENGTH),
    "mcp_bridge.server": server,
  };
  if (method !== "tools/call" && method !== "prompts/get") return { name: method, attributes };
  const target = shortText(params, "name", MAX_NAME_LENGTH);
  if (method === "tools/call") attributes["gen_ai.operation.name"] = "execute_tool";
  attributes[method === "tools/call" ? "gen_ai.tool.name" : "gen_ai.prompt.name"] = target;
  return { name: target ? `${method} ${target}` : method, attributes };
}

function describeFailure(reply: Reply): Attributes | undefined {
  if (reply.result)
    return reply.result.get("isError") === "true" ? { "error.type": "tool_error" } : undefined;
  const code = codeOf(reply)?.toString();
  return {
    "error.type": code ?? "_OTHER",
    "rpc.response.status_code": code,
    "mcp_bridge.reason": reply.failure?.reason,
  };
}

/** A copy of a client's string, since a slice would keep its whole request alive until the export. */
function shortText(fields: Fields, key: string, maxLength: number): string | undefined {
  const text = fields.string(key);
  return text !== undefined && text.length <= maxLength ? detached(text) : undefined;
}
