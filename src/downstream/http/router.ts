/** Takes an HTTP request to the code that serves it: by its path, and then by its era. */

import { isUtf8 } from "node:buffer";
import type { IncomingMessage } from "node:http";
import { unescape as percentDecode } from "node:querystring";
import type { Authenticator } from "../../auth/inbound/authenticator.ts";
import { ANONYMOUS, type Caller } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { LARGE_BYTES, messageIn, type Piece } from "../../protocol/json/bytes.ts";
import { type Parsed, parseMessage } from "../../protocol/message.ts";
import { isModern } from "../../protocol/meta.ts";
import { isLegacyRevision } from "../../protocol/revisions.ts";
import type { Endpoint } from "../../routing/endpoint.ts";
import type { Services } from "../../routing/services.ts";
import type { Reservation } from "../../runtime/quota.ts";
import { type ClientLimits, tooLarge } from "../../transport/client-outbox.ts";
import type { Clients } from "../clients.ts";
import { type Body, LegacyHttp } from "../legacy/http.ts";
import type { SessionRequest } from "../legacy/session-request.ts";
import { acceptsStream, serveModernHttp } from "../modern.ts";
import type { Status } from "./admin.ts";
import { type HttpResponder, refuse } from "./responder.ts";

const SSE_PATH = "/sse";
const SESSION_IN_QUERY = /[?&]sessionId=([^&]*)/;
/** The Java and Kotlin SDKs do not resolve the HTTP+SSE endpoint against the stream's URL. */
const NEEDS_ABSOLUTE_PATH = /java|reactornetty|ktor|okhttp/i;

/** What is served at a path. */
interface Mount {
  readonly endpoint: Endpoint;
  readonly transport: "mcp" | "sse";
  readonly path: string;
}

/** Where each server is: under its name. The main one, a lone server or all merged, needs no name. */
export class Paths {
  readonly #mounts = new Map<string, Mount>();
  readonly #parents: readonly string[];

  constructor(base: string, { endpoints, main }: Status) {
    this.#parents = [base, SSE_PATH];
    const add = (suffix: string, endpoint: Endpoint) => {
      this.#mounts.set(SSE_PATH + suffix, { endpoint, transport: "sse", path: SSE_PATH + suffix });
      this.#mounts.set(base + suffix, { endpoint, transport: "mcp", path: base + suffix });
    };
    if (main) add("", main);
    for (const [name, endpoint] of endpoints) add(`/${encodeURIComponent(name)}`, endpoint);
  }

  find(url: string): Mount | undefined {
    return this.#mounts.get(url) ?? this.#mounts.get(pathOf(url));
  }

  /** Whether a server of some name would be at this URL. */
  fits(url: string): boolean {
    return this.#parents.includes(pathOf(url).replace(/\/[^/]*$/, ""));
  }

  /** The shortest path of a server's main endpoint. */
  of(endpoint: Endpoint): string {
    return (
      [...this.#mounts.values()].find((mount) => mount.endpoint === endpoint && mount.transport === "mcp")
        ?.path ?? ""
    );
  }
}

/** A request's path without its query or a trailing slash, and escaped as `encodeURIComponent` would. */
export function pathOf(url: string): string {
  const path = url.split("?", 1).join().replace(/\/$/, "");
  return path.replace(/[^/]+/g, (segment) => encodeURIComponent(percentDecode(segment)));
}

/** A server's HTTP endpoint: it names the caller, reads the request, and tells the eras apart. */
export class HttpRouter {
  readonly #authenticator: Authenticator;
  readonly #limits: ClientLimits;
  readonly #legacy: LegacyHttp;
  readonly #notFound: () => BridgeError;

  /** `notFound` makes the error for an unknown path, which is also that for a server which a caller may not use. */
  constructor(
    services: Services,
    authenticator: Authenticator,
    clients: Clients,
    notFound: () => BridgeError,
  ) {
    this.#notFound = notFound;
    this.#authenticator = authenticator;
    this.#limits = services.clientLimits;
    this.#legacy = new LegacyHttp(services, clients);
  }

