import type { BridgeError, ErrorDetails, Reason } from "../protocol/errors.ts";
import { fromJson, type Json, toJson } from "../protocol/json/bytes.ts";

/** A relay payload: a small head in JSON, and a body that stays the bytes it is. */
export function pack(head: unknown, body: string): string {
  return `${toJson(head)}\n${body}`;
}

export function unpack<Head>(payload: string): [head: Head, body: string] {
  const cut = payload.indexOf("\n");
  return [fromJson(payload.slice(0, cut) as Json) as Head, payload.slice(cut + 1)];
}

/** How a failure of the bridge's own travels between replicas. */
export type Failure = [Reason, string, ErrorDetails];

export function failureOf({ reason, message, details }: BridgeError): Failure {
  return [reason, message, details];
}
