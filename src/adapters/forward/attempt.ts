import type { Fields } from "../../protocol/json/fields.ts";
import { CANCELLED_REPLY, type Id, type Notification, type Reply } from "../../protocol/message.ts";
import type { Features } from "../../protocol/revisions.ts";
import type { ChurnMap } from "../../runtime/collections.ts";
import type { Context } from "../../upstream/context.ts";
import type { Tool } from "./ask-history.ts";
import type { Barrier } from "./barrier.ts";
import type { Bystanders } from "./bystanders.ts";
import type { Contender, Floor, Ticket } from "./floor.ts";
import type { OpenCall, OpenQuestion, Sending } from "./open-call.ts";
import { stringArguments } from "./repeats.ts";
import { ServerTask, type TaskLine } from "./server-task.ts";

/** What the attempts on one connection share. */
export interface ConnectionParts extends TaskLine {
  readonly context: Context;
  /** Of the server's revision. */
  readonly features: Features;
  readonly floor: Floor<Attempt>;
  readonly barrier: Barrier;
  /** By the ids of their requests. */
  readonly attempts: ChurnMap<Id, Attempt>;
  /** By the server's task ids. */
  readonly tasks: Map<string, Attempt>;
  readonly bystanders: Bystanders;
  /** Takes a notification if it is for the whole session. */
  announces(message: Notification): boolean;
  /** A call starts, or goes on after a wait. */
  started(attempt: Attempt): void;
}

/**
 * One sending of a call to the server, up to its reply; for a task, up to the reply to `tasks/result`.
 * Its ticket on the floor is its state.
 */
export class Attempt implements Contender, Sending {
  readonly open: OpenCall;
  readonly tool: Tool;
  readonly caller: string;
  readonly askable: boolean;
  readonly #connection: ConnectionParts;
  readonly #settle: (reply: Reply) => void;
  readonly #ticket: Ticket<Attempt>;
  readonly #asTask: boolean;
  #id: Id | undefined;
  #task: ServerTask | undefined;
  #gathering = false;
  #strings: readonly string[] | undefined;

  /** If the server has made a `task` of the call already, that is followed and nothing is sent. */
  constructor(
    connection: ConnectionParts,
    open: OpenCall,
    params: Fields,
    settle: (reply: Reply) => void,
    task?: Fields,
  ) {
    const { context, floor } = connection;
    this.open = open;
    this.tool = open.tool;
    this.caller = context.mode.runsOnce ? "" : open.caller;
    this.askable = open.profile.askable;
    this.#connection = connection;
    this.#settle = settle;
    this.#asTask = params.has("task");
    this.#ticket = floor.enter(this, (waitedMs) => {
      if (waitedMs) context.metrics.floorWait(waitedMs);
      // The ticket is needed, and is not there until `enter` has returned.
      if (task) queueMicrotask(() => this.#follow(task));
      else this.#send(params);
    });
  }

  get strings(): readonly string[] {
    this.#strings ??= stringArguments(this.open.params);
    return this.#strings;
  }

  /** Gives the call a question. It parks once the questions that were sent with this one are in. */
  give(question: OpenQuestion): void {
    this.open.add(question);
    this.#gather();
  }

  withdraw(question: OpenQuestion): void {
    if (!this.#task) this.#connection.floor.wake(this.#ticket);
    this.open.withdraw(question);
  }

  resume(deliver: () => void): void {
    const send = () => {
      deliver();
      this.#connection.started(this);
      if (this.open.questions.length > 0) this.#gather();
    };
    if (this.#task) send();
    else this.#connection.floor.answer(this.#ticket, send);
  }

  cancel(): void {
    const { bystanders, floor, peer } = this.#connection;
    const [id, task] = [this.#id, this.#task];
    if (id !== undefined) bystanders.cancelled(this.caller);
    // The replies to its questions go out as their promises resolve, and must come first.
    queueMicrotask(() => {
      if (task) task.cancel();
      // A request that is about to become a task is cancelled as a task, in `#follow`.
      else if (id !== undefined && !this.#asTask) peer.cancel(id);
    });
    if (task) floor.finish(this.#ticket);
    else floor.cancel(this.#ticket);
    this.#settle(CANCELLED_REPLY);
  }

  dismissed(): void {
    const { peer, attempts, tasks } = this.#connection;
    this.open.attemptEnded(this);
    if (this.#task) tasks.delete(this.#task.id);
    if (this.#id === undefined) return;
    attempts.delete(this.#id);
    peer.forget(this.#id);
  }

  #send(params: Fields): void {
    const { peer, attempts } = this.#connection;
    const settle = (reply: Reply) => {
      const task = this.#asTask ? reply.result?.object("task") : undefined;
      if (task?.string("taskId") === undefined) this.#finish(reply);
      else this.#follow(task);
    };
    const notify = (message: Notification) =>
      this.#connection.announces(message) || this.open.notify(message);
    this.#id = peer.send(this.open.method, params, settle, { notify });
    attempts.set(this.#id, this);
    this.#connection.started(this);
  }

  #finish(reply: Reply): void {
    this.#connection.floor.finish(this.#ticket);
    this.#settle(reply);
  }

  /** The server has made a task of the call. */
  #follow(status: Fields): void {
    const { floor, attempts, tasks } = this.#connection;
    const task = new ServerTask(this.#connection, status, {
      holding: (id, held) => (held ? attempts.set(id, this) : attempts.delete(id)),
      changed: () => this.open.changed(),
      finished: (reply) => this.#finish(reply),
    });
    if (this.#ticket.state === "cancelled") {
      task.cancel();
      floor.finish(this.#ticket);
      return;
    }
    this.#task = task;
    task.follow();
    tasks.set(task.id, this);
    // A task's questions name it, so it must not compete for those that name nobody.
    floor.park(this.#ticket);
    this.open.serverTask = task;
    this.open.changed();
  }

  #gather(): void {
    if (this.#gathering) return;
    this.#gathering = true;
    this.#connection.barrier.after(() => {
      this.#gathering = false;
      const { questions } = this.open;
      const onGuess = questions.some((question) => question.outlivesCall);
      if (questions.length > 0) this.#connection.floor.park(this.#ticket, onGuess);
      this.open.gathered();
    });
  }
}
