import { BridgeError } from "../../protocol/errors.ts";
import { printableJson } from "../../telemetry/readable.ts";

export function loginRequired(
  { name, caller }: { name: string; caller?: string },
  cause?: unknown,
): BridgeError {
  const why = cause === undefined ? "" : ` (${BridgeError.from(cause).message})`;
  const advice =
    caller === undefined ? `Run "mcp-bridge login" with the bridge's options` : 'Call its tool "connect"';
  const message = `${name} needs a login${why}. ${advice}`;
  return new BridgeError("login_required", message, { retryable: true }, { cause });
}

export function oauthFailure(name: string, error: unknown): BridgeError {
  if (error instanceof BridgeError) return error;
  const message = `OAuth toward ${name} failed: ${BridgeError.from(error).message}`;
  return new BridgeError("upstream_unavailable", message, { retryable: true }, { cause: error });
}

/** Another party's words, as one short line. */
export function excerpt(text: string): string {
  return printableJson(JSON.stringify(text.slice(0, 200)));
}
