import type { Call } from "../../protocol/call.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import type { Context } from "../../upstream/context.ts";
import { Outcomes } from "../../upstream/outcomes.ts";

/** A session's finished tasks, for the replica that has the session next. Each is saved as its two replies. */
export class SavedTasks {
  readonly #outcomes: Outcomes;
  readonly #record: SessionRecord;

  constructor(context: Context, record: SessionRecord) {
    this.#outcomes = new Outcomes(context, "taskId");
    this.#record = record;
  }

  /** Resolves to whether another replica could serve the task now. */
  async save(id: string, description: Fields, reply: Reply, ttlMs: number): Promise<boolean> {
    const save = (method: string, reply: Reply) =>
      this.#outcomes.save(`${method} ${id}`, this.#record.id, { kind: "finished", reply }, ttlMs);
    return (await save("tasks/result", reply)) && save("tasks/get", { result: description });
  }

  /** The reply to a request about a task that an earlier replica finished. */
  async replyTo({ method, params }: Call): Promise<Reply | undefined> {
    if (this.#record.origin !== "elsewhere") return undefined;
    const outcome = await this.#outcomes.find(`${method} ${params.string("taskId")}`, this.#record.id);
    return outcome?.kind === "finished" ? outcome.reply : undefined;
  }

  /** The task has expired, or its session has closed here. */
  forget(id: string): void {
    if (this.#record.handedOver) return;
    for (const method of ["tasks/result", "tasks/get"]) this.#outcomes.delete(`${method} ${id}`);
  }
}
