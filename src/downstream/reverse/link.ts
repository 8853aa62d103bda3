import type { Timeouts } from "../../config/settings.ts";
import type { Handler } from "../../protocol/call.ts";
import { BridgeError, type Reason, serverFault } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/fields.ts";
import { detached, type Json } from "../../protocol/json.ts";
import { failed, type Notification, type Reply } from "../../protocol/message.ts";
import { modernMeta } from "../../protocol/meta.ts";
import type { Profile } from "../../protocol/profile.ts";
import type { Quota } from "../../protocol/quota.ts";
import type { Features } from "../../protocol/revisions.ts";
import type { Signal } from "../../protocol/signal.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import { modernProfile } from "../../protocol/to-legacy-handshake.ts";
import type { Logger } from "../../telemetry/log.ts";
import type { Scope } from "./scope.ts";

/** What all the sessions of a server share. */
export interface ReverseOptions {
  /** The server's name. */
  readonly name: string;
  readonly log: Logger;
  readonly timeouts: Timeouts;
  readonly heldBytes: Quota;
  readonly tasks: Quota;
}

/** A session's way to its server: it stamps each request with what the client said once, at `initialize`. */
export class Link {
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

/** Aborts a call once it has run for `callMs`, questions and polling included. */
export function limitCall(call: Scope, { name, timeouts: { callMs } }: ReverseOptions): void {
  call.after(callMs, () => {
    call.abort(
      new BridgeError(
        "timeout",
        `The call to "${name}" did not finish within ${callMs} ms (timeouts.callMs)`,
      ),
    );
  });
}

function ignore(): void {}
