/** The first request to a server in each era, and what its reply says about the server. */

import { VERSION } from "../../config/version.ts";
import { type BridgeError, Code, methodNotFound, serverFault } from "../../protocol/errors.ts";
import { fromJson, type Json, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { codeOf, EMPTY_REPLY, failed, type Reply, type Request } from "../../protocol/message.ts";
import { modernMeta } from "../../protocol/meta.ts";
import { atRevision, modernRevisionsIn, olderInitialize, revisionsIn } from "../../protocol/negotiation.ts";
import { type Era, isLegacyRevision, LATEST_LEGACY, MODERN } from "../../protocol/revisions.ts";
import type { Peer, PeerEvents } from "../../transport/peer.ts";
import { type Context, deadline } from "../context.ts";

export const BRIDGE_INFO = toJson({ name: "mcp-bridge", version: VERSION });
const PROBE_META = modernMeta(Fields.EMPTY.json, BRIDGE_INFO);
const DISCOVER_PARAMS = Fields.EMPTY.withMeta(PROBE_META);

/** Statuses that say something about the caller or the moment, and nothing about the protocol. */
const NOT_ABOUT_PROTOCOL = new Set([401, 403, 407, 408, 429]);

/** What a modern server says to a request that it does not know, or that lacks the modern `_meta`. */
const NOT_LEGACY_CODES = new Set<unknown>([
  Code.methodNotFound,
  Code.invalidParams,
  Code.headerMismatch,
  Code.unsupportedVersion,
]);

/** The params of an `initialize`. */
export function initializeParamsOf(capabilities: Json, clientInfo = BRIDGE_INFO): Fields {
  return Fields.EMPTY.with({ protocolVersion: toJson(LATEST_LEGACY), capabilities, clientInfo });
}

export const PLAIN_INITIALIZE_PARAMS = initializeParamsOf(Fields.EMPTY.json);

/** Sends the probe, `server/discover`. */
export function discover(context: Context, peer: Peer, revisions = MODERN): Promise<Reply> {
  return peer.request("server/discover", atRevision(DISCOVER_PARAMS, revisions), {
    deadline: deadline(context, "startMs"),
  });
}

/** Sends `initialize`. If the server turns it down, sends it again as an older client would. */
export async function initialize(context: Context, peer: Peer, initializeParams: Fields): Promise<Reply> {
  const refusedParams: Fields[] = [];
  for (let params = initializeParams; ; ) {
    const reply = await peer.request("initialize", params, { deadline: deadline(context, "startMs") });
    if (reply.result && refusedParams.length > 0) {
      const accepted = {
        revision: params.string("protocolVersion"),
        capabilities: params.value("capabilities"),
      };
      context.log.info(accepted, 'the server accepted "initialize" only in an older form');
    }
    // Java servers answer with status 500 when they meet a member that they do not know.
    if (rulesOutLegacy(reply) || !(isDeclined(reply) || statusOf(reply.failure) === 500)) return reply;
    refusedParams.push(params);
    const older = olderInitialize(refusedParams, reply);
    if (!older) return reply;
    params = older;
  }
}

/**
 * Sends an `initialize` that opens a session only on a server with no modern era. It has the modern `_meta`, which
 * a legacy server ignores. One of both eras takes it for a modern request, turns it down, and stays in that era.
 */
export function initializeUnlessModern(context: Context, peer: Peer, params: Fields): Promise<Reply> {
  return peer.request("initialize", params.withMeta(PROBE_META), { deadline: deadline(context, "startMs") });
}

/** A request with no effect, which a live server of that era answers at any time. */
export function pulse(context: Context, peer: Peer, era: Era): Promise<Reply> {
  if (era === "modern") return discover(context, peer);
  return peer.request("ping", Fields.EMPTY, { deadline: deadline(context, "startMs") });
}

/** Whether a reply to the probe says that the server speaks the modern era. Undefined if the probe failed. */
export function speaksModern(reply: Reply): boolean | undefined {
  const code = codeOf(reply);
  if (code === Code.headerMismatch || code === Code.missingCapability) return true;
  if (modernRevisionsIn(reply)) return true;
  if (reply.failure) return isRefusal(reply.failure) ? false : undefined;
  return code === Code.internal || hasNoCommonRevision(reply) ? undefined : false;
}

/** Whether the server has read a request and said no, as opposed to being out of reach or out of order. */
export function isDeclined({ error, failure }: Reply): boolean {
  return failure ? isRefusal(failure) : error !== undefined;
}

/** Whether an HTTP server turned a request away as one that it does not understand. */
export function isRefusal(failure: BridgeError): boolean {
  const status = statusOf(failure);
  return status >= 400 && status < 500 && !NOT_ABOUT_PROTOCOL.has(status);
}

/** Whether the server exited, hung up, or answered with an internal error or a status 5xx. */
export function brokeDown(reply: Reply): boolean {
  const { failure } = reply;
  return failure
    ? failure.reason === "upstream_closed" || statusOf(failure) >= 500
    : codeOf(reply) === Code.internal;
}

/** Whether a reply to a legacy `ping` shows a server that has no idea of it. A legacy one asks for a session at worst. */
export function lacksLegacyPing(reply: Reply): boolean {
  if (reply.result) return reply.result.has("resultType");
  // A gateway says so when the server behind it is away, which may be the legacy one of two.
  if (statusOf(reply.failure) > 501) return false;
  return brokeDown(reply) || NOT_LEGACY_CODES.has(codeOf(reply));
}

function statusOf(failure: BridgeError | undefined): number {
  return failure?.reason === "upstream_http" ? Number(failure.details.data?.status) : 0;
}

/** Whether a reply to `initialize` shows that the server has no legacy sessions, whatever the params. */
export function rulesOutLegacy(reply: Reply): boolean {
  // A lenient modern server gives a result, but agrees on no revision that has sessions.
  if (reply.result)
    return reply.result.has("resultType") && !isLegacyRevision(reply.result.string("protocolVersion"));
  return codeOf(reply) === Code.methodNotFound || revisionsIn(reply)?.some(isLegacyRevision) === false;
}

/** Whether a failed `initialize` may mean that the server has turned modern. */
export function doubtsLegacy(reply: Reply): boolean {
  return isDeclined(reply) && codeOf(reply) !== Code.internal && !revisionsIn(reply)?.some(isLegacyRevision);
}

export function hasNoCommonRevision(reply: Reply): boolean {
  return revisionsIn(reply)?.some(isLegacyRevision) === false && !modernRevisionsIn(reply);
}

/** What a server did that answered a request of the bridge's own with this error. */
export function refused(method: string, error: Fields): string {
  return `refused "${method}": ${error.string("message")?.slice(0, 300)} (${error.number("code")})`;
}

/** The error for a handshake that ended in this reply. */
export function handshakeError({ name }: Context, method: string, reply: Reply): BridgeError {
  if (reply.failure) return reply.failure;
  if (!reply.error || hasNoCommonRevision(reply)) {
    const offered = JSON.stringify(revisionsIn(reply) ?? []).slice(0, 200);
    return serverFault(name, "upstream_invalid", `speaks only the revisions ${offered}`);
  }
  return serverFault(name, "upstream_unavailable", refused(method, reply.error), {
    data: { refusal: fromJson(reply.error.json) },
  });
}

/** The reply to a server's request that nobody else takes. */
export function defaultReply({ method }: Request): Promise<Reply> {
  if (method === "ping") return Promise.resolve(EMPTY_REPLY);
  return Promise.resolve(failed(methodNotFound()));
}

/** For a connection that serves no client yet. */
export const UNATTENDED: PeerEvents = { request: defaultReply, notification: () => {} };
