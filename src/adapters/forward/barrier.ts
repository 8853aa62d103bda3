import { Fields } from "../../protocol/json/fields.ts";
import type { Peer } from "../../transport/peer.ts";

const PONG_MS = 250;
const PAUSE_MS = 2;

/**
 * Waits until everything that the server has written so far has arrived: its reply to a ping comes
 * after that. A pause would be slower when all is well, and too short when the machine is busy.
 */
export class Barrier {
  readonly #peer: Peer;
  /** Pings past their time. A server that does not answer them gets a short pause instead. */
  #overdue = 0;

  constructor(peer: Peer) {
    this.#peer = peer;
  }

  after(task: () => void): void {
    if (this.#overdue > 0) {
      setTimeout(task, PAUSE_MS);
      return;
    }
    let late = false;
    const timer = setTimeout(() => {
      late = true;
      this.#overdue++;
      task();
    }, PONG_MS);
    this.#peer.send("ping", Fields.EMPTY, () => {
      clearTimeout(timer);
      if (late) this.#overdue--;
      else task();
    });
  }

  passed(): Promise<void> {
    return new Promise((resolve) => this.after(resolve));
  }
}
