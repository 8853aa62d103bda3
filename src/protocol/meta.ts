import { BridgeError } from "./errors.ts";
import { type Json, toJson } from "./json/bytes.ts";
import type { Changes, Fields } from "./json/fields.ts";
import { MODERN } from "./revisions.ts";

/** Keys of `_meta`. */
export const Meta = {
  protocolVersion: "io.modelcontextprotocol/protocolVersion",
  clientCapabilities: "io.modelcontextprotocol/clientCapabilities",
  clientInfo: "io.modelcontextprotocol/clientInfo",
  logLevel: "io.modelcontextprotocol/logLevel",
  serverInfo: "io.modelcontextprotocol/serverInfo",
  subscriptionId: "io.modelcontextprotocol/subscriptionId",
  relatedTask: "io.modelcontextprotocol/related-task",
  progressToken: "progressToken",
  askedBy: "mcp-bridge/askedBy",
  stateLost: "mcp-bridge/stateLost",
  waitMs: "mcp-bridge/waitMs",
  missing: "mcp-bridge/missing",
} as const;

export const EVENTS_EXTENSION = "io.modelcontextprotocol/events";
export const TASKS_EXTENSION = "io.modelcontextprotocol/tasks";

/** Least severe first. */
export const LOG_LEVELS: readonly string[] = [
  "debug",
  "info",
  "notice",
  "warning",
  "error",
  "critical",
  "alert",
  "emergency",
];

const MODERN_JSON = toJson(MODERN[0]);

/** A request with the modern `_meta` is modern, whatever its method. */
export function isModern(params: Fields): boolean {
  const { meta } = params;
  return meta.has(Meta.protocolVersion) || meta.has(Meta.clientCapabilities);
}

/** The `_meta` members that make a request modern, for `Fields.withMeta`. */
export function modernMeta(capabilities: Json, clientInfo: Json | undefined, logLevel?: Json): Changes {
  return {
    [Meta.protocolVersion]: MODERN_JSON,
    [Meta.clientCapabilities]: capabilities,
    [Meta.clientInfo]: clientInfo,
    [Meta.logLevel]: logLevel,
  };
}

/** The level that a `logging/setLevel` asks for. Throws if it is none. */
export function checkLogLevel(params: Fields): string {
  const level = params.string("level");
  if (level !== undefined && LOG_LEVELS.includes(level)) return level;
  throw new BridgeError("invalid_params", `"level" must be one of ${LOG_LEVELS.join(", ")}`);
}
