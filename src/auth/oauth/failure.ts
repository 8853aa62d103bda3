import { OAuthError, RegistrationRejectedError } from "@modelcontextprotocol/client";
import { BridgeError } from "../../protocol/errors.ts";

/** Answers that say nothing against the credentials. The SDK gives the first for any error page. */
const PASSING = new Set(["server_error", "temporarily_unavailable", "too_many_requests", "slow_down"]);

/** Whether the authorization server has turned the credentials down for good. */
export function isFinal(error: unknown): boolean {
  return error instanceof OAuthError && !PASSING.has(error.code);
}

export class InsecureEndpoint extends Error {}

/** Whether a login failed before it had a client to log in with. */
export function isUnregistered(error: unknown): boolean {
  return error instanceof RegistrationRejectedError || error instanceof InsecureEndpoint;
}

export function loginRequired(name: string, cause?: string): BridgeError {
  const message = `${name} needs a login${cause ? ` (${cause})` : ""}. Run "mcp-bridge login" with the bridge's options`;
  return new BridgeError("login_required", message, { retryable: true });
}

export function oauthFailure(name: string, error: unknown): BridgeError {
  if (error instanceof BridgeError) return error;
  const message = `OAuth toward ${name} failed: ${causeOf(error)}`;
  return new BridgeError("upstream_unavailable", message, { retryable: true });
}

/** Another party's words, as one short line. */
export function excerpt(text: string): string {
  return JSON.stringify(text.slice(0, 200));
}

/** Leaves out the token endpoint's own text, which may repeat the secret that it was sent. */
export function causeOf(error: unknown): string {
  if (error instanceof OAuthError) return `the authorization server answered ${excerpt(error.code)}`;
  if (error instanceof RegistrationRejectedError) {
    return `registration was refused with HTTP ${error.status} ${excerpt(error.body)}; set oauth.clientId`;
  }
  if (error instanceof SyntaxError || (error instanceof Error && "issues" in error)) {
    return "the authorization server's answer is malformed";
  }
  return BridgeError.from(error).message;
}
