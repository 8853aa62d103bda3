import type { Target } from "../../config/settings.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import {
  CANCELLATION,
  type Id,
  INITIALIZED,
  type Message,
  type Notification,
  type Reply,
  type Request,
} from "../../protocol/message.ts";
import { ChurnMap } from "../../runtime/collections.ts";
import { within } from "../../runtime/deadline.ts";
import {
  type Channel,
  type DialOptions,
  type Forwarded,
  type HttpSession,
  ownId,
  type Receiver,
  type SendOptions,
  type TransportKind,
  type Verdict,
} from "../channel.ts";
import { Cookies } from "../cookies.ts";
import { Remote } from "../remote.ts";
import { ServerInbox } from "../server-inbox.ts";
import { type CallOwner, DISCOVER, HttpCall, noDiscovery } from "./call.ts";
import { GetStream } from "./get-stream.ts";
import { Notices } from "./notices.ts";
import { HttpRequests } from "./requests.ts";
import { SessionCheck } from "./session-check.ts";
import { openSse } from "./sse.ts";

/** Some servers send the head of the GET stream only with its first event. */
const GET_HEAD_MS = 1000;
/** How long the requests in flight have to learn for themselves that the session has expired. */
const EXPIRY_MS = 2000;
/** How long the last notifications and answers have, when the channel closes. */
const LAST_MESSAGES_MS = 1000;
/** How long HTTP+SSE is tried for when it comes first. It gets a longer try if a POST fails too. */
const SSE_FIRST_MS = 2000;

type Held = readonly [message: Request | Notification, options: SendOptions | undefined];

/**
 * A server at an HTTP URL. Each message is sent in the way of its own era, so that one channel serves
 * the era probe and whatever follows it: modern or legacy Streamable HTTP, or HTTP+SSE.
 */
export class HttpChannel implements Channel {
  readonly #inbox: ServerInbox;
  readonly #requests: HttpRequests;
  readonly #notices: Notices;
  readonly #check: SessionCheck;
  readonly #calls = new ChurnMap<Id, HttpCall>();
  readonly #owner: CallOwner = {
    listening: () => this.#requests.endpoint !== undefined || this.#stream?.offered === true,
    fallBack: () => openSse(this.#requests, this),
    sessionLost: () => this.#check.lost(),
  };
  /** The legacy messages that wait while a step of the handshake is under way. */
  #held: Held[] | undefined;
  /** Set while the settings' choice of HTTP+SSE has yet to be tried, and while all messages wait for that. */
  #sseFirst: "due" | "trying" | undefined;
  #stream: GetStream | undefined;
  /** Set once the session has expired. */
  #expiry: NodeJS.Timeout | undefined;
  /** Requests that came too late for the session, and have yet to hear that they did not run. */
  readonly #turnedDown = new Set<Id>();
  /** Another process began the session, so the server has heard `initialized`. */
  #resumed = false;
  #spared = false;
  #closed: Promise<void> | undefined;

  constructor(target: Extract<Target, { kind: "url" }>, options: DialOptions) {
    this.#inbox = new ServerInbox(options);
    this.#requests = new HttpRequests(new Remote(target, this.#inbox), () => this.#expire());
    this.#notices = new Notices(this.#requests);
    this.#check = new SessionCheck(this.#requests);
    this.#sseFirst = target.transport === "sse" ? "due" : undefined;
  }

  get kind(): TransportKind {
    return this.#requests.endpoint ? "sse" : "http";
  }

  get stateless(): boolean {
    return !this.#requests.inSession;
  }

