import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { CANCELLED_REPLY, COMPLETE_REPLY, failed, notification, type Reply } from "../../protocol/message.ts";
import type { Context } from "../../upstream/context.ts";
import { callerBinding, HandleRecords, newHandle, unknownHandle } from "../../upstream/handles.ts";
import type { OpenCall } from "./open-call.ts";
import { Task } from "./task.ts";

interface Held {
  readonly task: Task;
  readonly expiry: NodeJS.Timeout;
  /** What it counts for under `heldBytes`. */
  bytes: number;
  listeners?: Set<Call["notify"]>;
}

/** The tasks that the bridge has made of calls to one legacy server. */
export class Tasks {
  readonly #context: Context;
  readonly #held = new Map<string, Held>();
  readonly #awaited = new Set<Held>();
  /** By caller, oldest first. */
  readonly #collected = new Map<string, Set<Held>>();
  readonly #records: HandleRecords;

  constructor(context: Context) {
    this.#context = context;
    this.#records = new HandleRecords(context, "taskId");
  }

  /** How many tasks' clients have yet to learn how they ended. */
  get awaited(): number {
    return this.#awaited.size;
  }

  holds(id: string): boolean {
    return this.#held.has(id);
  }

  /** Makes a task of a call, and resolves once any replica can find it. */
  adopt(open: OpenCall): Promise<Reply> {
    const { heldBytes, timeouts } = this.#context;
    this.#context.tasks.take(open.caller);
    const ttlMs = Math.ceil(Math.min(open.task?.status.number("ttl") || timeouts.taskMs, timeouts.taskMs));
    const task = new Task(open, newHandle(), ttlMs);
    const held: Held = { task, expiry: setTimeout(() => this.#expire(held), ttlMs), bytes: open.bytes };
    heldBytes.add(open.caller, held.bytes);
    this.#held.set(task.id, held);
    this.#awaited.add(held);
    open.watch(() => this.#changed(held));
    return this.#records.keep(task.id, callerBinding(open.caller), false, ttlMs).then(() => task.creation);
  }

  /** Serves `tasks/get`, `tasks/update` and `tasks/cancel`. */
  handle({ method, params, caller: { name: caller } }: Call): Reply {
    const held = this.#find(params.string("taskId") ?? "", caller);
    if (!held) return failed(unknownHandle("taskId"));
    const { task } = held;
    if (method === "tasks/cancel" || (method === "tasks/get" && task.open.state === "done"))
      this.#collect(held);
    if (method === "tasks/get") {
      task.open.task?.refresh();
      this.#makeRoom(caller);
      return task.reply;
    }
    if (method === "tasks/cancel") task.open.abandon(CANCELLED_REPLY);
    else if (params.object("inputResponses")) task.open.answer(task.shown, params.object("inputResponses"));
    else throw new BridgeError("invalid_params", '"inputResponses" must be an object');
    this.#changed(held);
    return COMPLETE_REPLY;
  }

  /** Sends a listen the changes of those tasks that are the caller's, until `stop`. */
  listen(ids: readonly string[], caller: string, notify: Call["notify"]): { ids: string[]; stop(): void } {
    const found = ids.flatMap((id) => this.#find(id, caller) ?? []);
    for (const held of found) {
      held.listeners = (held.listeners ?? new Set()).add(notify);
      // It may have asked or ended before the listen came, and a client that only listens would wait for ever.
      if (held.task.open.state !== "working")
        notify(notification("notifications/tasks", held.task.description));
    }
    return {
      ids: found.map(({ task }) => task.id),
      stop: () => {
        for (const held of found) held.listeners?.delete(notify);
      },
    };
  }

  close(): void {
    for (const held of this.#held.values()) this.#expire(held);
  }

  #find(id: string, caller: string): Held | undefined {
    const held = this.#held.get(id);
    return held?.task.open.caller === caller ? held : undefined;
  }

  #changed(held: Held): void {
    const { task } = held;
    if (!task.open.watched || !task.update()) return;
    const { bytes, caller, state } = task.open;
    this.#context.heldBytes.add(caller, bytes - held.bytes);
    held.bytes = bytes;
    for (const notify of held.listeners ?? []) notify(notification("notifications/tasks", task.description));
    if (state !== "done") return;
    this.#makeRoom(caller);
    if (held.listeners?.size) this.#collect(held);
    task.open.watch(undefined);
    task.open.abandon(CANCELLED_REPLY);
  }

  #collect(held: Held): void {
    const { caller } = held.task.open;
    if (this.#awaited.delete(held))
      this.#collected.set(caller, (this.#collected.get(caller) ?? new Set()).add(held));
  }

  /** Results that their client already has must not crowd out new requests. */
  #makeRoom(caller: string): void {
    for (const held of this.#collected.get(caller) ?? []) {
      if (!this.#context.heldBytes.tight(caller)) return;
      this.#expire(held);
    }
  }

  #expire(held: Held): void {
    const { task, expiry, bytes } = held;
    clearTimeout(expiry);
    this.#held.delete(task.id);
    this.#awaited.delete(held);
    const collected = this.#collected.get(task.open.caller);
    if (collected?.delete(held) && collected.size === 0) this.#collected.delete(task.open.caller);
    task.open.watch(undefined);
    this.#records.delete(task.id);
    this.#context.tasks.give(task.open.caller);
    this.#context.heldBytes.give(task.open.caller, bytes);
    task.open.abandon(CANCELLED_REPLY);
  }
}