  /** Answers a request, or throws the reason for refusing it. */
  serve(mount: Mount | undefined, request: IncomingMessage, responder: HttpResponder): void {
    const caller = this.#authenticator.enabled ? this.#authenticator.identify(request) : ANONYMOUS;
    if (!(caller instanceof Promise)) this.#admit(mount, caller, request, responder);
    else
      caller
        .then((known) => this.#admit(mount, known, request, responder))
        .catch((error) => refuse(responder, error));
  }

  #admit(mount: Mount | undefined, named: Caller, request: IncomingMessage, responder: HttpResponder): void {
    responder.caller = named;
    const forwarding = mount?.endpoint.forwarding;
    const caller = forwarding?.withCredential(named, request.headers) ?? named;
    if (!mount?.endpoint.admits(caller)) throw this.#notFound();
    if (!forwarding) this.#read(mount, caller, request, responder);
    else
      forwarding
        .verify(caller)
        .then(() => this.#read(mount, caller, request, responder))
        .catch((error) => refuse(responder, error));
  }

  #read(mount: Mount, caller: Caller, request: IncomingMessage, responder: HttpResponder): void {
    responder.caller = caller;
    if (request.method !== "POST") {
      this.#serveBodiless(mount, request, responder);
      return;
    }
    readBody(request, caller.name, this.#limits, (bytes) => {
      if (bytes instanceof BridgeError) return refuse(responder, bytes);
      const parsed = parseMessage(bytes, "client");
      const sent = parsed.kind === "request" || parsed.kind === "invalid" ? parsed : undefined;
      try {
        this.#servePost(mount, request, { bytes, parsed }, responder)?.catch((error) =>
          refuse(responder, error, sent),
        );
      } catch (error) {
        refuse(responder, error, sent);
      }
    });
  }

  #servePost(
    mount: Mount,
    request: IncomingMessage,
    body: Body,
    responder: HttpResponder,
  ): Promise<void> | undefined {
    const { endpoint, transport } = mount;
    const { headers } = request;
    const { parsed } = body;
    if (parsed.kind === "invalid") throw parsed.error;
    if (transport === "mcp" && claimsModern(parsed, request)) {
      if (parsed.kind === "request") serveModernHttp(endpoint, parsed, headers, responder);
      else if (parsed.kind === "notification") responder.send(202, []);
      else throw new BridgeError("invalid_request", "A modern POST holds one request or notification");
    } else if (transport === "mcp" && parsed.kind === "request" && parsed.method === "initialize") {
      return this.#legacy.initialize(endpoint, responder.caller, parsed, acceptsStream(headers), responder);
    } else {
      const sessionRequest = sessionRequestOf("POST", mount, request, responder.caller.name);
      if (sessionRequest) this.#legacy.serve(endpoint, responder.caller, sessionRequest, body, responder);
      // Clients that try Streamable HTTP first fall back to HTTP+SSE on a 405.
      else if (transport === "sse") throw notAllowed("GET");
      else
        throw new BridgeError(
          "malformed_params",
          'A request needs the modern "_meta", or an Mcp-Session-Id from "initialize"',
        );
    }
    return undefined;
  }

  #serveBodiless(mount: Mount, request: IncomingMessage, responder: HttpResponder): void {
    const { endpoint, transport, path } = mount;
    const { method } = request;
    const { caller } = responder;
    if (transport === "sse") {
      if (method !== "GET") throw notAllowed("GET, POST");
      // An announced endpoint with no path means the stream's own, even if a proxy has rewritten that.
      const postPath = NEEDS_ABSOLUTE_PATH.test(request.headers["user-agent"] ?? "") ? path : "";
      this.#legacy.openSse(endpoint, caller, postPath, responder).catch((error) => refuse(responder, error));
      return;
    }
    const sessionRequest =
      method === "GET" || method === "DELETE"
        ? sessionRequestOf(method, mount, request, caller.name)
        : undefined;
    if (!sessionRequest) throw notAllowed("POST");
    this.#legacy.serve(endpoint, responder.caller, sessionRequest, undefined, responder);
  }
}

