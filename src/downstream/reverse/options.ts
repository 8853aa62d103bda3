import type { Timeouts } from "../../config/settings.ts";
import type { Quota } from "../../protocol/quota.ts";
import type { Logger } from "../../telemetry/log.ts";

/** What all the sessions of a server share. */
export interface ReverseOptions {
  /** The server's name. */
  readonly name: string;
  readonly log: Logger;
  readonly timeouts: Timeouts;
  readonly heldBytes: Quota;
  readonly tasks: Quota;
}
