import { randomUUID } from "node:crypto";
import type { LegacyClient } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { detached, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import {
  failed,
  type Id,
  type Notification,
  notification,
  type Reply,
  TASK_STATUS,
} from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import type { Question } from "../../protocol/questions.ts";
import type { Scope } from "../../runtime/scope.ts";
import type { Audience } from "./question-relay.ts";

/** The bridge answers polls itself, so they are cheap. */
const POLL_INTERVAL_MS = 500;

type State =
  | { readonly status: "working" | "input_required" }
  | { readonly status: "completed" | "failed" | "cancelled"; readonly reply: Reply };

/** A call that a 2025-11-25 client sees as a task. Its questions wait for a `tasks/result` to travel on. */
export class LegacyTask implements Audience {
  readonly id = randomUUID();
  /** The client has fetched its outcome, or has cancelled it. */
  collected = false;
  /** Other replicas can serve its outcome. */
  saved = false;
  readonly #client: LegacyClient;
  readonly #call: Scope;
  readonly #createdAt = new Date().toISOString();
  #updatedAt = this.#createdAt;
  #state: State = { status: "working" };
  #message: string | undefined;
  #questions = 0;
  /** The `tasks/result` requests in flight. */
  readonly #readers: Id[] = [];
  /** Woken when a reader comes or the task ends. */
  readonly #waiting = new Set<() => void>();

  constructor(
    client: LegacyClient,
    call: Scope,
    readonly ttl: number,
  ) {
    this.#client = client;
    this.#call = call;
  }

  /** The reply to `tasks/result`, once it has ended. */
  get outcome(): Reply | undefined {
    return "reply" in this.#state ? this.#served(this.#state.reply) : undefined;
  }

  describe(): Fields {
    return Fields.of({
      taskId: this.id,
      status: this.#state.status,
      statusMessage: this.#message,
      createdAt: this.#createdAt,
      lastUpdatedAt: this.#updatedAt,
      ttl: this.ttl,
      pollInterval: POLL_INTERVAL_MS,
    });
  }

  async ask({ method, params }: Question, scope: Scope): Promise<Reply> {
    if (this.#questions++ === 0) this.#move({ status: "input_required" }, this.#message);
    try {
      while (this.#readers.length === 0) await this.#change(scope);
      return await this.#client.ask(method, this.#marked(params), scope, this.#readers.at(-1));
    } finally {
      if (--this.#questions === 0) this.#move({ status: "working" }, this.#message);
    }
  }

  notify({ method, params }: Notification): void {
    this.#client.notify(notification(method, this.#marked(params)), this.#readers.at(-1));
  }

  report(statusMessage: string | undefined): void {
    if (statusMessage !== this.#message) this.#move(this.#state, detached(statusMessage));
  }

  finish(reply: Reply): void {
    const hasFailed = !reply.result || reply.result.get("isError") === "true";
    const status = reply.failure?.reason === "cancelled" ? "cancelled" : hasFailed ? "failed" : "completed";
    this.#move({ status, reply }, reply.error?.string("message"));
  }

  cancel(): void {
    if ("reply" in this.#state) {
      throw new BridgeError("invalid_params", `The task is ${this.#state.status} and cannot be cancelled`);
    }
    const cause = new BridgeError("cancelled", "The task was cancelled");
    this.collected = true;
    this.finish(failed(cause));
    this.#call.abort(cause);
  }

  /** Answers `tasks/result` once the task has ended. */
  async result(id: Id, request: Scope): Promise<Reply> {
    this.#readers.push(id);
    this.#wake();
    try {
      while (!("reply" in this.#state)) await this.#change(request);
      this.collected = true;
      return this.#served(this.#state.reply);
    } finally {
      this.#readers.splice(this.#readers.indexOf(id), 1);
    }
  }

  #move(state: State, message: string | undefined): void {
    if ("reply" in this.#state) return;
    this.#state = state;
    this.#message = message;
    this.#updatedAt = new Date().toISOString();
    this.#client.notify(notification(TASK_STATUS, this.describe()), this.#readers.at(-1));
    if ("reply" in state) this.#wake();
  }

  async #change(scope: Scope): Promise<void> {
    let wake = () => {};
    const woken = new Promise<void>((resolve) => {
      wake = resolve;
    });
    this.#waiting.add(wake);
    await scope.wait(woken).finally(() => this.#waiting.delete(wake));
  }

  #wake(): void {
    for (const wake of this.#waiting) wake();
  }

  #served(reply: Reply): Reply {
    return reply.result ? { result: this.#marked(reply.result) } : reply;
  }

  #marked(fields: Fields): Fields {
    return fields.withMeta({ [Meta.relatedTask]: toJson({ taskId: this.id }) });
  }
}