/** A modern request is known by its `_meta`. If it lacks that, its header gives it away, and it is told so. */
function claimsModern(parsed: Parsed, { headers }: IncomingMessage): boolean {
  if (parsed.kind === "batch" ? parsed.items.some(isModernRequest) : isModernRequest(parsed)) return true;
  if (parsed.kind === "request" && parsed.method === "initialize") return false;
  const version = headers["mcp-protocol-version"];
  return (
    version !== undefined && !isLegacyRevision(String(version)) && headers["mcp-session-id"] === undefined
  );
}

function isModernRequest(parsed: Parsed): boolean {
  return parsed.kind === "request" && isModern(parsed.params);
}

/** Undefined if the request names no session. */
function sessionRequestOf(
  verb: SessionRequest["verb"],
  { transport }: Mount,
  { url = "", headers }: IncomingMessage,
  caller: string,
): SessionRequest | undefined {
  const sessionId =
    transport === "sse" ? SESSION_IN_QUERY.exec(url)?.[1] : headers["mcp-session-id"]?.toString();
  if (sessionId === undefined) return undefined;
  const version = headers["mcp-protocol-version"]?.toString();
  if (transport === "mcp" && version !== undefined && !isLegacyRevision(version)) {
    throw new BridgeError(
      "invalid_request",
      "The header MCP-Protocol-Version names no revision that has sessions",
    );
  }
  return {
    verb,
    sessionId,
    sse: transport === "sse",
    caller,
    acceptsStream: acceptsStream(headers),
    lastEventId: headers["last-event-id"]?.toString(),
  };
}

function notAllowed(allow: string): BridgeError {
  return new BridgeError("method_not_allowed", `Outside a session this path takes only ${allow}`, {
    headers: { allow },
  });
}

const JSON_TYPE = /^application\/json\s*(?:;|$)/i;

/** Reads a JSON body. `done` runs once, unless the client leaves first. */
function readBody(
  request: IncomingMessage,
  caller: string,
  limits: ClientLimits,
  done: (body: Piece | BridgeError) => void,
): void {
  const { headers } = request;
  if (
    !JSON_TYPE.test(headers["content-type"] ?? "") ||
    (headers["content-encoding"] ?? "identity") !== "identity"
  ) {
    done(new BridgeError("unsupported_media_type", "The body must be application/json, and not compressed"));
    return;
  }

  let chunks: Buffer[] = [];
  let size = 0;
  let held: Reservation | undefined;
  const expect = (bytes: number) => {
    try {
      if (bytes > limits.requestBytes) throw tooLarge(limits);
      // A small body arrives at once, and is not worth counting.
      if (bytes < LARGE_BYTES) return;
      if (!held) request.once("close", () => held?.release());
      held ??= limits.heldBytes.reserve(caller, 0);
      if (bytes > held.amount) held.resize(bytes);
    } catch (error) {
      request.off("data", take).off("end", end);
      chunks = [];
      held?.release();
      done(BridgeError.from(error));
    }
  };
  const take = (chunk: Buffer) => {
    chunks.push(chunk);
    size += chunk.length;
    expect(size);
  };
  const end = () => {
    const bytes = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks, size);
    chunks = [];
    held?.release();
    done(isUtf8(bytes) ? messageIn(bytes) : new BridgeError("parse_error", "The body is not valid UTF-8"));
  };
  request.on("data", take).on("end", end);
  // With room for all of it from the start, many bodies cannot each get half way and then all be refused.
  expect(Number(headers["content-length"] ?? 0));
}
