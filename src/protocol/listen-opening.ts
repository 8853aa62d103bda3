import { Fields } from "./fields.ts";
import { toJson } from "./json.ts";
import { type Notification, notification } from "./message.ts";
import { ACKNOWLEDGED } from "./subscriptions.ts";

/** The start of a listen's stream. Nothing may precede the acknowledgement, and nothing be lost before it. */
export class ListenOpening {
  readonly #send: (message: Notification) => void;
  #early: Notification[] | undefined = [];

  constructor(send: (message: Notification) => void) {
    this.#send = send;
  }

  readonly notify = (message: Notification): void => {
    if (this.#early) this.#early.push(message);
    else this.#send(message);
  };

  acknowledge(agreed: Fields, taskIds: readonly string[]): void {
    const notifications = agreed.with({ taskIds: taskIds.length > 0 ? toJson(taskIds) : undefined });
    const early = this.#early ?? [];
    this.#early = undefined;
    this.#send(notification(ACKNOWLEDGED, Fields.of({ notifications })));
    for (const message of early) this.#send(message);
  }
}
