import { pino } from "pino";
import { SharedLogin } from "../../auth/oauth/shared-login.ts";
import type { ServerSettings } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { routeLoginFor, vaultOptionsFor } from "../../routing/login/route-login.ts";
import { Route } from "../../routing/route.ts";
import type { Services } from "../../routing/services.ts";
import type { Logger } from "../../telemetry/log.ts";
import { deniesAccess } from "../../transport/http-client/status.ts";
import type { Login, ServerReport } from "./findings.ts";
import { fixFor } from "./fixes.ts";
import { Progress } from "./progress.ts";
import { type Definitions, survey } from "./survey.ts";

const STDERR_LINES = 20;

/** Checks one server, through the parts that would serve it. */
export async function examine(
  name: string,
  settings: ServerSettings,
  services: Services,
): Promise<ServerReport & Definitions> {
  const { target } = settings;
  if (target.kind === "url" && target.callerIdentity && !settings.forwardHeaders)
    return examineIssuer(name, new URL(target.url), settings, services);
  const stderr = new Set<string>();
  const route = new Route(name, settings, { ...services, log: stderrInto(stderr) }, routeLoginFor);
  const progress = new Progress(`the server "${name}"`, services.settings.timeouts.startMs);
  const outcome = await survey(route.server, progress).catch(BridgeError.from);
  progress.end();
  const failure = outcome instanceof BridgeError ? outcome : undefined;
  const login = failure?.reason === "login_required" ? "required" : await loginOf(route);
  await route.close();

  // The doctor has no client's headers, so a refusal shows that the server runs.
  if (settings.forwardHeaders && failure && deniesAccess(failure.status))
    return { name, login: "per-caller", ok: true, issuer: undefined };
  if (!(outcome instanceof BridgeError)) return { name, login, ...outcome };
  const { reason, message } = outcome;
  const { noise } = route.server;
  const lines = [...stderr].slice(-STDERR_LINES);
  const fix = fixFor(outcome, settings, lines);
  return { name, login, ok: false, reason, message, fix, noise, stderr: lines };
}

/** The doctor is no caller, so it has no token for a server that sees each caller as itself. */
async function examineIssuer(
  name: string,
  url: URL,
  settings: ServerSettings,
  services: Services,
): Promise<ServerReport> {
  const { findIssuer } = await import("../../auth/oauth/login.ts");
  const login = "per-caller";
  try {
    return {
      name,
      login,
      ok: true,
      issuer: await findIssuer(vaultOptionsFor(name, url, settings, services)),
    };
  } catch (error) {
    const { reason, message } = BridgeError.from(error);
    const fix = "Check url and the oauth settings, and that the server and its provider run.";
    return { name, login, ok: false, reason, message, fix, noise: 0, stderr: [] };
  }
}

async function loginOf({ context }: Route): Promise<Login | undefined> {
  const { target } = context.settings;
  if (target.kind === "url" && "authorization" in target.headers) return "own-header";
  // A store that is out of reach has a line of its own in the report.
  return context.logins instanceof SharedLogin
    ? context.logins.state().catch(() => "none" as const)
    : undefined;
}

/** The log has a child's stderr with its secrets masked. A set, since each start says the same again. */
function stderrInto(lines: Set<string>): Logger {
  const write = (line: string) => {
    const { stream, msg } = JSON.parse(line);
    if (stream === "stderr" && msg.trim() !== "") lines.add(msg);
  };
  return pino({}, { write });
}
