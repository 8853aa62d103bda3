import type { Timeouts } from "../../config/settings.ts";
import type { Handler } from "../../protocol/call.ts";
import { type BridgeError, type Reason, serverFault } from "../../protocol/errors.ts";
import { detached, type Json } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { failed, type Notification, type Reply } from "../../protocol/message.ts";
import { modernMeta } from "../../protocol/meta.ts";
import type { Profile } from "../../protocol/profile.ts";
import type { Features } from "../../protocol/revisions.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import { modernProfile } from "../../protocol/translate/to-legacy-handshake.ts";
import type { Quota } from "../../runtime/quota.ts";
import type { Signal } from "../../runtime/stop.ts";
import type { Logger } from "../../telemetry/log.ts";

/** A session's way to its server: it stamps each request with what the client said once, at `initialize`. */
export class Requester {
  readonly profile: Profile;
  logLevel: Json | undefined;
  readonly #handler: Handler;
  readonly #clientInfo: Json | undefined;

  constructor(
    handler: Handler,
    readonly options: ReverseOptions,
    readonly caller: string,
    readonly features: Features,
    initialize: Fields,
  ) {
    this.#handler = handler;
    this.profile = modernProfile(initialize.object("capabilities") ?? Fields.EMPTY, features);
    this.#clientInfo = detached(initialize.object("clientInfo")?.json);
  }

  /** Never rejects. Log messages are asked for only if there is a `notify` to take them. */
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
        method,
        params: stamped,
        caller,
        profile,
        era: "legacy",
        signal,
        notify: notify ?? ignore,
      });
    } catch (error) {
      return failed(error);
    }
  }

  fault(reason: Reason, did: string): BridgeError {
    return serverFault(this.options.name, reason, did);
  }
}

function ignore(): void {}

/** What all the sessions of a server share. */
export interface ReverseOptions {
  /** The server's name. */
  readonly name: string;
  readonly log: Logger;
  readonly timeouts: Timeouts;
  readonly heldBytes: Quota;
  readonly tasks: Quota;
}
