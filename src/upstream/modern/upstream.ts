import { variesByCaller } from "../../config/server.ts";
import type { Call, Handler } from "../../protocol/call.ts";
import type { Reply } from "../../protocol/message.ts";
import { factsOf } from "../../protocol/methods.ts";
import { endsTask } from "../../protocol/task-status.ts";
import { isOverHttp, mixesCallers } from "../context.ts";
import { type ServerParts, Session } from "../sessions/session.ts";
import { ModernConnection } from "./connection.ts";
import { HandleOwnership } from "./handle-ownership.ts";
import { WebhookOwnership } from "./webhook-ownership.ts";

/** A modern server. */
export class ModernUpstream implements Handler {
  /** Whether each caller has a connection of its own. */
  readonly perCaller: boolean;
  readonly #parts: ServerParts;
  readonly #sessions = new Map<string | undefined, Session<ModernConnection>>();
  readonly #ownership: HandleOwnership | undefined;
  readonly #webhooks: WebhookOwnership | undefined;

  constructor(parts: ServerParts) {
    const { context } = parts;
    const { target } = context.settings;
    this.perCaller = variesByCaller(target) || (!isOverHttp(context) && context.mode.perCaller);
    this.#parts = parts;
    this.#ownership = context.authenticated ? new HandleOwnership(context) : undefined;
    this.#webhooks =
      context.authenticated && !variesByCaller(target) ? new WebhookOwnership(context) : undefined;
  }

  has(caller: string | undefined): boolean {
    return this.#sessions.has(caller);
  }

  handle(call: Call): Promise<Reply> {
    if (!this.#ownership) return this.#send(call);
    const send = (own: Call) => this.#send(own);
    return this.#ownership.guard(call, (own) => this.#webhooks?.guard(own, send) ?? send(own));
  }

  close(): void {
    this.#ownership?.close();
  }

  async #send(call: Call): Promise<Reply> {
    const caller = this.perCaller ? call.caller.name : undefined;
    const session = this.#sessions.get(caller) ?? this.#add(caller);
    // A process may hold what a `requestState` or a task refers to.
    const leavesState =
      call.method === "tools/call" && this.#parts.context.settings.target.kind === "command";
    const reply = await session.use((connection) => connection.handle(call), leavesState);
    if (leavesState && reply.result?.get("resultType") === '"task"')
      session.holdTask(reply.result.string("taskId") ?? "", reply.result.number("ttlMs"));
    else if (factsOf(call.method).aboutTask && endsTask(call.method, reply))
      session.releaseTask(call.params.string("taskId") ?? "");
    return reply;
  }

  #add(caller: string | undefined): Session<ModernConnection> {
    const parts = this.#parts;
    const logsSafe = caller !== undefined || !mixesCallers(parts.context);
    const session = new Session(parts, {
      caller,
      initializeParams: undefined,
      attach: ({ peer }) => new ModernConnection(parts, peer, logsSafe),
      ended: () => this.#sessions.delete(caller),
    });
    this.#sessions.set(caller, session);
    return session;
  }
}
