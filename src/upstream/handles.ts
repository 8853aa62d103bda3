/** The handles that clients hold, `requestState` and task ids, and their records in the store. */

import { hash, randomUUID } from "node:crypto";
import type { Call } from "../protocol/call.ts";
import { BridgeError, methodNotFound } from "../protocol/errors.ts";
import { canonical, fromJson, isRecord } from "../protocol/json/bytes.ts";
import type { Fields } from "../protocol/json/fields.ts";
import { factsOf } from "../protocol/methods.ts";
import { requireTasks } from "../protocol/profile.ts";
import { CONDUCT } from "../protocol/translate/to-modern.ts";
import type { Context } from "./context.ts";

export type HandleKind = "requestState" | "taskId";

/** What any replica needs to know of a handle. It is a stored format: add to it, and change nothing. */
interface HandleRecord {
  /** The replica that holds the call. */
  readonly owner: string;
  /** A digest of what the handle is bound to. */
  readonly binding: string;
  /** Whether the call may start over if its owner has died. */
  readonly repeatable: boolean;
}

export function newHandle(): string {
  // The UUID comes as a rope of 20 pieces, which would take up ten times the room.
  return randomUUID().replaceAll("-", "");
}

/** Binds a `requestState` to the caller, the method and the parameters, whatever their key order. */
export function callBinding(caller: string, method: string, params: Fields): string {
  const bound = canonical(fromJson(params.with(CONDUCT).with({ _meta: undefined }).json));
  return hash("sha256", `${JSON.stringify([caller, method])}${bound}`, "base64url");
}

export function callerBinding(caller: string): string {
  return hash("sha256", caller, "base64url");
}

/** The same error for a forged, an expired and a borrowed handle, so that none is told from another. */
export function unknownHandle(kind: HandleKind): BridgeError {
  const other = kind === "requestState" ? "another caller or call" : "another caller";
  return new BridgeError("invalid_params", `The ${kind} is unknown, has expired, or belongs to ${other}`);
}

/** Throws unless this is a request of the tasks extension. Others, such as a list, could reach anyone's. */
export function checkTaskRequest({ method, profile }: Call): void {
  if (!factsOf(method).nameKey) throw methodNotFound();
  requireTasks(profile);
}

/** A retry as the first request of a new call. */
export function startOver(call: Call): Call {
  return { ...call, params: call.params.with(CONDUCT) };
}

/** The records of one server's handles of one kind. */
export class HandleRecords {
  readonly #context: Context;
  readonly #prefix: string;

  constructor(context: Context, kind: HandleKind) {
    this.#context = context;
    this.#prefix = `${context.identity}:${kind}:`;
  }

  keep(handle: string, binding: string, repeatable: boolean, ttlMs: number): Promise<void> {
    const { cluster } = this.#context;
    const record: HandleRecord = { owner: cluster.id, binding, repeatable };
    return cluster.records.keep(this.#prefix + handle, JSON.stringify(record), ttlMs);
  }

  /** The handle's record, if it is bound to this. */
  async find(handle: string, binding: string): Promise<HandleRecord | undefined> {
    const record: unknown = JSON.parse(
      (await this.#context.cluster.records.get(this.#prefix + handle)) ?? "null",
    );
    if (!isRecord(record) || record.binding !== binding) return undefined;
    return { owner: String(record.owner), binding, repeatable: record.repeatable === true };
  }

  /** Leaves the record to the replica that goes on with the call. */
  disown(handle: string): void {
    this.#context.cluster.records.disown(this.#prefix + handle);
  }

  /** The record of what a stop has ended stays, so that its client hears of a loss and is not blamed. */
  delete(handle: string): void {
    if (!this.#context.closing.aborted) void this.#context.cluster.records.delete(this.#prefix + handle);
  }
}
