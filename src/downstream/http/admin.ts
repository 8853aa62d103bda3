/** Health checks and metrics, and who may see them and the page. */

import type { IncomingMessage, ServerResponse } from "node:http";
import { unescape as percentDecode } from "node:querystring";
import type { Authenticator } from "../../auth/inbound/authenticator.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { Endpoint } from "../../routing/endpoint.ts";
import type { Services } from "../../routing/services.ts";
import type { HttpResponder } from "./responder.ts";

const ADMIN_PATH = /^\/(?:healthz|metrics|readyz(?:\/[^/]+)?)$/;

type Health = [status: number, text: string];

/** The bridge, as health checks see it. */
export interface Status {
  readonly endpoints: ReadonlyMap<string, Endpoint>;
  /** What is also served at the path without a name. */
  readonly main: Endpoint | undefined;
  readonly draining: boolean;
}

export interface AdminOptions {
  readonly status: Status;
  readonly services: Services;
  /** Unset on `adminListen`, whose probes and scrapers need no credential. */
  readonly authenticator: Authenticator | undefined;
}

export function isAdminPath(path: string): boolean {
  return ADMIN_PATH.test(path);
}

/** It rejects with the reason for a refusal. */
export async function serveAdmin(
  options: AdminOptions,
  path: string,
  request: IncomingMessage,
  response: ServerResponse,
  responder: HttpResponder,
): Promise<void> {
  const { authenticator, services, status } = options;
  if (path === "/metrics") {
    // Where anybody may call every server, there is nothing to hide.
    const hasStrangers = !services.settings.auth.anonymous || services.rules.list !== undefined;
    if (authenticator?.enabled && hasStrangers) await requireAdmin(authenticator, status, request, responder);
    const { contentType, body } = await services.metrics.scrape();
    response.writeHead(200, { "content-type": contentType }).end(body);
    return;
  }
  const [code, text] = await health(options, path, request);
  response
    .writeHead(code, { "content-type": "text/plain; charset=utf-8", "cache-control": "no-store" })
    .end(`${text}\n`);
}

/** Rejects with a 401 or 403 unless the request is from one of `auth.admins`. */
export async function requireAdmin(
  authenticator: Authenticator,
  { endpoints }: Status,
  request: IncomingMessage,
  responder: HttpResponder,
): Promise<void> {
  if (authenticator.admins.length === 0 || !authenticator.enabled) {
    // A token of the bridge's own would stop the start, since it would reach that server.
    const forwardsTokens = [...endpoints.values()].some((one) =>
      one.forwarding?.names.includes("authorization"),
    );
    const how = forwardsTokens
      ? "Have a proxy name one in auth.callerHeader"
      : "Give one a token in auth.tokens";
    throw new BridgeError("forbidden", `The bridge has no admin. ${how}, and list it in auth.admins`);
  }
  responder.caller = await authenticator.identify(request);
  const { name } = responder.caller;
  if (!authenticator.admins.includes(name))
    throw new BridgeError("forbidden", `The caller "${name}" is not in auth.admins`);
}

async function health(options: AdminOptions, path: string, request: IncomingMessage): Promise<Health> {
  const { status, services, authenticator } = options;
  if (path === "/healthz") return [200, "ok"];
  if (status.draining) return [503, "draining"];
  if (path === "/readyz") return [200, "ok"];
  const endpoint = status.endpoints.get(percentDecode(path.slice("/readyz/".length)));
  if (!authenticator) return healthOf(endpoint);
  try {
    const caller = await authenticator.identify(request);
    const exists = authenticator.admins.includes(caller.name) || endpoint?.admits(caller);
    return healthOf(exists ? endpoint : undefined);
  } catch (refusal) {
    // A probe has no token. It may ask unless rules hide names, or merged endpoints start servers only when needed.
    if (services.rules.list || services.settings.merges.size > 0) throw refusal;
    const [code, text] = await healthOf(endpoint);
    return [code, code === 503 ? "not ready" : text];
  }
}

async function healthOf(endpoint: Endpoint | undefined): Promise<Health> {
  if (!endpoint) return [404, "No such server"];
  const fault = await endpoint.fault();
  return fault === undefined ? [200, "ok"] : [503, fault];
}
