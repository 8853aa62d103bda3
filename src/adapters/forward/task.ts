import type { Call } from "../../protocol/call.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { withQuestions } from "../../protocol/translate/to-modern.ts";
import type { OpenCall, OpenQuestion } from "./open-call.ts";

const POLL_MS = 1000;

/** An open call, as the tasks extension shows it. */
export class Task {
  readonly open: OpenCall;
  readonly id: string;
  readonly createdAt: string;
  readonly ttlMs: number;
  /** Other replicas can fetch its outcome. */
  saved = false;
  /** The questions in its description. */
  shown: readonly OpenQuestion[] = [];
  listeners: Set<Call["notify"]> | undefined;

  /** What it looked like at the last change, to tell a real change from none. */
  #signature = "";
  #description = Fields.EMPTY;
  #reply: Reply | undefined;

  constructor(open: OpenCall, id: string, ttlMs: number, createdAt = new Date().toISOString()) {
    this.open = open;
    this.id = id;
    this.createdAt = createdAt;
    this.ttlMs = ttlMs;
    this.update();
  }

  get remainingMs(): number {
    return Math.min(Date.parse(this.createdAt) + this.ttlMs - Date.now(), this.ttlMs);
  }

  /** The task with its questions, result or error. */
  get description(): Fields {
    return this.#description;
  }

  /** The reply to `tasks/get`, built once for each change. */
  get reply(): Reply {
    this.#reply ??= { result: this.#asResult("complete") };
    return this.#reply;
  }

  get creation(): Reply {
    const details = { inputRequests: undefined, result: undefined, error: undefined };
    return { result: this.#asResult("task").with(details) };
  }

  /** Catches up with the call, and says whether anything has changed. */
  update(): boolean {
    const { outcome, serverTask } = this.open;
    this.shown = this.open.questions;
    const status = this.#status();
    const failure = status === "failed" ? outcome?.error?.string("message") : undefined;
    const statusMessage = outcome ? failure : serverTask?.status.string("statusMessage");
    const signature = JSON.stringify([status, statusMessage, ...this.shown.map(({ key }) => key)]);
    if (signature === this.#signature) return false;

    const description = Fields.of({
      taskId: this.id,
      status,
      statusMessage,
      createdAt: this.createdAt,
      lastUpdatedAt: this.#signature === "" ? this.createdAt : new Date().toISOString(),
      ttlMs: this.ttlMs,
      pollIntervalMs: Math.ceil(serverTask?.status.number("pollInterval") ?? POLL_MS),
      result: status === "completed" ? outcome?.result : undefined,
      error: status === "failed" ? outcome?.error : undefined,
    });
    this.#description = this.shown.length > 0 ? withQuestions(description, this.shown) : description;
    this.#signature = signature;
    this.#reply = undefined;
    return true;
  }

  #status(): string {
    const { outcome, serverTask } = this.open;
    if (this.shown.length > 0) return "input_required";
    if (!outcome) return "working";
    // A legacy task fails with a result that has `isError`. In the extension that one has completed.
    if (outcome.result) return "completed";
    const cancelled =
      outcome.failure?.reason === "cancelled" || serverTask?.status.string("status") === "cancelled";
    return cancelled ? "cancelled" : "failed";
  }

  #asResult(resultType: string): Fields {
    const result = this.#description.with({ resultType: toJson(resultType) });
    return result.withMeta({ [Meta.serverInfo]: this.open.serverInfo });
  }
}
