import { type Declared, declaredIn, LegacySession } from "../adapters/legacy-session.ts";
import type { Call, Caller, Handler, LegacyClient } from "../protocol/call.ts";
import { BridgeError, CANCELLED } from "../protocol/errors.ts";
import type { Fields } from "../protocol/json/fields.ts";
import {
  cancellationOf,
  EMPTY_REPLY,
  type Id,
  type Notification,
  type Reply,
  type Request,
} from "../protocol/message.ts";
import { isModern } from "../protocol/meta.ts";
import { NO_CAPABILITIES } from "../protocol/profile.ts";
import { isQuestion } from "../protocol/questions.ts";
import { LATEST_LEGACY } from "../protocol/revisions.ts";
import { SessionRecord } from "../protocol/session-record.ts";
import { LISTEN } from "../protocol/subscriptions.ts";
import type { Endpoint } from "../routing/endpoint.ts";
import type { Services } from "../routing/services.ts";
import { OVERHEAD, type Reservation } from "../runtime/quota.ts";
import type { Signal } from "../runtime/stop.ts";
import type { Activity } from "../telemetry/activity/activity.ts";
import type { Channel } from "../transport/channel.ts";
import { Peer } from "../transport/peer.ts";
import { serveModern } from "./modern.ts";

/** A channel toward a client. One that can lose its stream and live on says how it stands. */
export interface ClientChannel
  extends Channel,
    Partial<Pick<LegacyClient, "hasStream" | "leftAt" | "loopback">> {}

type Legacy =
  | { readonly kind: "none" }
  /** The promise resolves when the handshake is over, whatever came of it. */
  | { readonly kind: "opening"; readonly over: Promise<unknown> }
  | ({ readonly kind: "open"; readonly session: LegacySession } & Declared);

const MAX_INITIALIZE_BYTES = 64 * 1024;
const NO_SESSION: Legacy = { kind: "none" };
const UNDECLARED: Declared = { revision: LATEST_LEGACY, profile: NO_CAPABILITIES };
const BEFORE_INITIALIZE: Handler = {
  async handle({ method }) {
    if (method === "ping") return EMPTY_REPLY;
    throw new BridgeError(
      "malformed_params",
      'A request needs the modern "_meta", or an "initialize" before it',
    );
  },
};

/**
 * A client on a connection that lasts: stdio, a WebSocket, or a legacy HTTP session. It may speak both
 * eras.
 */
export class Client implements LegacyClient {
  /** A reload may replace it. */
  endpoint: Endpoint;
  /** The same name throughout, with the claims of the latest credential. */
  caller: Caller;
  /** Takes the record of a legacy session that has begun. The reply to `initialize` waits for it. */
  onInitialized: ((record: SessionRecord) => Promise<void> | undefined) | undefined;
  readonly peer: Peer;
  readonly #channel: ClientChannel;
  readonly #activity: Activity;
  /** The session's own memory, and what its client said in `initialize`. */
  readonly #kept: Reservation;
  #legacy = NO_SESSION;

  constructor(endpoint: Endpoint, caller: Caller, channel: ClientChannel, { heldBytes, activity }: Services) {
    this.endpoint = endpoint;
    this.#kept = heldBytes.reserve(caller.name, 0).force(OVERHEAD.clientSession);
    this.caller = caller;
    this.#channel = channel;
    this.#activity = activity;
    this.peer = new Peer(channel, {
      request: (request, signal) => this.#request(request, signal),
      notification: (message) => this.#notification(message),
      refused: (request, failure) =>
        activity.refused({ failure, caller: caller.name, endpoint: this.endpoint.name, request }),
    });
    void this.peer.ended.then(() => {
      this.#replace(NO_SESSION);
      this.#kept.release();
    });
  }

  get hasStream(): boolean {
    return this.#channel.hasStream ?? true;
  }

  get leftAt(): number | undefined {
    return this.#channel.leftAt;
  }

  get loopback(): boolean | undefined {
    return this.#channel.loopback;
  }

  /** It has no stream open, no request in flight and no task. */
  get idle(): boolean {
    const busy = this.#legacy.kind === "open" && this.#legacy.session.busy;
    return !busy && !this.hasStream && this.peer.serving === 0;
  }

  /** It has a legacy session, with nothing under way that another process could not go on with. */
  get quiet(): boolean {
    return this.#legacy.kind === "open" && this.#legacy.session.awaitedTasks === 0 && this.peer.serving === 0;
  }

  get record(): SessionRecord | undefined {
    return this.#legacy.kind === "open" ? this.#legacy.session.record : undefined;
  }

  ask(method: string, params: Fields, signal: Signal, related?: Id, guessed = false): Promise<Reply> {
    const answer = this.peer.request(method, params, { signal, related });
    const within = related && this.peer.signalOf(related);
    if (within && isQuestion(method)) this.#activity.asked(within, { method, params }, answer, guessed);
    return answer;
  }

