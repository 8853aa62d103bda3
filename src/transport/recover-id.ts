import { byteStringOf, type Piece, sliceOf } from "../protocol/json/bytes.ts";
import { Scanner } from "../protocol/json/scanner.ts";
import type { Id } from "../protocol/message.ts";

/** How much of each end of a message is looked at. */
export const EDGE_BYTES = 1024;

const ID = String.raw`-?\d+|"(?:[^"\\]|\\.)*"`;
const WHOLE_ID = new RegExp(`^(?:${ID})$`);
/** Only members such as `jsonrpc` and `method` may follow, so this is no `id` inside the payload. */
const LAST_ID = new RegExp(String.raw`,\s*"id"\s*:\s*(${ID})\s*(?:,\s*"\w+"\s*:\s*"[^"]*"\s*)*\}\s*$`);

export interface RecoveredId {
  readonly kind: "request" | "response";
  readonly id: Id;
}

/** Who waits on a message that is too long or too broken to read, as far as its two ends tell. */
export function recoverId(start: Piece, end = start): RecoveredId | undefined {
  const members = firstMembers(byteStringOf(sliceOf(start, 0, EDGE_BYTES)));
  const tail = byteStringOf(sliceOf(end, -EDGE_BYTES));
  const last = LAST_ID.exec(tail);
  const id = (members.get("id") ?? last?.[1]) as Id | undefined;
  if (id === undefined || !WHOLE_ID.test(id)) return undefined;
  if (members.has("method") || members.has("params")) return { kind: "request", id };
  // A log line in JSON may have an `id` and an `error` too.
  const marked = members.has("jsonrpc") || tail.includes('"jsonrpc"');
  return marked && (members.has("result") || members.has("error")) ? { kind: "response", id } : undefined;
}

/** The members that begin in `head`. One that is cut short has no value. */
function firstMembers(head: string): Map<string, string | undefined> {
  const members = new Map<string, string | undefined>();
  const scanner = new Scanner(head, false);
  try {
    for (let more = scanner.atObject && scanner.enter(); more; more = scanner.nextMember()) {
      const key = scanner.key();
      members.set(key, undefined);
      const value = scanner.value();
      if (scanner.at < head.length) members.set(key, value);
    }
  } catch {
    // This is where the head ends, or the JSON breaks.
  }
  return members;
}
