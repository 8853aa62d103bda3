import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Authenticator } from "../../auth/inbound/authenticator.ts";
import { isLoopback } from "../../config/address.ts";
import { type Caller, callerNamed, LOCAL_CALLER } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { LARGE_BYTES, lengthOf, WIRE } from "../../protocol/json/bytes.ts";
import {
  failed,
  formatMessage,
  formatPieces,
  type Id,
  type Message,
  NULL_ID,
  type Pieces,
  type Reply,
} from "../../protocol/message.ts";
import { ChurnSet } from "../../runtime/collections.ts";
import { type Signal, Stop } from "../../runtime/stop.ts";
import type { PartialRequest } from "../../telemetry/activity/records.ts";
import type { Logger } from "../../telemetry/log.ts";
import { type ClientLimits, ClientOutbox } from "../../transport/client-outbox.ts";
import { joined, type Sink } from "../../transport/outbox.ts";

export type Headers = Readonly<Record<string, string>>;

/** The response to one HTTP request, on this replica or through the relay. Bodies are byte strings. */
export interface Responder {
  /** Aborts when the client has left. It may outlive the response, so remove your listeners. */
  readonly signal: Signal;
  readonly state: "waiting" | "streaming" | "done";
  /** Whether the client is on this machine, with no proxy in between. */
  readonly loopback?: boolean;
  /** The whole response, with a JSON body or none. */
  send(status: number, body: Pieces, headers?: Headers): void;
  /** Begins an event stream. */
  open(headers?: Headers): void;
  write(events: string): void;
  end(events?: string): void;
}

export function event(message: Message, id?: string): string {
  return `${id === undefined ? "" : `id: ${id}\n`}event: message\ndata: ${formatMessage(message)}\n\n`;
}

/** Ends a response with a reply, in whichever form it has taken. */
export function conclude(responder: Responder, id: Id, reply: Reply, status: number): void {
  const message: Message = { kind: "response", id, reply };
  if (responder.state === "streaming") responder.end(event(message));
  else responder.send(status, formatPieces(message), reply.failure?.details.headers);
}

/** Turns down a request that does not reach the pipeline, which would have logged it. */
export function refuse(responder: HttpResponder, error: unknown, request?: PartialRequest): void {
  const failure = BridgeError.from(error);
  const id = request?.id ?? NULL_ID;
  // With no id, a 200 would pass for an acknowledgement.
  const status = failure.status === 200 && id === NULL_ID ? 502 : failure.status;
  responder.report(failure, status, request);
  conclude(responder, id, failed(failure), status);
}

/** Stands for the caller until that is known. What it holds counts as the local caller's. */
const UNIDENTIFIED = callerNamed(LOCAL_CALLER);

const TICK_MS = 5000;
/** Load balancers cut a connection that is idle for a minute, and some after 30 s. */
const KEEP_ALIVE_TICKS = 3;
const PROXY_HEADERS = ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];
const STREAM_HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-cache, no-transform",
  "x-accel-buffering": "no",
};

/** Makes the responders of one endpoint, and keeps their connections alive. */
export class HttpResponders {
  /** Ask clients to connect anew, which a load balancer then sends elsewhere. */
  closing = false;
  readonly open = new ChurnSet<HttpResponder>();
  /** Responses that have ended, until their clients have taken them. */
  readonly unread = new Set<Promise<void>>();
  /** A client leaves by closing its socket, so one signal serves all the requests on it. */
  readonly #signals = new WeakMap<Socket, Signal>();
  readonly #writes: (() => void)[] = [];
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS).unref();

  constructor(
    readonly limits: ClientLimits,
    readonly log: Logger,
  ) {}

  for(response: ServerResponse, caller = UNIDENTIFIED): HttpResponder {
    const { socket } = response.req;
    const signal = this.#signals.get(socket) ?? this.#watch(socket);
    return new HttpResponder(this, response, signal, caller);
  }

  /** Cuts the streams whose credentials a reload has withdrawn. */
  cutWithdrawn(authenticator: Authenticator): void {
    for (const { request, caller } of this.open.keys()) {
      void authenticator
        .standing(request, caller)
        .then((standing) => standing === "withdrawn" && request.socket.destroy());
    }
  }

  /** Ends the streams that are left, such as those relayed from another replica's sessions. */
  close(): void {
    clearInterval(this.#ticker);
    for (const responder of this.open.keys()) responder.end();
  }

  /**
   * Runs `write` once the event loop has read all its sockets. A client that gets its responses together
   * is woken once, and not for each.
   */
  batch(write: () => void): void {
    if (this.#writes.push(write) === 1) setImmediate(this.#flush);
  }

  readonly #flush = () => {
    for (const write of this.#writes.splice(0)) write();
  };

  #watch(socket: Socket): Signal {
    const stop = new Stop();
    socket.once("close", () => stop.abort());
    this.#signals.set(socket, stop);
    return stop;
  }

  #tick(): void {
    for (const responder of this.open.keys()) responder.tick();
  }
}