  start(receiver: Receiver): void {
    this.#inbox.start({
      message: (message, related) => {
        if (message.kind === "response") this.#settle(ownId(message.id), message.reply);
        receiver.message(message, related);
        this.#endIfExpired();
      },
      failed: (id, error) => {
        this.#settle(ownId(id));
        receiver.failed(id, error);
        this.#endIfExpired();
      },
      closed: (cause) => receiver.closed(cause),
    });
  }

  send(message: Message, options?: SendOptions): void {
    if (!this.#inbox.open) return;
    if (this.#sseFirst === "due") void this.#trySse();
    if (this.#expiry) this.#turnDown(message);
    else if (message.kind === "response") void this.#notices.send(message);
    else if (message.kind === "notification" && message.method === CANCELLATION) this.#cancel(message);
    else if (this.#held && (this.#sseFirst || !this.#requests.isModern(message)))
      this.#held.push([message, options]);
    else if (message.kind === "request") this.#call(message, options);
    else if (message.method === INITIALIZED) void this.#finishHandshake(message);
    else void this.#notices.send(message);
  }

  tryHeaders(forwarded: Forwarded): Promise<Verdict> {
    return this.#check.tryHeaders(forwarded);
  }

  close(): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  saveSession(): HttpSession | undefined {
    const { endpoint, sessionId, revision } = this.#requests;
    const cookies = this.#requests.cookies.toJSON();
    return endpoint || !(sessionId || cookies) ? undefined : { sessionId, revision, cookies };
  }

  resumeSession({ sessionId, revision, cookies }: HttpSession, params: Fields): void {
    Object.assign(this.#requests, { sessionId, revision, cookies: new Cookies(cookies) });
    this.#check.initialize = { kind: "request", id: "1" as Id, method: "initialize", params };
    this.#sseFirst = undefined;
    this.#resumed = true;
  }

  spareSession(): void {
    this.#spared = true;
  }

  #call(request: Request, options: SendOptions | undefined): void {
    if (request.method === DISCOVER && this.#requests.endpoint) {
      queueMicrotask(() => this.#inbox.deliver(noDiscovery(request.id)));
      return;
    }
    if (request.method === "initialize" && !this.#requests.isModern(request)) {
      this.#held = [];
      this.#check.initialize = request;
    }
    this.#calls.set(request.id, new HttpCall(this.#requests, this.#owner, request, options));
  }

  async #trySse(): Promise<void> {
    this.#sseFirst = "trying";
    this.#held = [];
    await openSse(this.#requests, this, SSE_FIRST_MS);
    this.#sseFirst = undefined;
    this.#release();
  }

  #turnDown(message: Message): void {
    if (message.kind !== "request") return;
    this.#turnedDown.add(message.id);
    this.#inbox.refuse(message.id, this.#inbox.expired({ retryable: true }));
  }

  #settle(id: Id, reply?: Reply): void {
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    this.#turnedDown.delete(id);
    call?.settle();
    if (call?.request.method !== "initialize") return;
    this.#requests.revision = reply?.result?.string("protocolVersion");
    this.#release();
  }

  #cancel(cancellation: Notification): void {
    const id = cancellation.params.get("requestId") as Id;
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    this.#held &&= this.#held.filter(([message]) => message.kind !== "request" || message.id !== id);
    void call?.cancel(async () => {
      if (!this.#closed) await this.#notices.send(cancellation);
    });
  }

  // Servers ask their questions on the GET stream, and drop them if it is not open.
  async #finishHandshake(initialized: Notification): Promise<void> {
    this.#held = [];
    if (!this.#resumed) await this.#notices.send(initialized);
    if (this.#inbox.open && !this.#expiry && !this.#requests.endpoint && !this.#stream) {
      const answered = new Promise<void>((resolve) => {
        this.#stream = new GetStream(this.#requests, this, this.#check, resolve);
      });
      await within(GET_HEAD_MS, answered);
    }
    this.#release();
  }

  #release(): void {
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const [message, options] of held) this.send(message, options);
  }

  #expire(): void {
    if (this.#expiry || !this.#inbox.open) return;
    this.#expiry = setTimeout(() => this.#inbox.end(this.#inbox.expired()), EXPIRY_MS);
    this.#stream?.stop();
    this.#release();
    this.#endIfExpired();
  }

  #endIfExpired(): void {
    if (this.#expiry && this.#calls.size + this.#turnedDown.size === 0)
      this.#inbox.end(this.#inbox.expired());
  }

  async #close(): Promise<void> {
    this.#inbox.stop();
    this.#stream?.stop();
    clearTimeout(this.#expiry);
    this.#held = undefined;
    for (const call of this.#calls.values()) call.abort();
    await within(LAST_MESSAGES_MS, this.#notices.idle());
    this.#notices.discard();
    if (this.#expiry || this.#spared) this.#requests.close();
    else await this.#requests.endSession();
  }
}
