import type { Call } from "../../protocol/call.ts";
import type { Reply } from "../../protocol/message.ts";
import type { Greeted } from "../connector.ts";
import { type Access, Link, type LinkOwner } from "../link.ts";
import { Connection } from "./connection.ts";

/** A place in the room for a connection to a modern server: one caller's, or everybody's. */
export class Session implements LinkOwner<Connection> {
  readonly caller: string | undefined;
  readonly greeting = undefined;
  readonly #access: Access;
  readonly #link: Link<Connection>;
  readonly #remove: () => void;
  #calls = 0;
  /** When the last of the tasks that its process holds expires. */
  #tasksUntil = 0;
  #lastUse = performance.now();

  constructor(access: Access, caller: string | undefined, remove: () => void) {
    this.caller = caller;
    this.#access = access;
    this.#link = new Link(access, this);
    this.#remove = remove;
  }

  get idleSince(): number | undefined {
    return this.#calls === 0 && performance.now() > this.#tasksUntil ? this.#lastUse : undefined;
  }

  /** A process may hold what its `requestState` and its tasks refer to. */
  get holdsNothing(): boolean {
    return this.#access.context.settings.target.kind === "url";
  }

  async handle(call: Call): Promise<Reply> {
    this.#calls++;
    try {
      const reply = await this.#link.use((connection) => connection.handle(call));
      if (!this.holdsNothing && reply.result?.get("resultType") === '"task"') {
        const ttlMs = reply.result.number("ttlMs") ?? this.#access.context.timeouts.taskMs;
        this.#tasksUntil = Math.max(this.#tasksUntil, performance.now() + ttlMs);
      }
      return reply;
    } finally {
      if (--this.#calls === 0) this.#lastUse = performance.now();
    }
  }

  attach({ peer }: Greeted): Connection {
    const { authenticated, settings } = this.#access.context;
    return new Connection(
      this.#access,
      peer,
      this.caller !== undefined || !authenticated || settings.sessions === "single",
    );
  }

  evict(): void {
    this.#remove();
    this.#link.close();
  }
}