  notify(message: Notification, related?: Id): void {
    this.peer.notify(message, related);
  }

  /** Goes on with the endpoint that has taken the place of its own. */
  moveTo(endpoint: Endpoint): void {
    this.endpoint = endpoint;
    const legacy = this.#legacy;
    if (legacy.kind === "open") legacy.session.moved();
    else if (legacy.kind === "opening") void legacy.over.then(() => this.moveTo(this.endpoint));
  }

  /** Goes on with a legacy session that another process began. Resolves once it has the connections that were due. */
  async resume(record: SessionRecord): Promise<void> {
    const session = this.#sessionOf(record);
    this.#kept.force(OVERHEAD.clientSession + record.initialize.json.length);
    this.peer.skipIds();
    this.#replace({ kind: "open", session, ...declaredIn(record.initialize) });
    session.resume();
    await session.opening;
  }

  /** Closes its legacy session so that another process can go on with it. */
  handOver(): void {
    this.record?.handOver();
    this.#replace(NO_SESSION);
  }

  end(): void {
    void this.peer.close(CANCELLED);
  }

  #request(request: Request, signal: Signal): Promise<Reply> {
    if (isModern(request.params)) return this.#serveModern(request, signal);
    if (request.method === "initialize") return this.#initialize(request, signal);
    const legacy = this.#legacy;
    // Scripts send their next messages without waiting for the handshake, so those wait here.
    if (legacy.kind === "opening") return legacy.over.then(() => this.#request(request, signal));
    return legacy.kind === "open"
      ? this.#serveLegacy(request, signal, legacy, legacy.session)
      : this.#serveLegacy(request, signal, UNDECLARED, BEFORE_INITIALIZE);
  }

  #serveModern(request: Request, signal: Signal): Promise<Reply> {
    const { id, method } = request;
    const notify = (message: Notification) => signal.aborted || this.notify(message, id);
    const reply = serveModern(this.endpoint, request, { caller: this.caller, signal, notify });
    // The specification has a server end a listen with a result, and then with a cancellation.
    if (method === LISTEN)
      void reply.then(({ result }) => result && setImmediate(notify, cancellationOf(id)));
    return reply;
  }

  #serveLegacy(
    { id, method, params }: Request,
    signal: Signal,
    { revision, profile }: Declared,
    session: Handler,
  ): Promise<Reply> {
    const { caller } = this;
    const notify = (message: Notification) => this.notify(message, id);
    return this.endpoint.handle({
      id,
      method,
      params,
      caller,
      revision,
      era: "legacy",
      profile,
      session,
      client: this,
      signal,
      notify,
    });
  }

  #notification(message: Notification): void {
    const legacy = this.#legacy;
    if (legacy.kind === "open") legacy.session.notification(message);
    else if (legacy.kind === "opening") void legacy.over.then(() => this.#notification(message));
  }

  #initialize(request: Request, signal: Signal): Promise<Reply> {
    const { params } = request;
    const fits = params.json.length <= MAX_INITIALIZE_BYTES;
    const declared = fits ? declaredIn(params) : UNDECLARED;
    let session: LegacySession | undefined;
    // The session is opened behind the pipeline, so that a request which is refused starts no server.
    const handle = async (call: Call) => {
      if (!fits) {
        throw new BridgeError(
          "malformed_params",
          `The params of "initialize" are larger than ${MAX_INITIALIZE_BYTES} bytes`,
        );
      }
      this.#kept.resize(OVERHEAD.clientSession + params.json.length);
      signal.throwIfAborted();
      session = this.#sessionOf(new SessionRecord(call.params));
      if (this.onInitialized) session.record.origin = "here";
      // A client that leaves must not keep its server starting.
      signal.addEventListener("abort", () => session?.close());
      const reply = await session.initialize(call);
      session.record.revision = reply.result?.string("protocolVersion");
      if (reply.result) await this.onInitialized?.(session.record);
      return reply;
    };
    const over = this.#serveLegacy(request, signal, declared, { handle }).then((reply) => {
      const current = this.#legacy === opening;
      if (current)
        this.#legacy = session && reply.result ? { kind: "open", session, ...declared } : NO_SESSION;
      if (!current || !reply.result) session?.close();
      return reply;
    });
    const opening: Legacy = { kind: "opening", over };
    this.#replace(opening);
    return over;
  }

  #sessionOf(record: SessionRecord): LegacySession {
    return new LegacySession(this, record, () => this.endpoint.openSession(this, record));
  }

  #replace(next: Legacy): void {
    if (this.#legacy.kind === "open") this.#legacy.session.close();
    this.#legacy = next;
  }
}
