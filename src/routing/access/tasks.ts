/**
 * A task runs on with no further request for the rules to decide. So each replica notes the tasks that began through
 * it, and cancels those whose tool a reload takes from their caller.
 */

import { bytesOf, type Call, type Handler } from "../../protocol/call.ts";
import { detached } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { NULL_ID, type Reply } from "../../protocol/message.ts";
import { modernMeta, TASKS_EXTENSION } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import { normalise } from "../../protocol/profile.ts";
import { endsTask } from "../../protocol/task-status.ts";
import { sizedCache } from "../../runtime/sized-cache.ts";
import { Stop } from "../../runtime/stop.ts";
import type { Logger } from "../../telemetry/log.ts";
import { type Next, replyOf, type Stage } from "../stage.ts";

/** Clients need not fetch a task's outcome, so not every entry is removed. */
const KEPT_BYTES = 128 * 1024 * 1024;
/** No tool has a longer name, but a call may, and a few of those would push out everybody's entries. */
const MAX_NAME_LENGTH = 1024;
/** A client's own capabilities may be large, and a cancellation needs only this one. */
const PROFILE = normalise({ extensions: { [TASKS_EXTENSION]: {} } });

interface BegunTask extends Pick<Call, "caller" | "revision" | "era"> {
  readonly taskId: string;
  readonly tool: string;
  /** A legacy client's. Its tasks end with it, so the entry must not keep it in memory. */
  readonly session: WeakRef<Handler> | undefined;
}

export interface BegunTasksOptions {
  /** Whether a call would be refused if it came now. */
  readonly forbids: (call: Call) => Promise<boolean>;
  /** The way to the server, behind the stages that decide. */
  readonly send: Next;
  readonly log: Logger;
}

export class BegunTasks {
  readonly #options: BegunTasksOptions;
  readonly #tasks = sizedCache(KEPT_BYTES, sizeOf);
  #reviews = 0;

  constructor(options: BegunTasksOptions) {
    this.#options = options;
  }

  /** The stage. */
  readonly note: Stage = (call, next) => {
    const { method, params, session, profile } = call;
    if (method === "tools/call" && (session ? params.has("task") : profile.tasks)) {
      const reviews = this.#reviews;
      return next(call).then((reply) => {
        const task = begunBy(call, reply);
        if (task) this.#tasks.set(keyOf(task, task.taskId), task);
        // A reload has come while the call was becoming a task.
        if (task && reviews !== this.#reviews) void this.#cancelIfForbidden(task);
        return reply;
      });
    }
    if (this.#tasks.size === 0 || !factsOf(method).aboutTask) return next(call);
    return next(call).then((reply) => {
      if (endsTask(method, reply)) this.#tasks.delete(keyOf(call, params.string("taskId")));
      return reply;
    });
  };

  /** Call it when the rules or the server's tool policy have changed. */
  async review(): Promise<void> {
    this.#reviews++;
    // One at a time, since a rule with `readOnly` costs a request to the server.
    for (const task of [...this.#tasks.values()].reverse()) await this.#cancelIfForbidden(task);
  }

  async #cancelIfForbidden(task: BegunTask): Promise<void> {
    const { forbids, send, log } = this.#options;
    const { caller, tool, taskId } = task;
    const call = requestFor(task, "tools/call", { name: tool });
    if (task.session && !call.session) return;
    if (!(await forbids(call)) || !this.#tasks.delete(keyOf(task, taskId))) return;
    void replyOf(send, requestFor(task, "tasks/cancel", { taskId }));
    log.info({ caller: caller.name, tool }, "cancelled a task whose tool its caller may no longer use");
  }
}

function begunBy({ caller, revision, era, session, params }: Call, { result }: Reply): BegunTask | undefined {
  const created = result?.get("resultType") === '"task"' ? result : session && result?.object("task");
  const taskId = detached(created?.string("taskId"));
  if (taskId === undefined) return undefined;
  const tool = detached(params.string("name")?.slice(0, MAX_NAME_LENGTH) ?? "");
  return { caller, revision, era, taskId, tool, session: session && new WeakRef(session) };
}

function sizeOf({ caller: { token = "", credential }, taskId, tool }: BegunTask): number {
  return taskId.length + tool.length + token.length + (credential ? bytesOf(credential) : 0);
}

function keyOf({ caller }: Pick<Call, "caller">, taskId: string | undefined): string {
  return JSON.stringify([caller.name, taskId]);
}

/** A request of the bridge's own, in the name of the task's client. */
function requestFor(
  { caller, revision, era, session }: BegunTask,
  method: string,
  members: Record<string, string>,
): Call {
  const params = session
    ? Fields.of(members)
    : Fields.of(members).withMeta(modernMeta(PROFILE.json, undefined));
  const client = { caller, revision, era, profile: PROFILE, session: session?.deref() };
  return { ...client, id: NULL_ID, method, params, signal: new Stop(), notify() {} };
}
