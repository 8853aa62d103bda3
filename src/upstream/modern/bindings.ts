import type { Call } from "../../protocol/call.ts";
import type { Fields } from "../../protocol/fields.ts";
import { toJson } from "../../protocol/json.ts";
import type { Reply } from "../../protocol/message.ts";
import { namesIn } from "../../protocol/subscriptions.ts";
import type { Context } from "../context.ts";
import { callerBinding, type HandleKind, HandleRecords, unknownHandle } from "../handles.ts";

/** A modern server's handles pass unchanged, and it sees all callers as one. So the bridge notes whose each is. */
export class Bindings {
  readonly #context: Context;
  readonly #records: Record<HandleKind, HandleRecords>;
  /** Oldest first. The limits on parked calls and tasks bound them. */
  readonly #issued: Record<HandleKind, Set<string>> = { requestState: new Set(), taskId: new Set() };

  constructor(context: Context) {
    this.#context = context;
    this.#records = {
      requestState: new HandleRecords(context, "requestState"),
      taskId: new HandleRecords(context, "taskId"),
    };
  }

  /** Refuses a handle that the caller was not given, and notes those that it is given now. */
  async guard(call: Call, send: (call: Call) => Promise<Reply>): Promise<Reply> {
    const { method, params, caller } = call;
    const kind = method.startsWith("tasks/") ? "taskId" : "requestState";
    // A request about tasks that names none, such as a list, could reach anyone's.
    if ((kind === "taskId" || params.has(kind)) && !(await this.#owns(caller, kind, params.string(kind)))) {
      throw unknownHandle(kind);
    }
    const filter = params.object("notifications");
    const reply = await send(filter?.has("taskIds") ? await this.#withOwnTasks(call, filter) : call);
    const resultType = reply.result?.string("resultType");
    if (reply.result && resultType !== "complete") await this.#note(caller, reply.result);
    return reply;
  }

  async #owns(caller: string, kind: HandleKind, handle: string | undefined): Promise<boolean> {
    if (handle === undefined) return false;
    return (await this.#records[kind].find(keyOf(caller, handle), callerBinding(caller))) !== undefined;
  }

  async #withOwnTasks(call: Call, filter: Fields): Promise<Call> {
    const ids = namesIn(filter, "taskIds");
    const owned = await Promise.all(ids.map((id) => this.#owns(call.caller, "taskId", id)));
    const notifications = filter.with({ taskIds: toJson(ids.filter((_id, at) => owned[at])) });
    return { ...call, params: call.params.with({ notifications }) };
  }

  async #note(caller: string, result: Fields): Promise<void> {
    const { limits, timeouts } = this.#context;
    const kind = result.string("resultType") === "task" ? "taskId" : "requestState";
    const handle = result.string(kind);
    if (handle === undefined) return;
    const key = keyOf(caller, handle);
    const issued = this.#issued[kind];
    const limit = kind === "taskId" ? limits.tasks : limits.parked;
    issued.delete(key);
    if (issued.add(key).size > limit) {
      for (const oldest of [...issued].slice(0, Math.ceil(limit / 10))) {
        issued.delete(oldest);
        this.#records[kind].delete(oldest);
      }
    }
    const ttlMs =
      kind === "taskId" ? Math.max(result.number("ttlMs") ?? 0, timeouts.taskMs) : timeouts.parkMs;
    await this.#records[kind].keep(key, callerBinding(caller), false, Math.ceil(ttlMs));
  }
}

/** Two callers may be given the same handle, and a `requestState` may be long. */
function keyOf(caller: string, handle: string): string {
  return callerBinding(JSON.stringify([caller, handle]));
}
