import type { JwtSettings, Settings } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { startServices, stopServices } from "../../routing/services.ts";
import { createLogger } from "../../telemetry/log.ts";
import { exitOn, guardProcess } from "../last-resort.ts";
import { print, printJson } from "../output.ts";
import { accessOf, type CallerFlags, callerOf } from "./access.ts";
import { examine } from "./examine.ts";
import type { Check, Report, ServerReport } from "./findings.ts";
import { ISSUER_FIX, REDIS_FIX } from "./fixes.ts";
import { examineMerged } from "./merged.ts";
import { render } from "./render.ts";

/** A route opens a browser only for a client on stdio. */
const UNATTENDED: Settings["listen"] = { host: "127.0.0.1", port: 0, path: "/mcp" };

/** Prints a report on the servers, Redis and the JWT issuer, and returns the exit code. */
export async function doctor(
  settings: Settings,
  format: "table" | "json",
  flags: CallerFlags,
): Promise<number> {
  const caller = callerOf(flags, settings);
  const log = createLogger("error");
  guardProcess(log);
  exitOn("SIGINT", "SIGTERM", "SIGHUP");
  const services = await startServices({ ...settings, listen: UNATTENDED }, log, false);

  const { cluster } = services;
  const { jwt } = settings.auth;
  const [redis, issuer] = await Promise.all([
    cluster.shared ? outcomeOf(cluster.check(), REDIS_FIX) : undefined,
    jwt && outcomeOf(checkIssuer(jwt), ISSUER_FIX),
  ]);
  const servers: ServerReport[] = [];
  const listed = new Map<string, readonly Fields[]>();
  // In turn, so that each start time is the server's own.
  for (const [name, server] of settings.servers) {
    const { definitions, ...report } = await examine(name, server, services);
    servers.push(report);
    if (definitions) listed.set(name, definitions);
  }
  await stopServices(services);

  const ok = [...servers, redis, issuer].every((part) => part?.ok !== false);
  const access = caller && accessOf(caller, settings.access, servers);
  const merged = examineMerged(settings, listed);
  const report: Report = { ok, servers, merged, redis, issuer, access, warnings: settings.warnings };
  await (format === "json" ? printJson(JSON.stringify(report, undefined, 2)) : print(render(report)));
  return report.ok ? 0 : 1;
}

async function checkIssuer(jwt: JwtSettings): Promise<void> {
  const { fetchSigningKeys } = await import("../../auth/inbound/jwt.ts");
  await fetchSigningKeys(jwt);
}

async function outcomeOf(check: Promise<unknown>, fix: string): Promise<Check> {
  try {
    await check;
    return { ok: true };
  } catch (error) {
    const { reason, message } = BridgeError.from(error);
    return { ok: false, reason, message, fix };
  }
}
