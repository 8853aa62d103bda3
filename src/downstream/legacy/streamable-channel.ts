import { BridgeError } from "../../protocol/errors.ts";
import { jsonArray } from "../../protocol/json/bytes.ts";
import {
  CANCELLATION,
  failed,
  formatMessage,
  formatPieces,
  type Id,
  type Message,
  NULL_ID,
  type Response,
} from "../../protocol/message.ts";
import { type Features, isLegacyRevision, LEGACY } from "../../protocol/revisions.ts";
import { ChurnMap } from "../../runtime/collections.ts";
import { Inbox, type Receiver, type SendOptions } from "../../transport/channel.ts";
import type { ClientChannel } from "../client.ts";
import { event, type Headers, type Responder } from "../http/responder.ts";
import type { EventLog, LoggedEvent } from "./event-log.ts";

/**
 * A reply that takes longer goes on a stream, so that the client can resume it. A faster one is plain
 * JSON.
 */
const STREAM_AFTER_MS = 50;
/**
 * An `initialize` cannot be resumed, and may yet need a status. It becomes a stream only to be kept
 * alive.
 */
const HANDSHAKE_STREAM_AFTER_MS = 15_000;
/** A server that authenticates by itself gets longer, since its 401 can reach the client only as a status. */
const FORWARDED_STREAM_AFTER_MS = 2000;
/** The statuses that a client must see in order to wait, or to log in. */
const SHOWN_STATUSES = new Set<unknown>([401, 403, 429, 503]);
const RETRY_MS = 500;
/**
 * The stream, the event's place in the session, and the request whose reply is still to come on that stream.
 * With that, a process that has taken over can answer for one that has died.
 */
const EVENT_ID = /^(\d+)-(\d+)(?:-(0|[1-9]\d{0,14}|"[\w-]{1,64}"))?$/;

/**
 * The messages of one POST or, for number 0, those that belong to no request. It outlives its
 * connections.
 */
interface Stream {
  readonly number: number;
  /** Whether it has become an event stream. */
  events: boolean;
  responder: Responder | undefined;
  readonly post?: Post;
}

interface Post {
  readonly batch: boolean;
  readonly acceptsStream: boolean;
  readonly headers: Headers | undefined;
  readonly awaited: Set<Id>;
  /** Held back for a JSON body. */
  readonly responses: Response[];
  timer?: NodeJS.Timeout;
}

export type Posted = Pick<Post, "batch" | "acceptsStream" | "headers"> & {
  readonly messages: readonly Message[];
  /** Whether its headers go on to the server. */
  readonly forwarded?: boolean;
};

/** A legacy client's Streamable HTTP session. A disconnect cancels nothing: the client may resume. */
export class StreamableChannel implements ClientChannel {
  readonly kind = "http";
  loopback = false;
  leftAt: number | undefined;
  readonly #inbox = new Inbox();
  readonly #log: EventLog;
  readonly #standalone: Stream = { number: 0, events: true, responder: undefined };
  readonly #byRequest = new ChurnMap<Id, Stream>();
  /** Streams and events are numbered from here on. Those below were another process's. */
  #base = 0;
  #streams = 0;
  #sequence = 0;
  #initializeId: Id | undefined;
  #features: Features | undefined;

  constructor(log: EventLog) {
    this.#log = log;
  }

