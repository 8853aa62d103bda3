import { toJson } from "../protocol/json/bytes.ts";
import type { Fields } from "../protocol/json/fields.ts";
import type { Logger } from "./log.ts";
import type { Traces } from "./spans.ts";

/** W3C Baggage lets a receiver drop what is longer. */
const MAX_BAGGAGE_BYTES = 8192;

/** Loads OpenTelemetry only if the `OTEL_*` variables ask for an exporter. Its troubles go to `log`. */
export async function createTraces(
  allowedBaggage: readonly string[],
  env: NodeJS.ProcessEnv,
  log: Logger,
  ownsProcess = true,
): Promise<Traces> {
  const protocol = otlpProtocol(env, log);
  const exporter = protocol && (await (await import("./otlp.ts")).exportTraces(protocol, log, ownsProcess));
  const allowed = new Set(allowedBaggage);
  return {
    exporting: exporter !== undefined,
    start(server, method, sent, caller) {
      const params = withBaggage(sent, allowed);
      return exporter?.start(server, method, params, caller) ?? { params, end() {} };
    },
    close: async () => exporter?.close(),
  };
}

// The variables are often set for a whole machine, so what the bridge cannot do is no reason to stop.
function otlpProtocol(env: NodeJS.ProcessEnv, log: Logger): "http/protobuf" | "http/json" | undefined {
  const read = (name: string) => env[`OTEL_${name}`]?.trim().toLowerCase() || undefined;
  const endpoint = read("EXPORTER_OTLP_TRACES_ENDPOINT") ?? read("EXPORTER_OTLP_ENDPOINT");
  const exporters = read("TRACES_EXPORTER") ?? (endpoint ? "otlp" : "none");
  if (read("SDK_DISABLED") === "true" || exporters === "none") return undefined;
  if (!exporters.split(/\s*,\s*/).includes("otlp")) {
    log.warn("spans are not exported: OTEL_TRACES_EXPORTER must be otlp or none");
    return undefined;
  }
  const protocol = read("EXPORTER_OTLP_TRACES_PROTOCOL") ?? read("EXPORTER_OTLP_PROTOCOL") ?? "http/protobuf";
  if (protocol === "http/protobuf" || protocol === "http/json") return protocol;
  log.warn("spans are not exported: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or http/json");
  return undefined;
}

function withBaggage(params: Fields, allowed: ReadonlySet<string>): Fields {
  const { meta } = params;
  const sent = meta.get("baggage");
  if (sent === undefined) return params;
  const members = sent.length > MAX_BAGGAGE_BYTES ? [] : (meta.string("baggage")?.split(",") ?? []);
  const kept = members.filter((member) => allowed.has(member.split("=", 1).join().trim()));
  return params.withMeta({ baggage: kept.length > 0 ? toJson(kept.join(",").trim()) : undefined });
}
