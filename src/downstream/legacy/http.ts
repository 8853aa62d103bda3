import { isDeepStrictEqual } from "node:util";
import type { Cluster } from "../../cluster/cluster.ts";
import type { Caller } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { Message, Request } from "../../protocol/message.ts";
import { type Parsed, parseMessage } from "../../protocol/parse.ts";
import type { Endpoint } from "../../routing/endpoint.ts";
import type { Services } from "../../routing/services.ts";
import { type ClientSession, type Clients, leaseOf } from "../clients.ts";
import { type HttpResponder, type Responder, refuse } from "../http/responder.ts";
import { EventLog } from "./event-log.ts";
import { answerSessionRequest, relaySessionRequest, type SessionRequest } from "./session-request.ts";
import { SseChannel } from "./sse-channel.ts";
import { StreamableChannel } from "./streamable-channel.ts";

/** A POST's body, as it came and as it reads. */
export interface Body {
  readonly bytes: string;
  readonly parsed: Parsed;
}

/** Takes the requests that other replicas get for this one's sessions. Returns the function that ends that. */
export function serveRelayed({ relay }: Cluster, clients: Clients, endpoint: Endpoint): () => void {
  return relay.serve(serviceOf(endpoint), (payload, exchange) =>
    answerSessionRequest(payload, exchange, (request, bytes, responder) => {
      const session = clients.find(endpoint, request.caller, request.sessionId);
      if (!session) throw unknownSession();
      // The token stays behind, since it must not pass through Redis.
      if (request.claims) session.client.caller = withClaims(session.client.caller, request.claims);
      serve(session, request, request.verb === "POST" ? parseMessage(bytes, "client") : undefined, responder);
    }),
  );
}

/** Legacy sessions over Streamable HTTP and HTTP+SSE, on whichever replica they live. */
export class LegacyHttp {
  readonly #services: Services;
  readonly #clients: Clients;

  constructor(services: Services, clients: Clients) {
    this.#services = services;
    this.#clients = clients;
  }

  async initialize(
    endpoint: Endpoint,
    caller: Caller,
    request: Request,
    acceptsStream: boolean,
    responder: Responder,
  ) {
    const { settings, heldBytes } = this.#services;
    this.#clients.makeRoom(caller.name);
    const log = new EventLog(settings.limits.bufferedBytes, heldBytes, caller.name);
    const channel = new StreamableChannel(log);
    const { id } = await this.#hold(this.#clients.add(endpoint, caller, channel, log));
    channel.post(
      { messages: [request], batch: false, acceptsStream, headers: { "mcp-session-id": id } },
      responder,
    );
  }

  async openSse(endpoint: Endpoint, caller: Caller, path: string, responder: Responder): Promise<void> {
    this.#clients.makeRoom(caller.name);
    const channel = new SseChannel(responder);
    const { id } = await this.#hold(this.#clients.add(endpoint, caller, channel));
    channel.announce(`${path}?sessionId=${id}`);
  }

  /** It throws if the session is here and the request is bad. */
  serve(
    endpoint: Endpoint,
    caller: Caller,
    request: SessionRequest,
    body: Body | undefined,
    responder: HttpResponder,
  ): void {
    const session = this.#clients.find(endpoint, caller.name, request.sessionId);
    if (session) {
      session.client.caller = caller;
      serve(session, request, body?.parsed, responder);
      return;
    }
    const relayed = this.#relay(endpoint, { ...request, claims: caller.claims }, body, responder);
    if (body) void endpoint.carry(relayed);
  }

  async #hold(session: ClientSession): Promise<ClientSession> {
    const { cluster } = this.#services;
    if (cluster.shared)
      await cluster.leases.hold(leaseOf(session.client.endpoint, session.client.caller.name, session.id));
    return session;
  }

  async #relay(
    endpoint: Endpoint,
    sessionRequest: SessionRequest,
    body: Body | undefined,
    responder: HttpResponder,
  ): Promise<void> {
    const { cluster } = this.#services;
    const lease = leaseOf(endpoint, sessionRequest.caller, sessionRequest.sessionId);
    try {
      const owner = cluster.shared ? await cluster.leases.owner(lease) : undefined;
      if (owner === undefined || owner === cluster.id) throw unknownSession();
      await relaySessionRequest(
        cluster,
        owner,
        serviceOf(endpoint),
        sessionRequest,
        body?.bytes ?? "",
        responder,
      );
    } catch (error) {
      const lost = BridgeError.from(error).reason === "owner_lost";
      if (lost) cluster.leases.forget(lease);
      const sent = body?.parsed.kind === "request" && !sessionRequest.sse ? body.parsed : undefined;
      if (!sent) responder.end();
      refuse(responder, lost ? unknownSession() : error, sent);
    }
  }
}

function serve(
  { client }: ClientSession,
  sessionRequest: SessionRequest,
  parsed: Parsed | undefined,
  responder: Responder,
): void {
  const { channel } = client.peer;
  const streamable = channel instanceof StreamableChannel;
  if (parsed && (streamable || channel instanceof SseChannel)) {
    const { acceptsStream } = sessionRequest;
    channel.post(
      { messages: messagesOf(parsed), batch: parsed.kind === "batch", acceptsStream, headers: undefined },
      responder,
    );
  } else if (!streamable) {
    throw unknownSession();
  } else if (sessionRequest.verb === "GET") {
    channel.get(sessionRequest.lastEventId, responder);
  } else {
    client.end();
    responder.send(200, []);
  }
}

function messagesOf(parsed: Parsed): Message[] {
  return (parsed.kind === "batch" ? parsed.items : [parsed]).map((item) => {
    if (item.kind === "invalid") throw item.error;
    return item;
  });
}

/** The same object while nothing changes, since the rules are read once for each. */
function withClaims(caller: Caller, claims: Caller["claims"]): Caller {
  return isDeepStrictEqual(caller.claims, claims) ? caller : { name: caller.name, claims };
}

function serviceOf(endpoint: Endpoint): string {
  return `${endpoint.identity}:visit`;
}

function unknownSession(): BridgeError {
  return new BridgeError("not_found", 'The session is unknown or has ended; send "initialize" for a new one');
}
