/** The first request to a server in each era, and what its reply says about the server's era. */

import { VERSION } from "../../config/version.ts";
import { type BridgeError, Code, methodNotFound, serverFault } from "../../protocol/errors.ts";
import { fromJson, type Json, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { codeOf, EMPTY_REPLY, failed, type Reply, type Request } from "../../protocol/message.ts";
import { modernMeta } from "../../protocol/meta.ts";
import { type Era, isLegacyRevision, isModernRevision, LATEST_LEGACY } from "../../protocol/revisions.ts";
import type { Peer, PeerEvents } from "../../transport/peer.ts";
import { type Context, deadline } from "../context.ts";

export const BRIDGE_INFO = toJson({ name: "mcp-bridge", version: VERSION });
const DISCOVER_PARAMS = Fields.EMPTY.withMeta(modernMeta(Fields.EMPTY.json, BRIDGE_INFO));

/** Statuses that say something about the caller or the moment, and nothing about the protocol. */
const NO_VERDICT = new Set([401, 403, 407, 408, 429]);

/** The params of an `initialize`. */
export function initializeParamsOf(capabilities: Json, clientInfo = BRIDGE_INFO): Fields {
  return Fields.EMPTY.with({ protocolVersion: toJson(LATEST_LEGACY), capabilities, clientInfo });
}

export const PLAIN_INITIALIZE_PARAMS = initializeParamsOf(Fields.EMPTY.json);

export function discover(context: Context, peer: Peer): Promise<Reply> {
  return peer.request("server/discover", DISCOVER_PARAMS, { deadline: deadline(context, "startMs") });
}

export function initialize(context: Context, peer: Peer, initializeParams: Fields): Promise<Reply> {
  return peer.request("initialize", initializeParams, { deadline: deadline(context, "startMs") });
}

/** A request with no effect, which a live server of that era answers at any time. */
export function pulse(context: Context, peer: Peer, era: Era | undefined): Promise<Reply> {
  if (era === "modern") return discover(context, peer);
  return peer.request("ping", Fields.EMPTY, { deadline: deadline(context, "startMs") });
}

/** The era that a reply to `server/discover` proves. Throws if it proves none. */
export function eraOf(context: Context, peer: Peer, reply: Reply): Era {
  const { failure } = reply;
  if (failure) {
    const died = failure.reason === "upstream_closed" && peer.channel.kind !== "http";
    if (died || isRefusal(failure)) return "legacy";
    throw failure;
  }
  const code = codeOf(reply);
  if (code === Code.headerMismatch || code === Code.missingCapability) return "modern";
  const versions = versionsIn(reply);
  if (!Array.isArray(versions)) return "legacy";
  if (versions.some(isModernRevision)) return "modern";
  if (versions.some(isLegacyRevision)) return "legacy";
  const offered = JSON.stringify(versions).slice(0, 200);
  throw serverFault(context.name, "upstream_invalid", `speaks only the revisions ${offered}`);
}

export function offersModern(reply: Reply): boolean {
  const versions = versionsIn(reply);
  return Array.isArray(versions) && versions.some(isModernRevision);
}

function versionsIn(reply: Reply): unknown {
  const refusal = codeOf(reply) === Code.unsupportedVersion ? reply.error?.object("data") : undefined;
  return reply.result?.value("supportedVersions") ?? refusal?.value("supported");
}

/** Whether an HTTP server turned a request away as one that it does not understand. */
export function isRefusal({ reason, details }: BridgeError): boolean {
  const status = reason === "upstream_http" ? Number(details.data?.status) : 0;
  return status >= 400 && status < 500 && !NO_VERDICT.has(status);
}

/**
 * Whether a failed `initialize` may mean that the server has turned modern, and not that the greeting
 * was at fault.
 */
export function doubtsLegacy(reply: Reply): boolean {
  if (reply.failure) return isRefusal(reply.failure);
  const supported = reply.error?.object("data")?.value("supported");
  return codeOf(reply) !== Code.internal && !(Array.isArray(supported) && supported.some(isLegacyRevision));
}

/** What a server did that answered a request of the bridge's own with this error. */
export function refused(method: string, error: Fields): string {
  return `refused "${method}": ${error.string("message")?.slice(0, 300)} (${error.number("code")})`;
}

export function refusedHandshake({ name }: Context, error: Fields): BridgeError {
  return serverFault(name, "upstream_unavailable", refused("initialize", error), {
    data: { refusal: fromJson(error.json) },
  });
}

/** The reply to a server's request that nobody else takes. */
export function defaultReply({ method }: Request): Promise<Reply> {
  if (method === "ping") return Promise.resolve(EMPTY_REPLY);
  return Promise.resolve(failed(methodNotFound()));
}

/** For a connection that serves no client yet. */
export const UNATTENDED: PeerEvents = { request: defaultReply, notification: () => {} };
