import { LegacySession } from "../../adapters/legacy-session.ts";
import type { Call, LegacyClient, LegacyService } from "../../protocol/call.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import { EMPTY_REPLY, type Notification, type Reply } from "../../protocol/message.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import { aborted, Stop } from "../../runtime/stop.ts";
import { standInHandshake } from "./stand-in.ts";

export interface DeferredOptions {
  readonly server: string;
  /** Whether the caller has a login that is worth trying. */
  readonly ready: () => boolean | Promise<boolean>;
  /** Opens what would have served the client, had it been logged in. */
  readonly open: () => Promise<LegacyService>;
}

/**
 * A legacy client's session that may begin before its caller has logged in. The bridge then answers
 * `initialize` itself, and the server hears it ahead of the first request that reaches it.
 */
export class DeferredSession implements LegacyService {
  readonly #options: DeferredOptions;
  readonly #session: LegacySession;
  readonly #closing = new Stop();
  readonly closed = aborted(this.#closing).then(() => this.#service?.closed);
  #service: LegacyService | undefined;

  constructor(client: LegacyClient, record: SessionRecord, options: DeferredOptions) {
    this.#options = options;
    this.#session = new LegacySession(client, record, async () => {
      this.#service = await options.open();
      return this.#service;
    });
  }

  get busy(): boolean {
    return this.#session.busy;
  }

  get awaitedTasks(): number {
    return this.#service?.awaitedTasks ?? 0;
  }

  async handle(call: Call): Promise<Reply> {
    if (call.method === "initialize") return this.#greet(call);
    return call.method === "ping" && !this.#service ? EMPTY_REPLY : this.#session.handle(call);
  }

  notification(message: Notification): void {
    this.#session.notification(message);
  }

  close(): void {
    this.#closing.abort();
    this.#session.close();
  }

  async #greet(call: Call): Promise<Reply> {
    const { ready, server } = this.#options;
    const reply = (await ready()) ? await this.#session.initialize(call) : undefined;
    if (reply && reply.failure?.reason !== "login_required") return reply;
    return { result: standInHandshake(server).with({ protocolVersion: toJson(call.revision) }) };
  }
}
