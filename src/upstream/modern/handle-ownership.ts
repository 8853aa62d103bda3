import { type Call, holderOf } from "../../protocol/call.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import { factsOf } from "../../protocol/methods.ts";
import { PerCallerCache } from "../../runtime/per-caller-cache.ts";
import { limitOf } from "../../runtime/quota.ts";
import type { Context } from "../context.ts";
import {
  callerBinding,
  checkTaskRequest,
  type HandleKind,
  HandleRecords,
  unknownHandle,
} from "../handles.ts";

/** The server decides how long its own tasks last, within this. */
const LONGEST_TASK_MS = 7 * 24 * 3_600_000;

/**
 * A modern server's handles pass unchanged, and it sees all callers as one. So the bridge notes whose
 * each is.
 */
export class HandleOwnership {
  readonly #context: Context;
  readonly #books: Record<
    HandleKind,
    { readonly records: HandleRecords; readonly known: PerCallerCache<true> }
  >;

  constructor(context: Context) {
    const book = (kind: HandleKind, limit: "parked" | "tasks") => {
      const records = new HandleRecords(context, kind);
      return {
        records,
        known: new PerCallerCache<true>(limitOf(context.limits, limit), (key) => records.delete(key)),
      };
    };
    this.#context = context;
    this.#books = { requestState: book("requestState", "parked"), taskId: book("taskId", "tasks") };
  }

  close(): void {
    for (const { known } of Object.values(this.#books)) known.close();
  }

  /** Refuses a handle that the caller was not given, and notes those that it is given now. */
  async guard(call: Call, send: (call: Call) => Promise<Reply>): Promise<Reply> {
    const { method, params } = call;
    const caller = holderOf(call.caller);
    const kind = factsOf(method).aboutTask ? "taskId" : "requestState";
    params.refuseLookalikes(kind);
    params.refuseLookalikes("notifications");
    if (kind === "taskId") checkTaskRequest(call);
    if ((kind === "taskId" || params.has(kind)) && !(await this.#owns(caller, kind, params.string(kind)))) {
      throw unknownHandle(kind);
    }
    const filter = params.object("notifications");
    filter?.refuseLookalikes("taskIds");
    const reply = await send(filter?.has("taskIds") ? await this.#withOwnTasks(call, filter) : call);
    const resultType = reply.result?.string("resultType");
    if (reply.result && resultType !== "complete") await this.#note(caller, reply.result);
    return reply;
  }

  async #owns(caller: string, kind: HandleKind, handle: string | undefined): Promise<boolean> {
    if (handle === undefined) return false;
    return (await this.#books[kind].records.find(keyOf(caller, handle), callerBinding(caller))) !== undefined;
  }

  async #withOwnTasks(call: Call, filter: Fields): Promise<Call> {
    const ids = filter.strings("taskIds");
    const owned = await Promise.all(ids.map((id) => this.#owns(holderOf(call.caller), "taskId", id)));
    const notifications = filter.with({ taskIds: toJson(ids.filter((_id, at) => owned[at])) });
    return { ...call, params: call.params.with({ notifications }) };
  }

  async #note(caller: string, result: Fields): Promise<void> {
    const { timeouts } = this.#context;
    const kind = result.string("resultType") === "task" ? "taskId" : "requestState";
    const handle = result.string(kind);
    if (handle === undefined) return;
    const key = keyOf(caller, handle);
    const { records, known } = this.#books[kind];
    const ttlMs =
      kind === "taskId"
        ? Math.max(Math.min(result.number("ttlMs") ?? 0, LONGEST_TASK_MS), timeouts.taskMs)
        : timeouts.parkMs;
    known.add(caller, key, true, ttlMs);
    await records.keep(key, callerBinding(caller), false, Math.ceil(ttlMs));
  }
}

/** Two callers may be given the same handle, and a `requestState` may be long. */
function keyOf(caller: string, handle: string): string {
  return callerBinding(JSON.stringify([caller, handle]));
}
