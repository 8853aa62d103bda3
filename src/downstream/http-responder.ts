import { once, setMaxListeners } from "node:events";
import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { ChurnSet } from "../protocol/churn.ts";
import { CANCELLED } from "../protocol/errors.ts";
import { WIRE } from "../protocol/json.ts";
import type { Quota } from "../protocol/quota.ts";
import type { Headers, Responder } from "./responder.ts";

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
  readonly #signals = new WeakMap<Socket, AbortSignal>();
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS).unref();

  constructor(
    readonly bufferedBytes: number,
    readonly heldBytes: Quota,
  ) {}

  for(response: ServerResponse): HttpResponder {
    const { socket } = response.req;
    let signal = this.#signals.get(socket);
    if (!signal) {
      const controller = new AbortController();
      signal = controller.signal;
      setMaxListeners(0, signal);
      socket.once("close", () => controller.abort(CANCELLED));
      this.#signals.set(socket, signal);
    }
    return new HttpResponder(this, response, signal);
  }

  /** Ends the streams that are left, such as those relayed from another replica's sessions. */
  close(): void {
    clearInterval(this.#ticker);
    for (const responder of this.open.keys()) responder.end();
  }

  #tick(): void {
    for (const responder of this.open.keys()) responder.tick();
  }
}

export class HttpResponder implements Responder {
  state: Responder["state"] = "waiting";
  /** Whose unread bytes these are. */
  caller = "";
  readonly signal: AbortSignal;
  readonly #all: HttpResponders;
  readonly #response: ServerResponse;
  #silentTicks = 0;
  #longest = 0;

  constructor(all: HttpResponders, response: ServerResponse, signal: AbortSignal) {
    this.signal = signal;
    this.#all = all;
    this.#response = response;
  }

  /** Lets a long silence turn the response into a stream, so that there is something to keep alive. */
  mayStream(): void {
    this.#all.open.add(this);
  }

  send(status: number, body: string, headers?: Headers): void {
    if (this.state !== "waiting") return;
    const head = body === "" ? [] : ["content-type", "application/json"];
    if (status !== 204) head.push("content-length", String(body.length));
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
    if (this.#response.writableLength > this.#all.bufferedBytes + this.#longest) this.#response.destroy();
    else this.#response.write(events, WIRE);
  }

  end(events = ""): void {
    if (this.state === "streaming") this.#finish(events);
  }

  tick(): void {
    if (this.signal.aborted) this.#all.open.delete(this);
    else if (++this.#silentTicks >= KEEP_ALIVE_TICKS) {
      this.open();
      this.write(": keep-alive\n\n");
    }
  }

  #finish(body: string): void {
    const response = this.#response;
    this.state = "done";
    this.#all.open.delete(this);
    response.end(body, WIRE);
    const unread = response.writableLength;
    if (unread < LARGE_BYTES || this.signal.aborted) return;
    // Node counts a write that makes progress as activity, so this ends only a reader that has stopped.
    response.setTimeout(STALL_MS, () => response.destroy());
    this.#all.heldBytes.add(this.caller, unread);
    // A response that is queued behind another never closes, but its socket does.
    const read = once(response, "close", { signal: this.signal })
      .catch(() => {})
      .then(() => {
        this.#all.heldBytes.give(this.caller, unread);
        this.#all.unread.delete(read);
      });
    this.#all.unread.add(read);
  }
}