  get hasStream(): boolean {
    return isLive(this.#standalone.responder);
  }

  /** Goes on with a session that another process began, at the revision that was agreed there. */
  resume(revision: string | undefined, { loopback = false }: Responder): this {
    this.loopback = loopback;
    this.#features = isLegacyRevision(revision) ? LEGACY[revision] : undefined;
    this.#base = Date.now() * 1000;
    this.#streams = this.#base;
    this.#sequence = this.#base;
    return this;
  }

  start(receiver: Receiver): void {
    this.#inbox.start(receiver);
  }

  post({ messages, batch, acceptsStream, headers, forwarded }: Posted, responder: Responder): void {
    if (batch && !this.#features?.batches) {
      throw new BridgeError("invalid_request", "Only revision 2025-03-26 has batches");
    }
    this.leftAt = undefined;
    const awaited = new Set<Id>();
    for (const message of messages) {
      if (message.kind !== "request") continue;
      if (awaited.has(message.id) || this.#byRequest.has(message.id)) {
        throw new BridgeError("invalid_request", "A request with this id is still in flight");
      }
      awaited.add(message.id);
      if (message.method !== "initialize") continue;
      this.#initializeId = message.id;
      this.loopback = responder.loopback ?? false;
    }
    if (awaited.size === 0) responder.send(202, []);
    else {
      const post: Post = { batch, acceptsStream, headers, awaited, responses: [] };
      const stream: Stream = { number: ++this.#streams, events: false, responder, post };
      const usual = forwarded ? FORWARDED_STREAM_AFTER_MS : STREAM_AFTER_MS;
      const patience = this.#features ? usual : HANDSHAKE_STREAM_AFTER_MS;
      if (acceptsStream) post.timer = setTimeout(() => this.#becomeEvents(stream), patience);
      for (const id of awaited) this.#byRequest.set(id, stream);
    }
    for (const message of messages) {
      this.#inbox.deliver(message);
      // A cancelled request gets no response.
      if (message.kind === "notification" && message.method === CANCELLATION) {
        this.#settle(message.params.get("requestId") ?? NULL_ID, undefined);
      }
    }
  }

  /** Serves a GET: the standalone stream, or the rest of the one that `lastEventId` names. */
  get(lastEventId: string | undefined, responder: Responder): void {
    const named = EVENT_ID.exec(lastEventId ?? "");
    const [, number = 0, after] = named?.map(Number) ?? [];
    const owed = named?.[3] as Id | undefined;
    if (owed !== undefined && number < this.#base) {
      responder.open();
      responder.end(event({ kind: "response", id: owed, reply: failed(orphaned()) }));
      return;
    }
    const stream =
      number === 0 ? this.#standalone : this.#byRequest.values().find((open) => open.number === number);
    const missed = this.#log.missed(number, after);
    this.leftAt = undefined;
    if (!stream && missed.length === 0) {
      responder.send(204, []);
      return;
    }
    responder.open();
    for (const logged of missed) write(responder, logged);
    if (!stream) {
      responder.end();
      return;
    }
    // A client that reconnects has given up on its last connection, even if this end has not noticed.
    stream.responder?.end();
    if (stream === this.#standalone) {
      stream.responder?.signal.removeEventListener("abort", this.#left);
      responder.signal.addEventListener("abort", this.#left);
    }
    stream.responder = responder;
  }

  readonly #left = () => {
    this.leftAt = performance.now();
  };

  send(message: Message, { related }: SendOptions = {}): void {
    if (message.kind === "response") {
      if (message.id === this.#initializeId) this.#handshaken(message);
      this.#settle(message.id, message);
      return;
    }
    const stream = this.#streamFor(message, related);
    this.#becomeEvents(stream);
    this.#emit(stream, message);
  }

  async close(): Promise<void> {
    this.#inbox.stop();
    const reply = failed(new BridgeError("session_lost", "The session has ended"));
    for (const id of this.#byRequest.keys()) this.#settle(id, { kind: "response", id, reply });
    this.#standalone.responder?.end();
    this.#log.clear();
  }

  #handshaken({ reply }: Response): void {
    const revision = reply.result?.string("protocolVersion");
    this.#initializeId = undefined;
    if (isLegacyRevision(revision)) this.#features = LEGACY[revision];
    if (reply.error)
      queueMicrotask(() => this.#inbox.end(new BridgeError("cancelled", "The handshake failed")));
  }

  #streamFor(message: Message, related: Id | undefined): Stream {
    const own = related && this.#byRequest.get(related);
    if (own?.post?.acceptsStream && (own.events || isLive(own.responder))) return own;
    if (message.kind !== "request" || this.hasStream) return this.#standalone;
    // A question must reach a client that never opens the standalone stream.
    const open = this.#byRequest
      .values()
      .find(({ post, responder }) => post?.acceptsStream && isLive(responder));
    return open ?? this.#standalone;
  }

  #settle(id: Id, response: Response | undefined): void {
    const stream = this.#byRequest.get(id);
    const post = stream?.post;
    if (!post) return;
    this.#byRequest.delete(id);
    post.awaited.delete(id);
    if (response && stream.events) this.#emit(stream, response);
    else if (response) post.responses.push(response);
    if (post.awaited.size > 0) return;
    // Requests are owed JSON or a stream, even if all were cancelled.
    if (post.responses.length === 0 && post.acceptsStream) this.#becomeEvents(stream);
    clearTimeout(post.timer);
    if (stream.events) stream.responder?.end();
    else if (stream.responder) sendJson(stream.responder, post);
  }

  #becomeEvents(stream: Stream): void {
    const { post, responder } = stream;
    if (stream.events || !post) return;
    stream.events = true;
    clearTimeout(post.timer);
    responder?.open(post.headers);
    if (this.#features?.primingEvents) {
      responder?.write(`id: ${eventIdOf(stream, ++this.#sequence)}\nretry: ${RETRY_MS}\ndata: \n\n`);
    }
    for (const response of post.responses.splice(0)) this.#emit(stream, response);
  }

  #emit(stream: Stream, message: Message): void {
    const { number, responder } = stream;
    const sequence = ++this.#sequence;
    const text = event(message, eventIdOf(stream, sequence));
    const logged: LoggedEvent = { stream: number, sequence, text, writtenAt: undefined };
    if (isLive(responder)) write(responder, logged);
    this.#log.add(logged);
  }
}

function eventIdOf({ number, post }: Stream, sequence: number): string {
  const plain = `${number}-${sequence}`;
  const owing = post?.awaited.size === 1 ? `${plain}-${post.awaited.values().next().value}` : plain;
  return EVENT_ID.test(owing) ? owing : plain;
}

function orphaned(): BridgeError {
  return new BridgeError("outcome_unknown", "The bridge that had this request has stopped. It may have run");
}

function isLive(responder: Responder | undefined): responder is Responder {
  return responder !== undefined && responder.state !== "done" && !responder.signal.aborted;
}

function write(responder: Responder, logged: LoggedEvent): void {
  logged.writtenAt = performance.now();
  responder.write(logged.text);
}

/** A legacy client takes an error's status for a fault of the transport, so most errors come with a 200. */
function sendJson(responder: Responder, { batch, responses, headers }: Post): void {
  const [first] = responses;
  const failure = first?.reply.failure;
  if (!first) responder.send(202, []);
  else if (batch) responder.send(200, [jsonArray(responses.map(formatMessage))]);
  else if (failure && SHOWN_STATUSES.has(failure.status))
    responder.send(failure.status, formatPieces(first), failure.details.headers);
  else responder.send(200, formatPieces(first), first.reply.result && headers);
}
