import { Fields } from "../../protocol/json/fields.ts";
import { failed, type Notification, type Reply } from "../../protocol/message.ts";
import { ACKNOWLEDGED, type ChangingList, filterOf, LISTEN } from "../../protocol/subscriptions.ts";
import { legacyNotification } from "../../protocol/translate/to-legacy.ts";
import { Scope } from "../../runtime/scope.ts";
import type { Requester } from "./requester.ts";

export interface ListenEvents {
  notified(listen: Listen, notification: Notification): void;
  /** An acknowledged listen has ended, and not because it was closed. */
  dropped(listen: Listen): void;
}

/** One `subscriptions/listen`. */
export class Listen {
  readonly openedAt = Date.now();
  readonly #scope: Scope;
  #state: { kind: "opening"; settle: (reply: Reply) => void } | { kind: "open" | "idle" } = { kind: "idle" };

  constructor(
    readonly lists: readonly ChangingList[],
    readonly uris: readonly string[],
    session: Scope,
  ) {
    this.#scope = new Scope(session);
  }

  get live(): boolean {
    return this.#state.kind === "open" && !this.#scope.aborted;
  }

  /** The result is the filter that the server agreed to. */
  open(requester: Requester, events: ListenEvents): Promise<Reply> {
    const scope = this.#scope;
    const { startMs } = requester.options.timeouts;
    const notifications = filterOf(this.lists, this.uris);
    const acknowledged = new Promise<Reply>((settle) => {
      this.#state = { kind: "opening", settle };
    });
    scope.after(startMs, () => {
      const error = requester.fault("timeout", `did not acknowledge a subscription within ${startMs} ms`);
      this.#settle(failed(error), "idle");
      scope.abort(error);
    });
    void requester
      .send(LISTEN, Fields.of({ notifications }), scope, (sent) => this.#receive(sent, events))
      .then((reply) => this.#end(reply, requester, events));
    return acknowledged;
  }

  close(): void {
    this.#scope.abort();
  }

  #receive(sent: Notification, events: ListenEvents): void {
    if (sent.method === ACKNOWLEDGED) {
      this.#scope.clearTimer();
      this.#settle({ result: sent.params.object("notifications") ?? Fields.EMPTY }, "open");
    } else if (this.live) {
      events.notified(this, legacyNotification(sent));
    }
  }

  #settle(reply: Reply, kind: "open" | "idle"): void {
    if (this.#state.kind !== "opening") return;
    this.#state.settle(reply);
    this.#state = { kind };
  }

  #end(reply: Reply, requester: Requester, events: ListenEvents): void {
    const wasLive = this.live;
    this.#scope.release();
    if (this.#state.kind === "opening") {
      const unheard = requester.fault("upstream_closed", "ended a subscription before acknowledging it");
      this.#settle(reply.error ? reply : failed(unheard), "idle");
    }
    this.#state = { kind: "idle" };
    if (wasLive) events.dropped(this);
  }
}
