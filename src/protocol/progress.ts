import { type Notification, PROGRESS } from "./message.ts";

/** Progress must rise throughout a client's request, and a server that runs again for it may start over. */
export class RisingProgress {
  #reached = Number.NEGATIVE_INFINITY;
  #before = Number.NEGATIVE_INFINITY;

  /** The server runs again. */
  rerun(): void {
    this.#before = this.#reached;
  }

  admits({ method, params }: Notification): boolean {
    if (method !== PROGRESS) return true;
    const progress = params.number("progress") ?? 0;
    if (progress <= this.#before) return false;
    this.#reached = progress;
    return true;
  }
}
