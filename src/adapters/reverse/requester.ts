import type { Timeouts } from "../../config/settings.ts";
import type { Caller, Handler, LegacyClient } from "../../protocol/call.ts";
import { type BridgeError, type Reason, serverFault } from "../../protocol/errors.ts";
import { detached, type Json } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { failed, type Notification, NULL_ID, type Reply } from "../../protocol/message.ts";
import { modernMeta } from "../../protocol/meta.ts";
import type { Profile } from "../../protocol/profile.ts";
import { type Features, LEGACY, type LegacyRevision } from "../../protocol/revisions.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import { modernProfile } from "../../protocol/translate/to-legacy-handshake.ts";
import type { Quota } from "../../runtime/quota.ts";
import type { Signal } from "../../runtime/stop.ts";
import type { Logger } from "../../telemetry/log.ts";
import type { SavedTasks } from "./saved-tasks.ts";

const CANCEL_MS = 10_000;

/** A session's way to its server: it stamps each request with what the client said once, at `initialize`. */
export class Requester {
  readonly profile: Profile;
  readonly features: Features;
  logLevel: Json | undefined;
  readonly #handler: Handler;
  readonly #client: LegacyClient;
  readonly #revision: LegacyRevision;
  readonly #clientInfo: Json | undefined;
  /** The cancellations of tasks that are on their way. */
  readonly #goodbyes = new Set<Promise<unknown>>();

  constructor(
    handler: Handler,
    readonly options: ReverseOptions,
    client: LegacyClient,
    revision: LegacyRevision,
    initialize: Fields,
  ) {
    this.#handler = handler;
    this.#client = client;
    this.#revision = revision;
    this.features = LEGACY[revision];
    this.profile = modernProfile(initialize.object("capabilities") ?? Fields.EMPTY, this.features);
    this.#clientInfo = detached(initialize.object("clientInfo")?.json);
  }

  get caller(): Caller {
    return this.#client.caller;
  }

  /** Sends a modern request, and gives a failure as a reply. It asks for log messages only if `notify` can take them. */
  async send(
    method: string,
    params: Fields,
    signal: Signal,
    notify?: (notification: Notification) => void,
  ): Promise<Reply> {
    const { caller, profile } = this;
    const logLevel = notify && method !== LISTEN ? this.logLevel : undefined;
    const stamped = params.withMeta(modernMeta(profile.json, this.#clientInfo, logLevel));
    try {
      return await this.#handler.handle({
        id: NULL_ID,
        method,
        params: stamped,
        caller,
        revision: this.#revision,
        profile,
        era: "legacy",
        signal,
        notify: notify ?? ignore,
      });
    } catch (error) {
      return failed(error);
    }
  }

  /** Cancels a task of the server's, even if the call or the session has ended. */
  cancelTask(named: Fields): void {
    const sent = this.send("tasks/cancel", named, AbortSignal.timeout(CANCEL_MS));
    this.#goodbyes.add(sent);
    void sent.then(() => this.#goodbyes.delete(sent));
  }

  /** Resolves when those cancellations have their replies. */
  async settled(): Promise<void> {
    await Promise.all(this.#goodbyes);
  }

  fault(reason: Reason, did: string): BridgeError {
    return serverFault(this.options.name, reason, did);
  }
}

function ignore(): void {}

/** What all the sessions of a server share. */
export interface ReverseOptions {
  /** Set if the session can move to another replica. */
  readonly savedTasks?: SavedTasks | undefined;
  /** The server's name. */
  readonly name: string;
  readonly log: Logger;
  readonly timeouts: Timeouts;
  readonly heldBytes: Quota;
  readonly tasks: Quota;
}
