import type { Call, LegacyService } from "../../protocol/call.ts";
import { BridgeError, serverFault } from "../../protocol/errors.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import {
  EMPTY_REPLY,
  failed,
  INITIALIZED,
  type Notification,
  NULL_ID,
  notification,
  type Reply,
} from "../../protocol/message.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import { aborted, Stop } from "../../runtime/stop.ts";
import { standInHandshake } from "./stand-in.ts";

export interface DeferredOptions {
  readonly server: string;
  readonly record: SessionRecord;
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
  readonly #closing = new Stop();
  readonly closed = aborted(this.#closing).then(() => this.#service?.closed);
  /** Set if the bridge has answered it. */
  #initialize: Call | undefined;
  #service: LegacyService | undefined;
  #opening: Promise<LegacyService> | undefined;

  constructor(options: DeferredOptions) {
    this.#options = options;
  }

  get busy(): boolean {
    return this.#service?.busy ?? false;
  }

  get awaitedTasks(): number {
    return this.#service?.awaitedTasks ?? 0;
  }

  handle(call: Call): Promise<Reply> {
    if (call.method === "initialize") return this.#greet(call);
    if (this.#service) return this.#service.handle(call);
    if (call.method === "ping") return Promise.resolve(EMPTY_REPLY);
    this.#opening ??= this.#catchUp().finally(() => {
      this.#opening = undefined;
    });
    return this.#opening.then((service) => service.handle(call));
  }

  notification(message: Notification): void {
    this.#service?.notification(message);
  }

  close(): void {
    this.#closing.abort();
    this.#service?.close();
  }

  async #greet(call: Call): Promise<Reply> {
    if (await this.#options.ready()) {
      const [service, reply] = await this.#open(call);
      this.#service = service;
      if (reply.failure?.reason !== "login_required") return reply;
    }
    this.#initialize = call;
    return {
      result: standInHandshake(this.#options.server).with({ protocolVersion: toJson(call.revision) }),
    };
  }

  async #catchUp(): Promise<LegacyService> {
    const initialize = { ...(this.#initialize as Call), id: NULL_ID, signal: this.#closing };
    const [service, reply] = await this.#open(initialize);
    if (!service) throw reply.failure ?? this.#refused(reply.error);
    service.notification(notification(INITIALIZED));
    // A server that has no logging refuses it, and that is no reason to fail the client's request.
    await this.#options.record.restore((method, params) =>
      service.handle({ ...initialize, method, params }).catch(failed),
    );
    this.#service = service;
    return service;
  }

  /** There is a service only if the handshake succeeded. */
  async #open(initialize: Call): Promise<[LegacyService | undefined, Reply]> {
    const service = await this.#options.open().catch(BridgeError.from);
    if (service instanceof BridgeError) return [undefined, failed(service)];
    void aborted(this.#closing).then(() => service.close());
    const reply = await service.handle(initialize).catch(failed);
    if (reply.result) return [service, reply];
    service.close();
    return [undefined, reply];
  }

  #refused(error: Fields | undefined): BridgeError {
    const did = `refused initialize: ${JSON.stringify(error?.string("message")?.slice(0, 200))}`;
    return serverFault(this.#options.server, "upstream_unavailable", did, { retryable: true });
  }
}
