import type { Call, Caller, Handler, LegacyClient, LegacyService } from "../protocol/call.ts";
import { Fields } from "../protocol/json/fields.ts";
import {
  failed,
  INITIALIZED,
  type Notification,
  NULL_ID,
  notification,
  type Reply,
} from "../protocol/message.ts";
import { profileOf } from "../protocol/profile.ts";
import { negotiate } from "../protocol/revisions.ts";
import type { SessionRecord } from "../protocol/session-record.ts";
import { offeredLists } from "../protocol/subscriptions.ts";
import { markLoss } from "../protocol/tool-state.ts";
import { type Signal, Stop } from "../runtime/stop.ts";

/** What a legacy client said in `initialize`, as each of its calls carries it. */
export type Declared = Pick<Call, "revision" | "profile">;

export function declaredIn(initialize: Fields): Declared {
  return {
    revision: negotiate(initialize.string("protocolVersion")),
    profile: profileOf(initialize.get("capabilities") ?? Fields.EMPTY.json),
  };
}

/** A client's `initialize`, as the bridge repeats it. Its other requests in that client's name start from this. */
export function initializeCall({ initialize }: SessionRecord, caller: Caller, signal: Signal): Call {
  const request = { id: NULL_ID, method: "initialize", params: initialize };
  return { ...declaredIn(initialize), ...request, caller, era: "legacy", signal, notify: () => {} };
}

/** Opens what serves the client now, from its `initialize` on. */
type OpenService = (record: SessionRecord) => Promise<LegacyService>;

type State =
  | { readonly kind: "down" }
  /** The promise resolves to the reply to `initialize`. */
  | { readonly kind: "opening"; readonly over: Promise<Reply> }
  /** After `letGo`, the session neither closes the service nor keeps it in memory. */
  | { readonly kind: "open"; readonly service: LegacyService; readonly handshake: Reply; letGo(): void };

/**
 * A legacy client's session with the bridge. It outlives the service behind it: whenever it has none, it
 * opens one from its record, on the client's present endpoint.
 */
export class LegacySession implements Handler {
  readonly record: SessionRecord;
  readonly #client: LegacyClient;
  readonly #openService: OpenService;
  readonly #closing = new Stop();
  #state: State = { kind: "down" };

  constructor(client: LegacyClient, record: SessionRecord, openService: OpenService) {
    this.#openService = openService;
    this.#client = client;
    this.record = record;
  }

  get busy(): boolean {
    return this.#state.kind === "open" && this.#state.service.busy;
  }

  get awaitedTasks(): number {
    return this.#state.kind === "open" ? this.#state.service.awaitedTasks : 0;
  }

  /** Set while a service is being opened. */
  get opening(): Promise<unknown> | undefined {
    return this.#state.kind === "opening" ? this.#state.over : undefined;
  }

  /** Serves the client's own `initialize`. */
  initialize(call: Call): Promise<Reply> {
    return this.#open(call, async () => {});
  }

  /** The reply to `initialize` of the present service, which is opened if there is none. */
  async handshake(): Promise<Reply> {
    if (this.#state.kind === "open") return this.#state.handshake;
    return this.#state.kind === "opening" ? this.#state.over : this.#reopen();
  }

  async handle(call: Call): Promise<Reply> {
    while (this.#state.kind !== "open") {
      const handshake = await this.handshake();
      if (!handshake.result) return handshake;
    }
    const { record } = this;
    const { toolState } = record;
    let saving: Promise<void> | undefined;
    try {
      const reply = await this.#state.service.handle(call);
      if (call.method === "tools/call") return toolState.loss ? markLoss(toolState, reply) : reply;
      if (reply.result) saving = record.note(call);
      return reply;
    } finally {
      // What the client is told now must still hold if this process is killed right afterwards.
      saving ??= record.noteToolState();
      if (saving) await saving;
    }
  }

  notification(message: Notification): void {
    if (this.#state.kind === "open") this.#state.service.notification(message);
  }

  /** The client's endpoint has been replaced. The old one finishes its calls, and closes its own services. */
  moved(): void {
    if (this.#state.kind === "open") this.#state.letGo();
    this.#state = { kind: "down" };
    this.record.replaceServer();
    this.resume();
  }

  /** Goes on from the record, which was made with another server or process. Any list may have changed. */
  resume(): void {
    for (const method of this.record.announced) this.#client.notify(notification(method));
    if (this.record.awaitsConnection) void this.#reopen();
  }

  close(): void {
    this.#closing.abort();
  }

  /** Says to a new service what the client said to the first. */
  #reopen(): Promise<Reply> {
    const { record } = this;
    const call = initializeCall(record, this.#client.caller, this.#closing);
    return this.#open(call, (service) => {
      service.notification(notification(INITIALIZED));
      return record.restore((method, params) => service.handle({ ...call, method, params }).catch(failed));
    });
  }

  #open(initialize: Call, restore: (service: LegacyService) => Promise<void>): Promise<Reply> {
    let service: LegacyService | undefined;
    const close = () => service?.close();
    const letGo = () => this.#closing.removeEventListener("abort", close);
    const handshake = async () => {
      service = await this.#openService(this.record);
      this.#closing.throwIfAborted();
      this.#closing.addEventListener("abort", close);
      void service.closed.then(letGo);
      const reply = await service.handle(initialize);
      if (reply.result) await restore(service);
      return reply;
    };
    const over = handshake()
      .catch(failed)
      .then((reply) => {
        const current = this.#state === opening;
        if (current)
          this.#state =
            service && reply.result ? { kind: "open", service, handshake: reply, letGo } : { kind: "down" };
        if (!current || !reply.result) close();
        if (reply.result) this.record.announced = offeredLists(reply.result).map(({ method }) => method);
        return reply;
      });
    const opening: State = { kind: "opening", over };
    this.#state = opening;
    return over;
  }
}
