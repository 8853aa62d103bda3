import type { Notification } from "../../protocol/message.ts";
import type { Scope } from "../../runtime/scope.ts";
import type { Listen } from "./listen.ts";

const QUIET_MS = 50;
const MAX_WAITS = 20;
const MAX_BYTES = 1 << 20;

/**
 * The time in which an old listen and its successor are both open. They may be two connections with no
 * order between them, so the old one can still deliver after the new one's acknowledgement, and an event
 * that both carry can come from either first. Whichever copy comes second is dropped.
 */
export class Overlap {
  /** For each notification, how many more copies the old listen has carried than the new one. */
  readonly #lead = new Map<string, number>();
  #bytes = 0;
  #heard = false;

  constructor(readonly old: Listen) {}

  isCopy(listen: Listen, { method, params }: Notification): boolean {
    this.#heard = true;
    const key = method + params.json;
    const step = listen === this.old ? 1 : -1;
    const lead = this.#lead.get(key);
    if (lead === undefined) this.#bytes += key.length;
    if (lead !== undefined || this.#bytes <= MAX_BYTES) this.#lead.set(key, (lead ?? 0) + step);
    return (lead ?? 0) * step < 0;
  }

  /** Waits for a lull, in which no copy is under way. */
  async drained(session: Scope): Promise<void> {
    let waits = 0;
    do {
      this.#heard = false;
      await session.sleep(QUIET_MS);
    } while (this.#heard && ++waits < MAX_WAITS);
  }
}
