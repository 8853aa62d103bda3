import type { ServerSettings } from "../../config/settings.ts";
import type { BridgeError } from "../../protocol/errors.ts";

export const REDIS_FIX =
  "Check that Redis runs, the host, port, password and scheme in the redis URL, and the rights of its user.";
export const ISSUER_FIX =
  "Check that the issuer runs, and auth.jwt.issuer and auth.jwt.jwksUri. Until then no JWT is accepted.";

const TAKEN = /EADDRINUSE|already in use|database is locked|(?:acquire|obtain|set) (?:a |the )?lock/i;

/** What to do about a server that failed its check. */
export function fixFor(
  { reason, details }: BridgeError,
  { target, era }: ServerSettings,
  stderr: readonly string[],
): string {
  if (target.kind === "broken") return 'Correct its entry, or add "disabled": true to it.';
  if (stderr.some((line) => TAKEN.test(line))) {
    return 'Another copy seems to hold its lock or port. Stop that copy, and set "sessions": "single" so that the bridge runs only one.';
  }
  if (reason === "login_required") return "Run mcp-bridge login with the same options.";
  if (reason === "store_unavailable") return REDIS_FIX;
  if (reason === "response_too_large") return "Raise limits.responseBytes.";
  const refusedHandshake = details.data?.refusal !== undefined;
  const fix =
    target.kind === "url"
      ? forRemote(reason, refusedHandshake, Number(details.data?.status))
      : forCommand(reason, refusedHandshake);
  return era === "auto" ? fix : `${fix} If the server is not ${era}, remove the setting era.`;
}

function forCommand(reason: BridgeError["reason"], refusedHandshake: boolean): string {
  if (reason === "upstream_unavailable" && !refusedHandshake) {
    return "Install the program, or give its full path in command. Check cwd, and that the file may be executed.";
  }
  if (reason === "timeout") {
    return "Check that the command speaks MCP on stdio and waits for no input. If it is slow, raise timeouts.startMs.";
  }
  return "Run the command by hand to see why. It gets few of your variables: pass those it needs in env.";
}

function forRemote(reason: BridgeError["reason"], refusedHandshake: boolean, status: number): string {
  if (status === 401 || status === 403) return "Check the server's headers and oauth settings.";
  if (status === 407) return "Give the proxy's user and password in HTTPS_PROXY or HTTP_PROXY.";
  if (status === 429 || status >= 500)
    return "The server, or a proxy before it, is failing. Look at its log.";
  if (reason === "upstream_http" || reason === "upstream_invalid" || refusedHandshake) {
    return "Check that url is an MCP endpoint. Its path often ends in /mcp or /sse.";
  }
  return "Check url, and that the server runs. For a private CA set NODE_EXTRA_CA_CERTS, and for a proxy HTTPS_PROXY.";
}
