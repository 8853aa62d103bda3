import { variesByCaller } from "../../config/server.ts";
import type { Call, Handler } from "../../protocol/call.ts";
import type { Reply } from "../../protocol/message.ts";
import type { ServerParts } from "../sessions/link.ts";
import { HandleOwnership } from "./handle-ownership.ts";
import { Session } from "./session.ts";

/** A modern server. */
export class ModernUpstream implements Handler {
  /** Whether each caller has a connection of its own. */
  readonly perCaller: boolean;
  readonly #parts: ServerParts;
  readonly #sessions = new Map<string | undefined, Session>();
  readonly #ownership: HandleOwnership | undefined;

  constructor(parts: ServerParts) {
    const { context } = parts;
    const { target, sessions } = context.settings;
    const overHttp = target.kind === "url" && /^http/i.test(target.url);
    this.perCaller = variesByCaller(target) || (!overHttp && sessions === "per-caller");
    this.#parts = parts;
    this.#ownership = context.authenticated ? new HandleOwnership(context) : undefined;
  }

  has(caller: string | undefined): boolean {
    return this.#sessions.has(caller);
  }

  handle(call: Call): Promise<Reply> {
    return this.#ownership ? this.#ownership.guard(call, (own) => this.#send(own)) : this.#send(call);
  }

  close(): void {
    this.#ownership?.close();
  }

  #send(call: Call): Promise<Reply> {
    const caller = this.perCaller ? call.caller.name : undefined;
    let session = this.#sessions.get(caller);
    if (!session) {
      session = new Session(this.#parts, caller, this.#sessions.delete.bind(this.#sessions, caller));
      this.#sessions.set(caller, session);
    }
    return session.handle(call);
  }
}
