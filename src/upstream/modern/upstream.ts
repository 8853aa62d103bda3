import { variesByCaller } from "../../config/server.ts";
import type { Call, Handler } from "../../protocol/call.ts";
import type { Reply } from "../../protocol/message.ts";
import type { Access } from "../link.ts";
import { Bindings } from "./bindings.ts";
import { Session } from "./session.ts";

/** A modern server. */
export class ModernUpstream implements Handler {
  /** Whether each caller has a connection of its own. */
  readonly perCaller: boolean;
  readonly #access: Access;
  readonly #sessions = new Map<string | undefined, Session>();
  readonly #bindings: Bindings | undefined;

  constructor(access: Access) {
    const { context } = access;
    const { target, sessions } = context.settings;
    const overHttp = target.kind === "url" && /^http/i.test(target.url);
    this.perCaller = variesByCaller(target) || (!overHttp && sessions === "per-caller");
    this.#access = access;
    this.#bindings = context.authenticated ? new Bindings(context) : undefined;
  }

  has(caller: string | undefined): boolean {
    return this.#sessions.has(caller);
  }

  handle(call: Call): Promise<Reply> {
    return this.#bindings ? this.#bindings.guard(call, (own) => this.#send(own)) : this.#send(call);
  }

  close(): void {
    this.#bindings?.close();
  }

  #send(call: Call): Promise<Reply> {
    const caller = this.perCaller ? call.caller : undefined;
    let session = this.#sessions.get(caller);
    if (!session) {
      session = new Session(this.#access, caller, this.#sessions.delete.bind(this.#sessions, caller));
      this.#sessions.set(caller, session);
    }
    return session.handle(call);
  }
}
