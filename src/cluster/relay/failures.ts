import { BridgeError } from "../../protocol/errors.ts";
import { fromJson, type Json, toJson } from "../../protocol/json/bytes.ts";
import { type Failure, failureOf } from "../payload.ts";

export function formatFailure(error: BridgeError): string {
  return toJson(failureOf(error));
}

export function parseFailure(payload: string): BridgeError {
  return new BridgeError(...(fromJson(payload as Json) as Failure));
}

export function ownerLost(cause: string): BridgeError {
  const message = `The replica that owns this request did not take it: ${cause}`;
  return new BridgeError("owner_lost", message, { retryable: true });
}

export function outcomeUnknown(cause: string): BridgeError {
  const message = `Lost touch with the replica that owns this request, which may have run: ${cause}`;
  return new BridgeError("outcome_unknown", message);
}
