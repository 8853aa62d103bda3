import type { Call, LegacyClient, LegacyService } from "../../protocol/call.ts";
import { BridgeError, methodNotFound } from "../../protocol/errors.ts";
import { isRecord, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import {
  INITIALIZED,
  type Notification,
  notification,
  type Reply,
  type Request,
} from "../../protocol/message.ts";
import { factsOf } from "../../protocol/methods.ts";
import { LIST_ROOTS, ROOTS_CHANGED } from "../../protocol/questions.ts";
import { negotiate } from "../../protocol/revisions.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import {
  announcedLists,
  changedBy,
  checkSubscription,
  LISTEN,
  RESOURCE_UPDATED,
} from "../../protocol/subscriptions.ts";
import { aborted, type Signal, Stop } from "../../runtime/stop.ts";
import type { Deadline } from "../../transport/peer.ts";
import { defaultReply } from "../../upstream/connect/handshake.ts";
import { deadline } from "../../upstream/context.ts";
import type { Reached } from "../../upstream/sessions/handover.ts";
import { type ServerParts, Session } from "../../upstream/sessions/session.ts";
import { fixedRoots } from "../forward/roots.ts";
import { InFlight } from "./in-flight.ts";

const MAX_QUESTIONS = 1000;

/** The params of a client's `initialize`, at a revision that the bridge knows, and with the roots as set. */
export function initializeParamsFrom({ context }: ServerParts, sent: Fields): Fields {
  const { roots } = context.settings;
  const requested = sent.string("protocolVersion");
  const params = requested ? sent.with({ protocolVersion: toJson(negotiate(requested)) }) : sent;
  const capabilities = params.object("capabilities");
  if (roots === "client" || !capabilities) return params;
  return params.with({
    capabilities: capabilities.with({ roots: roots === "none" ? undefined : Fields.EMPTY }),
  });
}

/** A legacy client's own session on a legacy server. If its connection ends, another takes its place. */
export class Pipe implements LegacyService {
  readonly #initializeParams: Fields;
  readonly #parts: ServerParts;
  readonly #client: LegacyClient;
  readonly #closing = new Stop();
  readonly closed = aborted(this.#closing);
  readonly #session: Session<Reached>;
  readonly #deadline: Deadline;
  readonly #inFlight = new InFlight();
  readonly #record: SessionRecord;
  #initialized = false;

  constructor(parts: ServerParts, client: LegacyClient, record: SessionRecord, initializeParams: Fields) {
    const { id, origin } = record;
    this.#record = record;
    this.#initializeParams = initializeParams;
    this.#parts = parts;
    this.#client = client;
    this.#session = new Session(parts, {
      caller: client.caller.name,
      initializeParams,
      client,
      toolState: record.toolState,
      travels: origin === "connection" ? undefined : { name: `client:${id}`, isNew: origin === "here" },
      attach: (handshaken) => this.#attach(handshaken),
      subscribed: () => record.subscriptions.size > 0,
    });
    this.#deadline = deadline(parts.context, "callMs");
  }

  get busy(): boolean {
    return this.#session.tasks > 0;
  }

  get awaitedTasks(): number {
    return this.#session.portable ? 0 : this.#session.tasks;
  }

  async handle(call: Call): Promise<Reply> {
    const { method, params, signal } = call;
    this.#inFlight.add(call);
    try {
      const reply = await this.#send(method, params, signal);
      if (params.has("task") || params.has("taskId")) this.#trackTask(call, reply);
      return reply;
    } finally {
      this.#inFlight.delete(call);
    }
  }

  notification(message: Notification): void {
    const { method } = message;
    this.#initialized ||= method === INITIALIZED;
    // Lenient servers run a request that has no id, which would take it past the tool policy.
    if (!method.startsWith("notifications/")) return;
    if (method === ROOTS_CHANGED && this.#parts.context.settings.roots !== "client") return;
    this.#session.current?.peer.notify(message);
  }

  async #attach(handshaken: Reached): Promise<Reached> {
    const { peer, initializeResult } = handshaken;
    this.#record.portable = handshaken.portable !== undefined;
    peer.events = {
      request: (request, signal) => this.#ask(request, signal),
      notification: (message) => this.#tell(message),
    };
    if (!this.#initialized) return handshaken;
    peer.notify(notification(INITIALIZED));
    const options = { deadline: deadline(this.#parts.context, "startMs") };
    await this.#record.restore((method, params) => peer.request(method, params, options));
    for (const { method } of announcedLists(initializeResult)) this.#client.notify(notification(method));
    return handshaken;
  }

  close(): void {
    this.#closing.abort();
    if (this.#record.handedOver) this.#session.leave();
    else this.#session.close();
  }

  async #send(method: string, params: Fields, signal: Signal): Promise<Reply> {
    if (method === LISTEN) throw methodNotFound();
    if (method === "initialize") return this.#initialize();
    if (method === "resources/subscribe")
      checkSubscription(this.#record.subscriptions, params.string("uri") ?? "");
    try {
      return await this.#session.use(
        ({ peer }) => peer.request(method, params, { signal, deadline: this.#deadline }),
        method === "tools/call",
      );
    } catch (error) {
      // The server has changed its era, which only a new session can follow.
      if (this.#parts.connector.knownEra("legacy") !== "legacy") setImmediate(() => this.#followEra());
      throw error;
    }
  }

  async #initialize(): Promise<Reply> {
    try {
      return await this.#session.use(({ initializeResult }) => ({ result: initializeResult }));
    } catch (error) {
      const refusal = BridgeError.from(error).details.data?.refusal;
      if (isRecord(refusal) && this.#parts.connector.knownEra("legacy") === "legacy")
        return { error: Fields.of(refusal) };
      throw error;
    }
  }

  #followEra(): void {
    const ended = (era: string) => era === "modern" && this.#client.end();
    this.#parts.connector
      .eraFor("legacy", this.#client.caller.name, this.#initializeParams)
      .then(ended, () => {});
  }

  /** A task is open until its client has the result, or knows that there will be none. */
  #trackTask({ method, params }: Call, { result, failure }: Reply): void {
    const created = params.has("task") ? result?.object("task") : undefined;
    const status = factsOf(method).aboutTask ? result?.string("status") : undefined;
    if (created) this.#session.holdTask(created.string("taskId") ?? "", created.number("ttl"));
    else if (method === "tasks/result" ? !failure : status === "cancelled" || status === "failed")
      this.#session.releaseTask(params.string("taskId") ?? "");
  }

  #ask(request: Request, signal: Signal): Promise<Reply> {
    const { method, params } = request;
    const roots = method === LIST_ROOTS ? this.#parts.context.settings.roots : "client";
    if (method === "ping" || roots === "none") return defaultReply(request);
    if (roots !== "client") return Promise.resolve(fixedRoots(roots));
    if ((this.#session.current?.peer.serving ?? 0) > MAX_QUESTIONS) {
      throw new BridgeError("question_refused", `The client has ${MAX_QUESTIONS} questions open`);
    }
    return this.#client.ask(method, params, signal, this.#inFlight.any, this.#inFlight.size > 1);
  }

  #tell(message: Notification): void {
    const { method, params } = message;
    const aboutSession = changedBy(method) !== undefined || method === RESOURCE_UPDATED;
    const related = this.#inFlight.withToken(params.get("progressToken")) ?? this.#inFlight.any;
    this.#client.notify(message, aboutSession ? undefined : related);
  }
}
