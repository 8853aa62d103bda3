import type { ServerResponse } from "node:http";
import { unescape as percentDecode } from "node:querystring";
import type { Endpoint } from "../../routing/endpoint.ts";
import type { Metrics } from "../../telemetry/metrics.ts";

const ADMIN_PATH = /^\/(?:healthz|metrics|readyz(?:\/[^/]+)?)$/;

/** The bridge, as health checks see it. */
export interface Status {
  readonly endpoints: ReadonlyMap<string, Endpoint>;
  /** What is also served at the path without a name. */
  readonly main: Endpoint | undefined;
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

async function health(path: string, { endpoints, draining }: Status): Promise<[code: number, text: string]> {
  if (path === "/healthz") return [200, "ok"];
  if (draining) return [503, "draining"];
  if (path === "/readyz") return [200, "ok"];
  const endpoint = endpoints.get(percentDecode(path.slice("/readyz/".length)));
  if (!endpoint) return [404, "No such server"];
  const fault = await endpoint.fault();
  return fault === undefined ? [200, "ok"] : [503, fault];
}
