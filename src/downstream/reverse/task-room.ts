import type { Limits } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { failed, type Reply } from "../../protocol/message.ts";
import type { ReverseOptions } from "./link.ts";

interface Use {
  tasks: number;
  bytes: number;
}

/** Limits hold across sessions. For each set of them: what each server, and each caller of it, uses. */
const ledgers = new WeakMap<Limits, Map<string, Use>>();

/** One legacy task's share of the limits: its place, and the bytes of its request and then its reply. */
export class TaskRoom {
  readonly #limits: Limits;
  readonly #ledger: Map<string, Use>;
  readonly #server: string;
  readonly #caller: string;
  #bytes = 0;

  constructor({ name, limits }: ReverseOptions, caller: string, bytes: number) {
    this.#limits = limits;
    this.#ledger = ledgers.get(limits) ?? new Map();
    ledgers.set(limits, this.#ledger);
    this.#server = JSON.stringify([name]);
    this.#caller = JSON.stringify([name, caller]);
    const exceeded = this.#exceeded(1, bytes);
    if (exceeded) {
      throw new BridgeError("overloaded", `There is no room for a task (limits.${exceeded})`, {
        retryable: true,
      });
    }
    this.#add(1, bytes);
  }

  /** The reply to hold for the client: this one if it fits, or else an error that says so. */
  keep(reply: Reply): Reply {
    const growth = (reply.result ?? reply.error).json.length - this.#bytes;
    const exceeded = this.#exceeded(0, growth);
    if (exceeded) {
      return failed(
        new BridgeError("overloaded", `There is no room for the task's result (limits.${exceeded})`),
      );
    }
    this.#add(0, growth);
    return reply;
  }

  free(): void {
    this.#add(-1, -this.#bytes);
  }

  #exceeded(tasks: number, bytes: number): keyof Limits | undefined {
    const server = this.#use(this.#server);
    const caller = this.#use(this.#caller);
    const wanted = [
      ["tasksPerCaller", caller.tasks + tasks],
      ["tasks", server.tasks + tasks],
      ["heldBytesPerCaller", caller.bytes + bytes],
      ["heldBytes", server.bytes + bytes],
    ] as const;
    return wanted.find(([limit, amount]) => amount > this.#limits[limit])?.[0];
  }

  #add(tasks: number, bytes: number): void {
    this.#bytes += bytes;
    for (const key of [this.#server, this.#caller]) {
      const use = this.#use(key);
      if (use.tasks + tasks === 0) this.#ledger.delete(key);
      else this.#ledger.set(key, { tasks: use.tasks + tasks, bytes: use.bytes + bytes });
    }
  }

  #use(key: string): Use {
    return this.#ledger.get(key) ?? { tasks: 0, bytes: 0 };
  }
}
