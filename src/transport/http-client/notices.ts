import PQueue from "p-queue";
import type { Notification, Response } from "../../protocol/message.ts";
import { logQuota } from "../../telemetry/log-quota.ts";
import type { HttpOutcome } from "./body.ts";
import { type HttpRequests, outcomeListener } from "./requests.ts";
import { isSuccess } from "./status.ts";

const CONCURRENCY = 64;
const MAX_WAITING = 100_000;
/** A server accepts these at once. One that does not must not keep the connection for ever. */
const ACCEPT_MS = 30_000;

/** POSTs the messages that get no response: notifications, and our own responses. */
export class Notices {
  readonly #queue = new PQueue({ concurrency: CONCURRENCY });
  readonly #mayLog: () => boolean;

  constructor(private readonly requests: HttpRequests) {
    this.#mayLog = logQuota(requests.remote.inbox.options.log, "undelivered messages", 5);
  }

  /** Resolves when the server has accepted the message, or will not. */
  async send(message: Notification | Response): Promise<void> {
    if (this.#queue.size >= MAX_WAITING) this.requests.remote.inbox.overflow();
    else this.#report(await this.#queue.add(() => this.#post(message)));
  }

  idle(): Promise<void> {
    return this.#queue.onIdle();
  }

  discard(): void {
    this.#queue.clear();
  }

  #post(message: Notification | Response): Promise<HttpOutcome> {
    return new Promise((resolve) => {
      const done = (outcome: HttpOutcome) => {
        clearTimeout(timer);
        exchange.abort();
        resolve(outcome);
      };
      const timer = setTimeout(() => done(this.requests.timedOut()), ACCEPT_MS).unref();
      const head = (_headers: unknown, streaming: boolean) => streaming && done({ kind: "stream" });
      const exchange = this.requests.post(message, { ...outcomeListener(done), head });
    });
  }

  #report(outcome: HttpOutcome): void {
    if (outcome.kind === "stream") return;
    if (outcome.kind === "page" && (isSuccess(outcome.status) || this.requests.noticeExpiry(outcome))) return;
    const { remote } = this.requests;
    const error = outcome.kind === "fault" ? outcome.error : remote.statusError(outcome.status);
    if (!remote.inbox.open || !this.#mayLog()) return;
    remote.inbox.options.log.warn("A notification or an answer was not delivered. %s", error.message);
  }
}
