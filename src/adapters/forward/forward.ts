import type { Call, Handler } from "../../protocol/call.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { COMPLETE_REPLY, failed, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import { requireTasks } from "../../protocol/profile.ts";
import { LISTEN, ListenOpening } from "../../protocol/subscriptions.ts";
import { discovery } from "../../protocol/translate/to-modern.ts";
import { REAL_CLOCK } from "../../runtime/clock.ts";
import { aborted } from "../../runtime/stop.ts";
import type { Context } from "../../upstream/context.ts";
import { checkTaskRequest } from "../../upstream/handles.ts";
import type { RunningTask } from "../../upstream/outcomes.ts";
import { type Keeper, OpenCall } from "./open-call.ts";
import { Parking, type Started } from "./parking.ts";
import type { Pool } from "./pool.ts";
import type { Send } from "./shared-group.ts";
import { Tasks } from "./tasks.ts";

/** A legacy server, as a modern one. */
export class Forward implements Handler {
  readonly #pool: Pool;
  readonly #parking: Parking;
  readonly #tasks: Tasks;
  readonly #keeper: Keeper;
  readonly #context: Context;

  constructor(context: Context, pool: Pool) {
    this.#context = context;
    this.#pool = pool;
    this.#tasks = new Tasks(context);
    this.#parking = new Parking(context, (call) => this.#start(call));
    this.#keeper = {
      context,
      clock: REAL_CLOCK,
      park: (open, call) => this.#parking.park(open, call),
      adopt: (open) => this.#tasks.adopt(open),
    };
  }

  get parked(): number {
    return this.#parking.size;
  }

  /** How many calls are between two requests: parked ones, and tasks not yet collected. */
  get waiting(): number {
    return this.#parking.size + this.#tasks.awaited;
  }

  holdsParked(caller: string, handle: string): boolean {
    return this.#parking.holds(caller, handle);
  }

  holdsTask(id: string): boolean {
    return this.#tasks.holds(id);
  }

  handle(call: Call): Promise<Reply> {
    const { method } = call;
    if (factsOf(method).mayAsk) {
      const handle = call.params.string("requestState");
      return handle === undefined ? this.#start(call).reply : this.#parking.retry(call, handle);
    }
    if (method === LISTEN) return this.#listen(call);
    return factsOf(method).aboutTask ? this.#aboutTask(call) : this.#forward(call);
  }

  /** Goes on with a task that another replica began. `call` is a request about it, by its caller. */
  async takeUpTask(call: Call, id: string, running: RunningTask): Promise<void> {
    if (this.#tasks.holds(id)) return;
    const open = new OpenCall({ ...call, method: "tools/call", params: Fields.EMPTY }, this.#keeper);
    const findable = this.#tasks.takeUp(open, id, running);
    this.#run(call, open, (connection) => connection.follow(open, running));
    await findable;
  }

  close(): void {
    this.#parking.close();
    this.#tasks.close();
  }

  #start(call: Call): Started {
    const open = new OpenCall(call, this.#keeper);
    const reply = open.wait(call);
    // No function here may refer to `call`: it would keep the HTTP request alive while this is parked.
    const { mirrored } = call;
    const logLevel = call.params.meta.string(Meta.logLevel);
    this.#run(call, open, (connection) => connection.run(open, mirrored, logLevel));
    return { open, reply };
  }

  #run(call: Call, open: OpenCall, send: Send): void {
    this.#pool.run(call, open, send).then(
      (outcome) => open.finish(outcome),
      (error) => open.finish(failed(error)),
    );
  }

  #forward(call: Call): Promise<Reply> {
    return this.#pool.send(call, (connection) =>
      call.method === "server/discover"
        ? discovery(connection.initializeResult, this.#context.settings.taskAfterMs !== undefined)
        : connection.forward(call),
    );
  }

  async #aboutTask(call: Call): Promise<Reply> {
    checkTaskRequest(call);
    return this.#tasks.handle(call);
  }

  async #listen(call: Call): Promise<Reply> {
    const { params, caller, signal } = call;
    const filter = params.object("notifications") ?? Fields.EMPTY;
    const taskIds = filter.strings("taskIds");
    if (taskIds.length > 0) requireTasks(call.profile);

    const opening = new ListenOpening(call.notify);
    const { notify } = opening;
    const tasks = this.#tasks.listen(taskIds, caller.name, notify);
    let unlisten: (() => void) | undefined;
    try {
      let agreed = Fields.EMPTY;
      if (filter.with({ taskIds: undefined }).size > 0)
        [agreed, unlisten] = await this.#pool.listen(call, filter, notify);
      opening.acknowledge(agreed, tasks.ids);
      await aborted(signal);
      return COMPLETE_REPLY;
    } finally {
      unlisten?.();
      tasks.stop();
    }
  }
}
