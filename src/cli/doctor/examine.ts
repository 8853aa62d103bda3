import { pino } from "pino";
import type { ServerSettings } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { Route } from "../../routing/route.ts";
import type { Services } from "../../routing/services.ts";
import type { Logger } from "../../telemetry/log.ts";
import type { Login, ServerReport } from "./findings.ts";
import { fixFor } from "./fixes.ts";
import { Progress } from "./progress.ts";
import { survey } from "./survey.ts";

const STDERR_LINES = 20;

/** Checks one server, through the parts that would serve it. */
export async function examine(
  name: string,
  settings: ServerSettings,
  services: Services,
): Promise<ServerReport> {
  const stderr = new Set<string>();
  const route = new Route(name, settings, { ...services, log: stderrInto(stderr) });
  const progress = new Progress(`the server "${name}"`, services.settings.timeouts.startMs);
  const outcome = await survey(route.server, progress).catch(BridgeError.from);
  progress.end();
  const failure = outcome instanceof BridgeError ? outcome : undefined;
  const login = failure?.reason === "login_required" ? "required" : await loginOf(route);
  await route.close();

  if (!(outcome instanceof BridgeError)) return { name, login, ...outcome };
  const { reason, message } = outcome;
  const { noise } = route.server.connector.dialer;
  const lines = [...stderr].slice(-STDERR_LINES);
  const fix = fixFor(outcome, settings, lines);
  return { name, login, ok: false, reason, message, fix, noise, stderr: lines };
}

async function loginOf({ context, credentials }: Route): Promise<Login | undefined> {
  const { target } = context.settings;
  if (target.kind === "url" && "authorization" in target.headers) return "own-header";
  // A store that is out of reach has a line of its own in the report.
  return credentials?.state().catch(() => "none" as const);
}

/** The log has a child's stderr with its secrets masked. A set, since each start says the same again. */
function stderrInto(lines: Set<string>): Logger {
  const write = (line: string) => {
    const { stream, msg } = JSON.parse(line);
    if (stream === "stderr" && msg.trim() !== "") lines.add(msg);
  };
  return pino({}, { write });
}
