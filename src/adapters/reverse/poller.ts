import { BridgeError, Code } from "../../protocol/errors.ts";
import { detached } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import { isFinished } from "../../protocol/task-status.ts";
import { doubling } from "../../runtime/backoff.ts";
import { Scope } from "../../runtime/scope.ts";
import type { Audience, QuestionRelay } from "./question-relay.ts";
import type { Requester } from "./requester.ts";

const MIN_INTERVAL_MS = 50;
const DEFAULT_INTERVAL_MS = 1000;
const MAX_INTERVAL_MS = 30_000;
/** A task outlives a connection, so a request about it is tried again, for a quarter of a minute. */
const RETRIES = 6;
const retryMs = doubling(250, 8000);

/** Follows a server's task to its end, and cancels it if the call ends first. */
export class Poller {
  readonly #requester: Requester;
  readonly #relay: QuestionRelay;
  readonly #audience: Audience;
  readonly #scope: Scope;
  readonly #seed: Fields;
  /** The parameters that name the task. */
  readonly #named: Fields;
  /** A question stays in `inputRequests` from poll to poll, and its key is never used for another. */
  readonly #asked = new Set<string>();
  /** Something has happened since the last poll began, so the next one need not wait. */
  #news: boolean;
  #wake: (() => void) | undefined;

  constructor(requester: Requester, relay: QuestionRelay, audience: Audience, call: Scope, seed: Fields) {
    if (!seed.string("taskId")) throw requester.fault("upstream_invalid", "created a task without an id");
    this.#requester = requester;
    this.#relay = relay;
    this.#audience = audience;
    this.#scope = new Scope(call);
    this.#seed = seed;
    this.#named = Fields.EMPTY.with({ taskId: seed.get("taskId") });
    // A seed need not hold the questions or the result that go with its status.
    this.#news = seed.string("status") !== "working";
  }

  async outcome(): Promise<Reply> {
    let over = false;
    try {
      for (let task = this.#seed; ; ) {
        this.#audience.report?.(task.string("statusMessage"));
        await this.#pause(task.number("pollIntervalMs"));
        const reply = await this.#send("tasks/get", this.#named);
        if (!reply.result) return reply;
        task = reply.result;
        over = isFinished(task);
        if (over) return this.#finalReply(task);
        this.#raise(task.object("inputRequests") ?? Fields.EMPTY);
      }
    } finally {
      this.#scope.abort();
      if (!over) this.#requester.cancelTask(this.#named);
    }
  }

  async #pause(suggested = DEFAULT_INTERVAL_MS): Promise<void> {
    if (!this.#news) {
      const woken = new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
      await this.#scope.wait(woken, Math.min(Math.max(suggested, MIN_INTERVAL_MS), MAX_INTERVAL_MS));
    }
    this.#news = false;
  }

  /** Polling goes on while the client thinks, since the server may withdraw a question or finish. */
  #raise(outstanding: Fields): void {
    this.#relay.keepOnly(outstanding);
    const fresh = outstanding.map((request, key) => (this.#asked.has(key) ? undefined : request));
    if (fresh.size === 0) return;
    for (const key of fresh.keys()) this.#asked.add(detached(key));
    this.#answer(fresh).catch((error) => this.#scope.abort(BridgeError.from(error)));
  }

  async #answer(requests: Fields): Promise<void> {
    const inputResponses = await this.#relay.ask(requests, this.#scope);
    if (inputResponses.size === 0) return;
    const { error, failure } = await this.#send("tasks/update", this.#named.with({ inputResponses }));
    if (error) {
      const code = error.number("code");
      throw failure ?? this.#requester.fault("question_refused", `refused an answer with the error ${code}`);
    }
    this.#news = true;
    this.#wake?.();
  }

  /** A poll may always be repeated, and an answer only if it cannot have arrived. */
  async #send(method: "tasks/get" | "tasks/update", params: Fields): Promise<Reply> {
    const scope = this.#scope;
    for (let attempt = 0; ; attempt++) {
      scope.throwIfAborted();
      const reply = await this.#requester.send(method, params, scope);
      scope.throwIfAborted();
      const { failure } = reply;
      const again = method === "tasks/get" ? failure?.code === Code.internal : failure?.retryable;
      if (!again || attempt === RETRIES) return reply;
      await scope.sleep(retryMs(attempt));
    }
  }

  #finalReply(task: Fields): Reply {
    const status = task.string("status");
    if (status === "cancelled") throw this.#requester.fault("cancelled", "cancelled the task");
    const payload = task.object(status === "completed" ? "result" : "error");
    if (!payload)
      throw this.#requester.fault("upstream_invalid", `says that the task ${status}, but not how`);
    return status === "completed" ? { result: payload } : { error: payload };
  }
}
