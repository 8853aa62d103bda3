import type { Call, Handler } from "../../protocol/call.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { COMPLETE_REPLY, failed, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import { requireTasks } from "../../protocol/profile.ts";
import { LISTEN, ListenOpening } from "../../protocol/subscriptions.ts";
import { discovery } from "../../protocol/translate/to-modern.ts";
import { aborted } from "../../runtime/stop.ts";
import type { Context } from "../../upstream/context.ts";
import { checkTaskRequest } from "../../upstream/handles.ts";
import type { ServerParts } from "../../upstream/sessions/link.ts";
import type { OpenCall } from "./open-call.ts";
import { Parking } from "./parking.ts";
import { Pool } from "./pool.ts";
import type { Seat } from "./shared-group.ts";
import { Tasks } from "./tasks.ts";

/** A legacy server, as a modern one. */
export class Forward implements Handler {
  readonly pool: Pool;
  readonly parking: Parking;
  readonly tasks: Tasks;
  readonly #context: Context;

  constructor(parts: ServerParts) {
    this.#context = parts.context;
    this.pool = new Pool(parts);
    this.tasks = new Tasks(parts.context);
    this.parking = new Parking(parts.context, this.tasks, (open, call) => {
      // The call itself is not passed on: it would keep its HTTP request alive while this is parked.
      void execute(
        open,
        this.pool.seatToAsk(call, open),
        call.mirrored,
        call.params.meta.string(Meta.logLevel),
      );
    });
  }

  handle(call: Call): Promise<Reply> {
    const { method } = call;
    if (factsOf(method).mayAsk) return this.parking.handle(call);
    if (method === LISTEN) return this.#listen(call);
    return factsOf(method).aboutTask ? this.#aboutTask(call) : this.#forward(call);
  }

  close(): void {
    this.parking.close();
    this.tasks.close();
  }

  async #forward(call: Call): Promise<Reply> {
    const { session, leave } = this.pool.seat(call);
    try {
      if (call.method !== "server/discover")
        return await session.link.use((connection) => connection.forward(call));
      const { initializeResult } = await session.link.connect();
      return discovery(initializeResult, this.#context.settings.taskAfterMs !== undefined);
    } finally {
      leave();
    }
  }

  async #aboutTask(call: Call): Promise<Reply> {
    checkTaskRequest(call);
    return this.tasks.handle(call);
  }

  async #listen(call: Call): Promise<Reply> {
    const { params, caller, signal } = call;
    const filter = params.object("notifications") ?? Fields.EMPTY;
    const taskIds = filter.strings("taskIds");
    if (taskIds.length > 0) requireTasks(call.profile);

    const opening = new ListenOpening(call.notify);
    const { notify } = opening;
    const tasks = this.tasks.listen(taskIds, caller.name, notify);
    let unlisten: (() => void) | undefined;
    try {
      let agreed = Fields.EMPTY;
      if (filter.with({ taskIds: undefined }).size > 0) {
        const { session, leave } = this.pool.seat(call);
        const connected = Promise.resolve(session.link.connect());
        const listener = await connected
          .then((connection) => session.listen(connection, filter, notify))
          .finally(leave);
        unlisten = () => session.unlisten(listener);
        agreed = await listener.agreed;
      }
      opening.acknowledge(agreed, tasks.ids);
      await aborted(signal);
      return COMPLETE_REPLY;
    } finally {
      unlisten?.();
      tasks.stop();
    }
  }
}

async function execute(
  open: OpenCall,
  seated: Seat | Promise<Seat>,
  mirrored: Call["mirrored"],
  logLevel: string | undefined,
): Promise<void> {
  let seat: Seat | undefined;
  let outcome: Reply;
  try {
    seat = seated instanceof Promise ? await seated : seated;
    const { session } = seat;
    outcome = await session.link.use((connection) => {
      session.used ||= open.method === "tools/call";
      return connection.run(open, mirrored, logLevel);
    });
  } catch (error) {
    outcome = failed(error);
  }
  seat?.leave();
  open.finish(outcome);
}
