import type { Limits } from "../../config/settings.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { failed, type Reply } from "../../protocol/message.ts";
import { Quota } from "../../protocol/quota.ts";
import type { ReverseOptions } from "./link.ts";

interface Quotas {
  readonly tasks: Quota;
  readonly heldBytes: Quota;
}

/** Limits hold across all the sessions of a server. */
const servers = new WeakMap<Limits, Map<string, Quotas>>();

/** One legacy task's share of the limits: its place, and the bytes of its request and then its reply. */
export class TaskRoom {
  readonly #quotas: Quotas;
  readonly #caller: string;
  #bytes: number;

  constructor(options: ReverseOptions, caller: string, bytes: number) {
    this.#quotas = quotasOf(options);
    this.#caller = caller;
    this.#bytes = bytes;
    this.#quotas.tasks.check(caller);
    this.#quotas.heldBytes.take(caller, bytes);
    this.#quotas.tasks.take(caller);
  }

  /** The reply to hold for the client: this one if it fits, or else an error that says so. */
  keep(reply: Reply): Reply {
    const bytes = (reply.result ?? reply.error).json.length;
    try {
      this.#quotas.heldBytes.take(this.#caller, bytes - this.#bytes);
      this.#bytes = bytes;
      return reply;
    } catch (error) {
      // Unlike a request that is turned away, this one has run.
      const { reason, message } = BridgeError.from(error);
      return failed(new BridgeError(reason, `The task's result was dropped. ${message}`));
    }
  }

  free(): void {
    this.#quotas.tasks.give(this.#caller);
    this.#quotas.heldBytes.give(this.#caller, this.#bytes);
  }
}

function quotasOf({ name, limits }: ReverseOptions): Quotas {
  const byName = servers.get(limits) ?? new Map<string, Quotas>();
  const quotas = byName.get(name) ?? {
    tasks: new Quota("tasks", limits.tasks, limits.tasksPerCaller),
    heldBytes: new Quota("heldBytes", limits.heldBytes, limits.heldBytesPerCaller),
  };
  servers.set(limits, byName.set(name, quotas));
  return quotas;
}
