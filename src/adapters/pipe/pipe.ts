import type { Call, LegacyClient, LegacyService } from "../../protocol/call.ts";
import { BridgeError, methodNotFound } from "../../protocol/errors.ts";
import { detached, isRecord, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import {
  INITIALIZED,
  type Notification,
  notification,
  type Reply,
  type Request,
} from "../../protocol/message.ts";
import { LOG_LEVELS } from "../../protocol/meta.ts";
import { LIST_ROOTS } from "../../protocol/questions.ts";
import { negotiate } from "../../protocol/revisions.ts";
import {
  announcedLists,
  changedBy,
  checkSubscription,
  LISTEN,
  RESOURCE_UPDATED,
} from "../../protocol/subscriptions.ts";
import { aborted, type Signal, Stop } from "../../runtime/stop.ts";
import type { Deadline } from "../../transport/peer.ts";
import type { Handshaken } from "../../upstream/connect/connector.ts";
import { defaultReply } from "../../upstream/connect/handshake.ts";
import { deadline } from "../../upstream/context.ts";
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

/** A legacy client's own session on a legacy server. If that dies, another takes its place unnoticed. */
export class Pipe implements LegacyService {
  readonly #initializeParams: Fields;
  readonly #parts: ServerParts;
  readonly #client: LegacyClient;
  readonly #closing = new Stop();
  readonly closed = aborted(this.#closing);
  readonly #session: Session<Handshaken>;
  readonly #deadline: Deadline;
  readonly #inFlight = new InFlight();
  /** What a new connection must be told again. */
  readonly #subscribed = new Set<string>();
  #level: string | undefined;
  #initialized = false;

  constructor(parts: ServerParts, client: LegacyClient, initializeParams: Fields) {
    this.#initializeParams = initializeParams;
    this.#parts = parts;
    this.#client = client;
    this.#session = new Session(parts, {
      caller: client.caller.name,
      initializeParams,
      client,
      attach: (handshaken) => this.#attach(handshaken),
      subscribed: () => this.#subscribed.size > 0,
      ended: () => client.end(),
    });
    this.#deadline = deadline(parts.context, "callMs");
  }

  get busy(): boolean {
    return this.#session.holdsTask;
  }

  get awaitedTasks(): number {
    return Number(this.busy);
  }

  async handle(call: Call): Promise<Reply> {
    const { method, params, signal } = call;
    this.#inFlight.add(call);

    try {
      const reply = await this.#send(method, params, signal);
      if (reply.result) this.#remember(call, reply.result);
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
    if (method === "notifications/roots/list_changed" && this.#parts.context.settings.roots !== "client")
      return;
    this.#session.current?.peer.notify(message);
  }

  async #attach(handshaken: Handshaken): Promise<Handshaken> {
    const { peer, initializeResult } = handshaken;
    peer.events = {
      request: (request, signal) => this.#ask(request, signal),
      notification: (message) => this.#tell(message),
    };
    if (!this.#initialized) return handshaken;
    peer.notify(notification(INITIALIZED));
    const options = { deadline: deadline(this.#parts.context, "startMs") };
    if (this.#level) await peer.request("logging/setLevel", Fields.of({ level: this.#level }), options);
    await Promise.all(
      [...this.#subscribed].map((uri) => peer.request("resources/subscribe", Fields.of({ uri }), options)),
    );
    for (const { method } of announcedLists(initializeResult)) this.#client.notify(notification(method));
    return handshaken;
  }

  close(): void {
    this.#closing.abort();
    this.#session.close();
  }

  async #send(method: string, params: Fields, signal: Signal): Promise<Reply> {
    if (method === LISTEN) throw methodNotFound();
    if (method === "initialize") return this.#greet();
    if (method === "resources/subscribe") checkSubscription(this.#subscribed, params.string("uri") ?? "");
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

  async #greet(): Promise<Reply> {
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
    const ended = (era: string) => era === "modern" && this.#session.evict();
    this.#parts.connector
      .eraFor("legacy", this.#client.caller.name, this.#initializeParams)
      .then(ended, () => {});
  }

  #remember({ method, params }: Call, result: Fields): void {
    if (method === "logging/setLevel")
      this.#level = LOG_LEVELS.find((level) => level === params.string("level"));
    else if (method === "resources/subscribe") this.#subscribed.add(detached(params.string("uri") ?? ""));
    else if (method === "resources/unsubscribe") this.#subscribed.delete(params.string("uri") ?? "");
    else if (params.has("task") && result.has("task"))
      this.#session.holdTask(result.object("task")?.number("ttl"));
  }

  #ask(request: Request, signal: Signal): Promise<Reply> {
    const { method, params } = request;
    const roots = method === LIST_ROOTS ? this.#parts.context.settings.roots : "client";
    if (method === "ping" || roots === "none") return defaultReply(request);
    if (roots !== "client") return Promise.resolve(fixedRoots(roots));
    if ((this.#session.current?.peer.serving ?? 0) > MAX_QUESTIONS) {
      throw new BridgeError("question_refused", `The client has ${MAX_QUESTIONS} questions open`);
    }
    return this.#client.ask(method, params, signal, this.#inFlight.any);
  }

  #tell(message: Notification): void {
    const { method, params } = message;
    const aboutSession = changedBy(method) !== undefined || method === RESOURCE_UPDATED;
    const related = this.#inFlight.withToken(params.get("progressToken")) ?? this.#inFlight.any;
    this.#client.notify(message, aboutSession ? undefined : related);
  }
}