export class HttpResponder implements Responder {
  state: Responder["state"] = "waiting";
  /** Whose unread bytes these are. */
  caller: Caller;
  /** The name of the endpoint that the request is for, if it is for one. */
  endpoint: string | undefined;
  readonly signal: Signal;
  readonly #all: HttpResponders;
  readonly #response: ServerResponse;
  #silentTicks = 0;
  /** Most responses fit in the socket's buffer, and never need one. */
  #outbox: ClientOutbox | undefined;

  constructor(all: HttpResponders, response: ServerResponse, signal: Signal, caller: Caller) {
    this.caller = caller;
    this.signal = signal;
    this.#all = all;
    this.#response = response;
  }

  /** Tells the log and the audit log of a refusal. */
  report(failure: BridgeError, status: number, request: PartialRequest | undefined): void {
    const caller = this.caller === UNIDENTIFIED ? undefined : this.caller.name;
    const http = { status, address: this.#response.req.socket.remoteAddress };
    this.#all.limits.activity.refused({ failure, caller, endpoint: this.endpoint, http, request });
    if (failure.reason === "internal") this.#all.log.error({ err: failure }, "a request failed");
    else this.#all.limits.logRefusal(failure, this.caller.name);
  }

  get request(): IncomingMessage {
    return this.#response.req;
  }

  get loopback(): boolean {
    const { socket, headers } = this.#response.req;
    return isLoopback(socket.remoteAddress ?? "") && !PROXY_HEADERS.some((name) => name in headers);
  }

  /** Lets a long silence turn the response into a stream, so that there is something to keep alive. */
  mayStream(): void {
    this.#all.open.add(this);
  }

  send(status: number, body: Pieces, headers?: Headers): void {
    if (this.state !== "waiting") return;
    const length = lengthOf(body);
    const head = length === 0 ? [] : ["content-type", "application/json", "content-length", String(length)];
    if (length === 0 && status !== 204) head.push("content-length", "0");
    if (headers) head.push(...Object.entries(headers).flat());
    if (this.#all.closing) head.push("connection", "close");
    this.#response.writeHead(status, head);
    this.#finish(body, length);
  }

  open(headers?: Headers): void {
    if (this.state !== "waiting") return;
    this.state = "streaming";
    this.#all.open.add(this);
    const { socket } = this.#response.req;
    // The first event usually follows at once, and then leaves in the same packet.
    socket.cork();
    this.#response.writeHead(200, { ...STREAM_HEADERS, ...headers }).flushHeaders();
    process.nextTick(() => socket.uncork());
  }

  write(events: string): void {
    if (this.state !== "streaming") return;
    this.#silentTicks = 0;
    const outbox = this.#outboxFor(events.length);
    if (outbox) outbox.push([events]);
    else this.#response.write(events, WIRE);
  }

  end(events = ""): void {
    if (this.state === "streaming") this.#finish([events], events.length);
  }

  tick(): void {
    if (this.signal.aborted) this.#all.open.delete(this);
    else if (++this.#silentTicks >= KEEP_ALIVE_TICKS) {
      this.open();
      this.write(": keep-alive\n\n");
    }
  }

  #finish(body: Pieces, length: number): void {
    this.state = "done";
    this.#all.open.delete(this);
    const outbox = this.#outboxFor(length);
    if (!outbox) {
      this.#all.batch(() => this.#response.end(joined(body), WIRE));
      return;
    }
    if (length > 0) outbox.push(body);
    const { unread } = this.#all;
    const read = outbox.finish().then(() => {
      this.#response.end();
      unread.delete(read);
    });
    unread.add(read);
  }

  /** The outbox, unless this many bytes can go straight to the socket. */
  #outboxFor(length: number): ClientOutbox | undefined {
    const response = this.#response;
    const { socket } = response.req;
    if (socket.destroyed) return undefined;
    if (this.#outbox || response.writableLength + length < LARGE_BYTES) return this.#outbox;
    const outbox = new ClientOutbox(this.#all.limits, this.caller.name, () => socket.destroy());
    outbox.connect(bodySink(response));
    // A response that is queued behind another never closes, but its socket does.
    const discard = () => outbox.discard();
    this.signal.addEventListener("abort", discard);
    response.once("finish", () => this.signal.removeEventListener("abort", discard));
    this.#outbox = outbox;
    return outbox;
  }
}

/** It waits for `drain`, since an application's middleware, such as compression, drops a write's callback. */
function bodySink(response: ServerResponse): Sink {
  const waiting: (() => void)[] = [];
  response.on("drain", () => waiting.pop()?.());
  return (pieces, _whole, done) => {
    if (response.write(joined(pieces), WIRE)) done();
    else waiting.push(done);
  };
}
