import type { Settings } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { type Services, startServices, stopServices } from "../../routing/services.ts";
import { createLogger } from "../../telemetry/log.ts";
import { printable } from "../../telemetry/readable.ts";
import { exitOn, guardProcess } from "../last-resort.ts";
import { examine } from "./examine.ts";
import type { Report, ServerReport } from "./findings.ts";
import { REDIS_FIX } from "./fixes.ts";
import { render } from "./render.ts";

/** A route opens a browser only for a client on stdio. */
const UNATTENDED: Settings["listen"] = { host: "127.0.0.1", port: 0, path: "/mcp" };

/** Prints a report on the servers and Redis, and returns the exit code. */
export async function doctor(settings: Settings, format: "table" | "json"): Promise<number> {
  const log = createLogger("error");
  guardProcess(log);
  exitOn("SIGINT", "SIGTERM", "SIGHUP");
  const services = await startServices({ ...settings, listen: UNATTENDED }, log, false);

  const redis = await checkRedis(services);
  const servers: ServerReport[] = [];
  // In turn, so that each start time is the server's own.
  for (const [name, server] of settings.servers) {
    if (process.stderr.isTTY) process.stderr.write(`Checking ${printable(name)}...\n`);
    servers.push(await examine(name, server, services));
  }
  await stopServices(services);

  const report: Report = { ok: servers.every(({ ok }) => ok) && redis?.ok !== false, servers, redis };
  const text = format === "json" ? JSON.stringify(report, undefined, 2) : render(report);
  // A reader such as `head` may leave early.
  await new Promise((written) => process.stdout.on("error", written).write(`${text}\n`, written));
  return report.ok ? 0 : 1;
}

async function checkRedis({ cluster }: Services): Promise<Report["redis"]> {
  if (!cluster.shared) return undefined;
  try {
    await cluster.check();
    return { ok: true };
  } catch (error) {
    const { reason, message } = BridgeError.from(error);
    return { ok: false, reason, message, fix: REDIS_FIX };
  }
}
