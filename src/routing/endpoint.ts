import type { Call, Caller, Handler, LegacyClient, LegacyService } from "../protocol/call.ts";
import type { Reply } from "../protocol/message.ts";
import type { SessionRecord } from "../protocol/session-record.ts";
import type { Forwarding } from "./forwarded/forwarding.ts";

/** What is served at one path. It is all that the side which faces clients knows of the rest. */
export interface Endpoint extends Handler {
  readonly name: string;
  /** The same on every replica that serves the same thing, and on no other. */
  readonly identity: string;
  /** Set for a server with `forwardHeaders`. */
  readonly forwarding?: Forwarding | undefined;
  /** Whether it exists for this caller. */
  admits(caller: Caller): boolean;
  /** Takes a client's request through the pipeline. It never rejects. */
  handle(call: Call): Promise<Reply>;
  /** Replies to a request that failed the protocol's checks, so that this one is observed too. */
  refuse(call: Call, error: unknown): Promise<Reply>;
  /** What serves a legacy client with this record, from its `initialize` on. Its requests still come through `handle`. */
  openSession(client: LegacyClient, record: SessionRecord): Promise<LegacyService>;
  /** Makes a drain wait for a request that this replica only relays. */
  carry(request: Promise<void>): Promise<void>;
  /** Why it is not ready, or undefined if it is. */
  fault(): Promise<string | undefined>;
}
