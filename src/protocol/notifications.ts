import type { Call } from "./call.ts";
import { LOG_MESSAGE, type Notification, notification, PROGRESS } from "./message.ts";
import { LOG_LEVELS, Meta } from "./meta.ts";

/**
 * Passes a server's notification to a request: progress under its own token, and a log message by its
 * level.
 */
export function tell({ params: { meta }, notify }: Call, message: Notification): void {
  const { method, params } = message;
  if (method === PROGRESS) {
    const progressToken = meta.get(Meta.progressToken);
    const progress = params.with({ progressToken }).withMeta({ [Meta.relatedTask]: undefined });
    if (progressToken) notify(notification(method, progress));
  } else if (method === LOG_MESSAGE) {
    const wanted = LOG_LEVELS.indexOf(meta.string(Meta.logLevel) ?? "");
    if (wanted >= 0 && LOG_LEVELS.indexOf(params.string("level") ?? "") >= wanted) notify(message);
  } else {
    notify(message);
  }
}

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
