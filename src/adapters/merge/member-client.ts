import type { Call, Caller, LegacyClient } from "../../protocol/call.ts";
import type { Json } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import {
  failed,
  type Id,
  type Notification,
  notification,
  PROGRESS,
  type Reply,
  TASK_STATUS,
} from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { LIST_ROOTS } from "../../protocol/questions.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import { changedBy, RESOURCE_UPDATED } from "../../protocol/subscriptions.ts";
import { aborted, type Signal } from "../../runtime/stop.ts";
import { LegacySession } from "../legacy-session.ts";
import { ClientTasks } from "./client-tasks.ts";
import { type Member, markedTaskId, servedUri, unmarkTaskId } from "./member.ts";
import { withRelatedTask, withTaskId, withText } from "./rewrite.ts";
import type { ListSource, MemberSession } from "./source.ts";
import type { MergedView } from "./view.ts";

/** What a client's session on a merged endpoint gives to its session on each server. */
export interface MergedClient {
  readonly client: LegacyClient;
  readonly view: MergedView;
  /** Aborts when the client has finished its handshake with the endpoint, or has gone. */
  readonly handshaken: Signal;
  readonly closing: Signal;
}

/**
 * The client as one server sees it. What that server sends gets the names that the client knows.
 *
 * A server's handshake is over before the client's, which waits for all servers. Until then the client must be
 * sent nothing, so the server's requests wait, and its notifications are dropped.
 */
export class MemberClient implements LegacyClient, MemberSession {
  endpoint: Member;
  readonly session: LegacySession;
  readonly subscribed = new Map<string, string>();
  readonly #client: LegacyClient;
  readonly #view: MergedView;
  readonly #handshaken: Signal;
  readonly #closing: Signal;
  /** The progress tokens of the server's requests that the client has yet to answer. */
  readonly #tokens = new Set<Json | undefined>();
  readonly #tasks = new ClientTasks();
  readonly #ended: () => void;
  readonly #markTask = (id: string) => markedTaskId(this.endpoint, id);

  constructor(
    { client, view, handshaken, closing }: MergedClient,
    member: Member,
    record: SessionRecord,
    ended: () => void,
  ) {
    this.endpoint = member;
    this.session = new LegacySession(this, record, () => this.endpoint.openSession(this, record));
    this.#client = client;
    this.#view = view;
    this.#handshaken = handshaken;
    this.#closing = closing;
    this.#ended = ended;
  }

  get caller(): Caller {
    return this.#client.caller;
  }

  get hasStream(): boolean {
    return this.#client.hasStream;
  }

  get leftAt(): number | undefined {
    return this.#client.leftAt;
  }

  get loopback(): boolean | undefined {
    return this.#client.loopback;
  }

  handle(call: Call): Promise<Reply> {
    return this.session.handle(call);
  }

  handshake(): Promise<Reply> {
    return this.session.handshake();
  }

  askRoots(): Promise<Reply> {
    return this.#client.ask(LIST_ROOTS, Fields.EMPTY, this.#closing).catch(failed);
  }

  async ask(method: string, params: Fields, signal: Signal, related?: Id, guessed?: boolean): Promise<Reply> {
    if (!this.#handshaken.aborted) await aborted(this.#handshaken);
    const token = params.meta.get(Meta.progressToken);
    if (token) this.#tokens.add(token);
    const send = () =>
      this.#client.ask(method, withRelatedTask(params, this.#markTask), signal, related, guessed);
    const reply = await this.#tasks.screen(method, params, send).finally(() => this.#tokens.delete(token));
    if (method === LIST_ROOTS) this.#source?.gaveRoots(reply);
    return reply.result ? { result: withRelatedTask(reply.result, (id) => unmarkTaskId(id)[1]) } : reply;
  }

  notify({ method, params }: Notification, related?: Id): void {
    const changed = changedBy(method);
    if (changed) this.#source?.heard(changed);
    if (!this.#handshaken.aborted) return;
    const served =
      method === RESOURCE_UPDATED
        ? withText(params, "uri", (uri) => servedUri(this.endpoint, this.subscribed, uri))
        : withTaskId(params, this.#markTask, method === TASK_STATUS);
    this.#client.notify(notification(method, served), related);
  }

  /** Passes on a notification of the client's, unless it is about another server's request or task. */
  tellServer(message: Notification): void {
    const { method, params } = message;
    if (method === PROGRESS && !this.#tokens.has(params.get("progressToken"))) return;
    if (method === TASK_STATUS && !this.#tasks.owns(params)) return;
    this.session.notification(message);
  }

  moveTo(member: Member): void {
    if (member === this.endpoint) return;
    this.endpoint = member;
    this.session.moved();
  }

  /** One server's session ends, and the client's goes on. */
  end(): void {
    this.session.close();
    this.#ended();
    this.#view.forget(this.endpoint);
  }

  get #source(): ListSource | undefined {
    return this.#view.sourceOf(this.endpoint);
  }
}
