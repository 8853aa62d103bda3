import type { Call } from "../../protocol/call.ts";
import type { Reply } from "../../protocol/message.ts";
import type { Handshaken } from "../connect/connector.ts";
import { mixesCallers } from "../context.ts";
import { Link, type LinkOwner, type ServerParts } from "../sessions/link.ts";
import { TaskHold } from "../sessions/task-hold.ts";
import { ModernConnection } from "./connection.ts";

/** A place in the room for a connection to a modern server: one caller's, or everybody's. */
export class Session implements LinkOwner<ModernConnection> {
  readonly caller: string | undefined;
  readonly initializeParams = undefined;
  /** A modern client opens its listen again itself. */
  readonly wanted = false;
  readonly #parts: ServerParts;
  readonly #link: Link<ModernConnection>;
  readonly #remove: () => void;
  readonly #tasks = new TaskHold();
  #calls = 0;
  #lastUse = performance.now();
  /** A tool has run in its process, which may hold what a `requestState` refers to. */
  #used = false;

  constructor(parts: ServerParts, caller: string | undefined, remove: () => void) {
    this.caller = caller;
    this.#parts = parts;
    this.#link = new Link(parts, this);
    this.#remove = remove;
  }

  get idleSince(): number | undefined {
    return this.#calls === 0 && !this.#tasks.active ? this.#lastUse : undefined;
  }

  get holdsNothing(): boolean {
    return !this.#used;
  }

  async handle(call: Call): Promise<Reply> {
    const { context } = this.#parts;
    this.#calls++;
    this.#used ||= context.settings.target.kind === "command" && call.method === "tools/call";
    try {
      const reply = await this.#link.use((connection) => connection.handle(call));
      if (this.#used && reply.result?.get("resultType") === '"task"')
        this.#tasks.extend(context, reply.result.number("ttlMs"));
      return reply;
    } finally {
      if (--this.#calls === 0) this.#lastUse = performance.now();
      this.detached();
    }
  }

  attach({ peer }: Handshaken): ModernConnection {
    return new ModernConnection(
      this.#parts,
      peer,
      this.caller !== undefined || !mixesCallers(this.#parts.context),
    );
  }

  detached(): void {
    if (this.#calls === 0 && !this.#link.current) this.evict();
  }

  evict(): void {
    if (!this.#link.closed) this.#remove();
    this.#link.close();
  }
}
