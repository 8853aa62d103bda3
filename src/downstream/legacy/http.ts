import { isDeepStrictEqual } from "node:util";
import type { Caller } from "../../protocol/call.ts";
import { BridgeError, TRY_SOON } from "../../protocol/errors.ts";
import { byteStringOf, type Piece } from "../../protocol/json/bytes.ts";
import { type Message, type Parsed, parseMessage, type Request } from "../../protocol/message.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import type { Endpoint } from "../../routing/endpoint.ts";
import type { Services } from "../../routing/services.ts";
import type { ClientSession, Clients } from "../clients.ts";
import { type HttpResponder, type Responder, refuse } from "../http/responder.ts";
import { EventLog } from "./event-log.ts";
import { answerSessionRequest, relaySessionRequest, type SessionRequest } from "./session-request.ts";
import { SseChannel } from "./sse-channel.ts";
import { StreamableChannel } from "./streamable-channel.ts";

/** An owner may have died or left since it was looked up, and so may the next. */
const ATTEMPTS = 4;

/** A POST's body, as it came and as it reads. */
export interface Body {
  readonly bytes: Piece;
  readonly parsed: Parsed;
}

/** Takes the requests that other replicas get for this one's sessions. Returns the function that ends that. */
export function serveRelayed(
  { cluster, callerSeal }: Services,
  clients: Clients,
  endpoint: Endpoint,
): () => void {
  return cluster.relay.serve(serviceOf(endpoint), (payload, exchange) =>
    answerSessionRequest(payload, exchange, async (request, bytes, responder) => {
      const secrets = await callerSeal.unseal(request.sealed);
      const arrival = clients.arrivalOf(endpoint, request.caller, request.sessionId);
      if (arrival) await arrival;
      const session = clients.find(endpoint, request.caller, request.sessionId);
      if (!session)
        throw new BridgeError("owner_lost", "The session has left this replica", { retryable: true });
      const caller = {
        ...withClaims(session.client.caller, request.claims),
        ...secrets,
      };
      const parsed = request.verb === "POST" ? parseMessage(bytes, "client") : undefined;
      await serveAs(caller, session, request, parsed, responder);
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
    this.#clients.makeRoom(caller.name);
    const log = this.#newLog(caller);
    const channel = new StreamableChannel(log);
    const session = this.#clients.add(endpoint, caller, channel, log);
    await this.#clients.publish(session);
    channel.post(
      { messages: [request], batch: false, acceptsStream, headers: { "mcp-session-id": session.id } },
      responder,
    );
  }

  async openSse(endpoint: Endpoint, caller: Caller, path: string, responder: Responder): Promise<void> {
    this.#clients.makeRoom(caller.name);
    const channel = new SseChannel(responder);
    const session = this.#clients.add(endpoint, caller, channel);
    await this.#clients.publish(session);
    channel.announce(`${path}?sessionId=${session.id}`);
  }

  /** It throws if the session is here and the request is bad. */
  serve(
    endpoint: Endpoint,
    caller: Caller,
    request: SessionRequest,
    body: Body | undefined,
    responder: HttpResponder,
  ): void {
    if (this.#serveHere(endpoint, caller, request, body, responder)) return;
    const seeking = this.#seek(endpoint, caller, request, body, responder).catch((error) =>
      refuseRequest(request, body, responder, error),
    );
    if (body) void endpoint.carry(seeking);
  }

  #newLog(caller: Caller): EventLog {
    const { settings, heldBytes } = this.#services;
    return new EventLog(settings.limits.bufferedBytes, heldBytes, caller.name);
  }

  /** Relays a request to the replica that has its session. If none has, this process takes the session up. */
  async #seek(
    endpoint: Endpoint,
    caller: Caller,
    request: SessionRequest,
    body: Body | undefined,
    responder: HttpResponder,
  ): Promise<void> {
    const clients = this.#clients;
    const name = [endpoint, caller.name, request.sessionId] as const;
    const reopen = ({ revision }: SessionRecord): [StreamableChannel, EventLog] => {
      const log = this.#newLog(caller);
      return [new StreamableChannel(log).resume(revision, responder), log];
    };
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      let replica = await clients.replicaOf(...name);
      if (replica === undefined) {
        if (!request.sse) await clients.takeUp(endpoint, caller, request.sessionId, reopen);
        if (this.#serveHere(endpoint, caller, request, body, responder)) return;
        // Another replica may have been quicker.
        replica = await clients.replicaOf(...name);
        if (replica === undefined) throw unknownSession();
      }
      try {
        const { cluster, callerSeal } = this.#services;
        return await relaySessionRequest(
          cluster,
          replica,
          serviceOf(endpoint),
          { ...request, claims: caller.claims, sealed: await callerSeal.seal(caller) },
          byteStringOf(body?.bytes ?? ""),
          responder,
        );
      } catch (error) {
        if (BridgeError.from(error).reason !== "owner_lost") throw error;
        clients.forgetReplica(...name);
      }
    }
    throw request.sse
      ? unknownSession()
      : new BridgeError("owner_lost", "The session keeps moving between replicas", TRY_SOON);
  }

  #serveHere(
    endpoint: Endpoint,
    caller: Caller,
    request: SessionRequest,
    body: Body | undefined,
    responder: HttpResponder,
  ): boolean {
    const session = this.#clients.find(endpoint, caller.name, request.sessionId);
    if (!session) return false;
    serveAs(caller, session, request, body?.parsed, responder)?.catch((error) =>
      refuseRequest(request, body, responder, error),
    );
    return true;
  }
}

/** The session goes on with the caller's latest credential. If that is forwarded, the server must accept it first. */
function serveAs(
  caller: Caller,
  session: ClientSession,
  request: SessionRequest,
  parsed: Parsed | undefined,
  responder: Responder,
): Promise<void> | undefined {
  const { client } = session;
  const goOn = (known: boolean): undefined => {
    if (!known) throw unknownSession();
    client.caller = caller;
    serve(session, request, parsed, responder);
  };
  const { forwarding } = client.endpoint;
  if (!forwarding || !caller.credential) return goOn(true);
  const blind =
    request.sse || (parsed !== undefined && messagesOf(parsed).some(({ kind }) => kind === "response"));
  return forwarding.follow(client, caller.credential, blind).then(goOn);
}

function refuseRequest(
  { sse }: SessionRequest,
  body: Body | undefined,
  responder: HttpResponder,
  error: unknown,
): void {
  const sent = body?.parsed.kind === "request" && !sse ? body.parsed : undefined;
  if (!sent) responder.end();
  refuse(responder, error, sent);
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
      {
        messages: messagesOf(parsed),
        batch: parsed.kind === "batch",
        acceptsStream,
        headers: undefined,
        forwarded: client.caller.credential !== undefined,
      },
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

/** The claims stay the same object while nothing changes, since the rules are read once for each. */
function withClaims(caller: Caller, claims = caller.claims): Caller {
  return isDeepStrictEqual(caller.claims, claims) ? caller : { ...caller, claims };
}

function serviceOf(endpoint: Endpoint): string {
  return `${endpoint.identity}:visit`;
}

function unknownSession(): BridgeError {
  return new BridgeError("not_found", 'The session is unknown or has ended; send "initialize" for a new one');
}
