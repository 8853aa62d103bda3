import type { ServerResponse } from "node:http";
import type { Route } from "../../routing/route.ts";
import type { Metrics } from "../../telemetry/metrics.ts";

const ADMIN_PATH = /^\/(?:healthz|metrics|readyz(?:\/[^/]+)?)$/;

/** The bridge, as health checks see it. */
export interface Status {
  readonly routes: ReadonlyMap<string, Route>;
  readonly draining: boolean;
}

export function isAdminPath(path: string): boolean {
  return ADMIN_PATH.test(path);
}

export async function serveAdmin(
  path: string,
  status: Status,
  metrics: Metrics,
  response: ServerResponse,
): Promise<void> {
  if (path === "/metrics") {
    const { contentType, body } = await metrics.scrape();
    response.writeHead(200, { "content-type": contentType }).end(body);
    return;
  }
  const [code, text] = await health(path, status);
  response
    .writeHead(code, { "content-type": "text/plain; charset=utf-8", "cache-control": "no-store" })
    .end(`${text}\n`);
}

async function health(path: string, { routes, draining }: Status): Promise<[code: number, text: string]> {
  if (path === "/healthz") return [200, "ok"];
  if (draining) return [503, "draining"];
  if (path === "/readyz") return [200, "ok"];
  const route = routes.get(decodeURIComponent(path.slice("/readyz/".length)));
  if (!route) return [404, "No such server"];
  const fault = await route.server.health.fault();
  return fault === undefined ? [200, "ok"] : [503, fault];
}
