import { BridgeError } from "../../protocol/errors.ts";
import { bytesIn, failed, type Reply } from "../../protocol/message.ts";
import type { Quota } from "../../protocol/quota.ts";
import type { ReverseOptions } from "./options.ts";

/** One legacy task's share of the limits: its place, and the bytes of its request and then its reply. */
export class TaskRoom {
  readonly #tasks: Quota;
  readonly #heldBytes: Quota;
  readonly #caller: string;
  #bytes: number;

  constructor({ tasks, heldBytes }: ReverseOptions, caller: string, bytes: number) {
    this.#tasks = tasks;
    this.#heldBytes = heldBytes;
    this.#caller = caller;
    this.#bytes = bytes;
    this.#tasks.check(caller);
    this.#heldBytes.take(caller, bytes);
    this.#tasks.take(caller);
  }

  /** The reply to hold for the client: this one if it fits, or else an error that says so. */
  keep(reply: Reply): Reply {
    const bytes = bytesIn(reply);
    try {
      this.#heldBytes.take(this.#caller, bytes - this.#bytes);
      this.#bytes = bytes;
      return reply;
    } catch (error) {
      // Unlike a request that is turned away, this one has run.
      const { reason, message } = BridgeError.from(error).afterStart();
      return failed(new BridgeError(reason, `The task's result was dropped. ${message}`));
    }
  }

  free(): void {
    this.#tasks.give(this.#caller);
    this.#heldBytes.give(this.#caller, this.#bytes);
  }
}
