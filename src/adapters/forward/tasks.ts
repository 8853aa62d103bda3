import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { CANCELLED_REPLY, COMPLETE_REPLY, failed, notification, type Reply } from "../../protocol/message.ts";
import { type RefusalLog, refusalLog } from "../../telemetry/log-quota.ts";
import type { Context } from "../../upstream/context.ts";
import { callerBinding, HandleRecords, newHandle, unknownHandle } from "../../upstream/handles.ts";
import { type Outcome, Outcomes, type RunningTask } from "../../upstream/outcomes.ts";
import { HANDED_OVER } from "../../upstream/sessions/handover.ts";
import { subjectOf } from "../../upstream/subject.ts";
import type { OpenCall } from "./open-call.ts";
import { Task } from "./task.ts";

/** The tasks that the bridge has made of calls to one legacy server. */
export class Tasks {
  readonly #context: Context;
  readonly #held = new Map<string, Task>();
  readonly #awaited = new Set<Task>();
  /** By caller, oldest first. */
  readonly #collected = new Map<string, Set<Task>>();
  readonly #records: HandleRecords;
  readonly #outcomes: Outcomes;
  readonly #logRefusal: RefusalLog;

  constructor(context: Context) {
    this.#context = context;
    this.#records = new HandleRecords(context, "taskId");
    this.#outcomes = new Outcomes(context, "taskId");
    this.#logRefusal = refusalLog(context.log);
  }

  /** How many tasks' clients have yet to learn how they ended, and can learn it only here. */
  get awaited(): number {
    return [...this.#awaited].filter(({ saved }) => !saved).length;
  }

  holds(id: string): boolean {
    return this.#held.has(id);
  }

  /** Makes a task of a call, and resolves once any replica can find it. */
  adopt(open: OpenCall): Promise<Reply> {
    const { taskMs } = this.#context.timeouts;
    const ttlMs = Math.ceil(Math.min(open.serverTask?.status.number("ttl") || taskMs, taskMs));
    const task = new Task(open, newHandle(), ttlMs);
    const { portableId: session, id: taskId = "" } = open.serverTask ?? {};
    const kept = this.#hold(task);
    const subject = subjectOf(this.#context.seats?.credentialOn(open.caller));
    const saved =
      session &&
      this.#save(task, { kind: "running", session, taskId, createdAt: task.createdAt, ttlMs, subject });
    return Promise.all([kept, saved]).then(() => task.creation);
  }

  /** Goes on with a task of another replica's. Resolves once any replica can find it here. */
  takeUp(open: OpenCall, id: string, { ttlMs, createdAt }: RunningTask): Promise<void> {
    return this.#hold(new Task(open, id, ttlMs, createdAt));
  }

  /** Serves `tasks/get`, `tasks/update` and `tasks/cancel`. */
  handle({ method, params, caller: { name: caller } }: Call): Reply {
    const task = this.#find(params.string("taskId") ?? "", caller);
    if (!task) return failed(unknownHandle("taskId"));
    const { open } = task;
    if (method === "tasks/cancel" || (method === "tasks/get" && open.state === "done")) this.#collect(task);
    if (method === "tasks/get") {
      open.serverTask?.refresh();
      this.#makeRoom(caller);
      return task.reply;
    }
    if (method === "tasks/cancel") open.abandon(CANCELLED_REPLY);
    else if (params.object("inputResponses")) open.answer(task.shown, params.object("inputResponses"));
    else throw new BridgeError("invalid_params", '"inputResponses" must be an object');
    return COMPLETE_REPLY;
  }

  /** Sends a listen the changes of those tasks that are the caller's, until `stop`. */
  listen(ids: readonly string[], caller: string, notify: Call["notify"]): { ids: string[]; stop(): void } {
    const found = ids.flatMap((id) => this.#find(id, caller) ?? []);
    for (const task of found) {
      task.listeners = (task.listeners ?? new Set()).add(notify);
      // It may have asked or ended before the listen came, and a client that only listens would wait for ever.
      if (task.open.state !== "working") notify(notification("notifications/tasks", task.description));
    }
    return {
      ids: found.map(({ id }) => id),
      stop: () => {
        for (const task of found) task.listeners?.delete(notify);
      },
    };
  }

  close(): void {
    for (const task of this.#held.values()) this.#expire(task);
  }

  #find(id: string, caller: string): Task | undefined {
    const task = this.#held.get(id);
    return task?.open.caller === caller ? task : undefined;
  }

  #hold(task: Task): Promise<void> {
    const { id, open, remainingMs } = task;
    open.becomeTask(remainingMs, { expired: () => this.#expire(task), changed: () => this.#changed(task) });
    this.#held.set(id, task);
    this.#awaited.add(task);
    return this.#records.keep(id, callerBinding(open.caller), false, remainingMs);
  }

  #save({ id, open, remainingMs }: Task, outcome: Outcome): Promise<boolean> {
    return this.#outcomes.save(id, callerBinding(open.caller), outcome, remainingMs);
  }

  #changed(task: Task): void {
    if (task.open.serverTask && task.open.outcome?.failure === HANDED_OVER) {
      this.#records.disown(task.id);
      this.#drop(task);
      return;
    }
    if (!task.update()) return;
    for (const notify of task.listeners ?? []) notify(notification("notifications/tasks", task.description));
    if (task.open.state !== "done") return;
    const { outcome, caller } = task.open;
    if (outcome?.failure) this.#logRefusal(outcome.failure, caller);
    void this.#save(task, { kind: "finished", reply: task.reply }).then((saved) => {
      task.saved = saved;
    });
    this.#makeRoom(caller);
    if (task.listeners?.size) this.#collect(task);
    task.open.abandon(CANCELLED_REPLY);
  }

  /** Its client has learnt how it ended. */
  #collect(task: Task): void {
    const { caller } = task.open;
    if (this.#awaited.delete(task))
      this.#collected.set(caller, (this.#collected.get(caller) ?? new Set()).add(task));
  }

  /** Results that their client already has must not crowd out new requests. */
  #makeRoom(caller: string): void {
    for (const task of this.#collected.get(caller) ?? []) {
      if (!this.#context.heldBytes.tight(caller)) return;
      this.#expire(task);
    }
  }

  #expire(task: Task): void {
    this.#records.delete(task.id);
    this.#outcomes.delete(task.id);
    this.#drop(task);
  }

  #drop(task: Task): void {
    const { id, open } = task;
    this.#held.delete(id);
    this.#awaited.delete(task);
    const collected = this.#collected.get(open.caller);
    if (collected?.delete(task) && collected.size === 0) this.#collected.delete(open.caller);
    open.close();
  }
}
