import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { ANONYMOUS } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { WIRE } from "../../protocol/json/bytes.ts";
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
import type { Quota } from "../../runtime/quota.ts";
import { type Signal, Stop } from "../../runtime/stop.ts";

export type Headers = Readonly<Record<string, string>>;

/** The response to one HTTP request, on this replica or through the relay. Bodies are byte strings. */
export interface Responder {
  /** Aborts when the client has left. It may outlive the response, so remove your listeners. */
  readonly signal: Signal;
  readonly state: "waiting" | "streaming" | "done";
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

export function refuse(responder: Responder, error: unknown, id = NULL_ID): void {
  const failure = BridgeError.from(error);
  // With no id, a 200 would pass for an acknowledgement.
  conclude(responder, id, failed(failure), failure.status === 200 && id === NULL_ID ? 502 : failure.status);
}

const TICK_MS = 5000;
/** Load balancers cut a connection that is idle for a minute, and some after 30 s. */
const KEEP_ALIVE_TICKS = 3;
/** A smaller body goes into the socket's buffer, whatever the client does. */
const LARGE_BYTES = 64 * 1024;
const STALL_MS = 30_000;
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
    readonly bufferedBytes: number,
    readonly heldBytes: Quota,
  ) {}

  for(response: ServerResponse): HttpResponder {
    const { socket } = response.req;
    const signal = this.#signals.get(socket) ?? this.#watch(socket);
    return new HttpResponder(this, response, signal);
  }

  /** Ends the streams that are left, such as those relayed from another replica's sessions. */
  close(): void {
    clearInterval(this.#ticker);
    for (const responder of this.open.keys()) responder.end();
  }

  /**
   * Runs `write` when the event loop has read all its sockets. Each lone write would wake its reader
   * anew.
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
  caller = ANONYMOUS;
  readonly signal: Signal;
  readonly #all: HttpResponders;
  readonly #response: ServerResponse;
  #silentTicks = 0;
  #longest = 0;

  constructor(all: HttpResponders, response: ServerResponse, signal: Signal) {
    this.signal = signal;
    this.#all = all;
    this.#response = response;
  }

  /** Lets a long silence turn the response into a stream, so that there is something to keep alive. */
  mayStream(): void {
    this.#all.open.add(this);
  }

  send(status: number, body: Pieces, headers?: Headers): void {
    if (this.state !== "waiting") return;
    const length = body.reduce((sum, piece) => sum + piece.length, 0);
    const head = length === 0 ? [] : ["content-type", "application/json", "content-length", String(length)];
    if (length === 0 && status !== 204) head.push("content-length", "0");
    if (headers) head.push(...Object.entries(headers).flat());
    if (this.#all.closing) head.push("connection", "close");
    this.#response.writeHead(status, head);
    this.#finish(body);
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
    this.#longest = Math.max(this.#longest, events.length);
    // Writes of this tick are corked, and the client has had no chance to take them.
    const { req, writableLength } = this.#response;
    if (!req.socket.writableCorked && writableLength > this.#all.bufferedBytes + this.#longest)
      this.#response.destroy();
    else this.#response.write(events, WIRE);
  }

  end(events = ""): void {
    if (this.state === "streaming") this.#finish([events]);
  }

  tick(): void {
    if (this.signal.aborted) this.#all.open.delete(this);
    else if (++this.#silentTicks >= KEEP_ALIVE_TICKS) {
      this.open();
      this.write(": keep-alive\n\n");
    }
  }

  #finish(body: Pieces): void {
    this.state = "done";
    this.#all.open.delete(this);
    this.#all.batch(() => this.#write(body));
  }

  #write(body: Pieces): void {
    const response = this.#response;
    for (let at = 0; at < body.length - 1; at++) response.write(body[at], WIRE);
    response.end(body.at(-1), WIRE);
    if (response.writableLength >= LARGE_BYTES && !this.signal.aborted) this.#hold(response.writableLength);
  }

  /** Counts a response until its client has taken it. */
  #hold(bytes: number): void {
    const response = this.#response;
    const { heldBytes, unread } = this.#all;
    // Node counts a write that makes progress as activity, so this ends only a reader that has stopped.
    response.setTimeout(STALL_MS, () => response.destroy());
    heldBytes.add(this.caller.name, bytes);
    const taken = new Promise<void>((resolve) => {
      const release = () => {
        this.signal.removeEventListener("abort", release);
        if (unread.delete(taken)) heldBytes.give(this.caller.name, bytes);
        resolve();
      };
      // A response that is queued behind another never closes, but its socket does.
      this.signal.addEventListener("abort", release);
      response.once("close", release);
    });
    unread.add(taken);
  }
}
