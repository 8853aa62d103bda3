import type { Handler } from "../../protocol/call.ts";
import { type BridgeError, type Reason, serverFault } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/fields.ts";
import { detached, type Json } from "../../protocol/json.ts";
import { failed, type Notification, type Reply } from "../../protocol/message.ts";
import { modernMeta } from "../../protocol/meta.ts";
import type { Profile } from "../../protocol/profile.ts";
import type { Features } from "../../protocol/revisions.ts";
import type { Signal } from "../../protocol/signal.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import { modernProfile } from "../../protocol/to-legacy-handshake.ts";
import type { ReverseOptions } from "./options.ts";

/** A session's way to its server: it stamps each request with what the client said once, at `initialize`. */
export class Uplink {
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
