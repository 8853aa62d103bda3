/**
 * What replicas keep of a task or a retry, so that it can be fetched whatever becomes of its owner. Each record
 * is encrypted under a key from its handle, which only the client and the owner know.
 */
import { pack, unpack } from "../cluster/payload.ts";
import { keyFrom, sealText, unsealText } from "../cluster/seal.ts";
import type { Json } from "../protocol/json/bytes.ts";
import { Fields } from "../protocol/json/fields.ts";
import { bytesIn, type Reply } from "../protocol/message.ts";
import type { Context } from "./context.ts";
import type { HandleKind } from "./handles.ts";

const FORMAT = 1;
/** A larger reply stays with its owner alone. Redis serves one command at a time, and heartbeats wait behind it. */
const MAX_OUTCOME_BYTES = 1024 * 1024;
const LOG_EVERY_MS = 10_000;

/** A task that goes on in a remote server. */
export interface RunningTask {
  readonly kind: "running";
  /** The id of the `PortableSession` that it runs in, and the server's own id for it. */
  readonly session: string;
  readonly taskId: string;
  readonly createdAt: string;
  readonly ttlMs: number;
  /** That of the forwarded credential which began it, if that names one. */
  readonly subject?: string | undefined;
}

export type Outcome = { readonly kind: "finished"; readonly reply: Reply } | RunningTask;

/** It is a stored format: add to it, and change nothing. A result or an error follows it. */
type Head = { readonly version: number; readonly binding: string } & (
  | { readonly kind: "result" | "error" }
  | RunningTask
);

/** The outcomes behind one server's handles of one kind. Without replicas nothing is kept. */
export class Outcomes {
  readonly #context: Context;
  readonly #prefix: string;
  #loggedAt = Number.NEGATIVE_INFINITY;

  constructor(context: Context, kind: HandleKind) {
    this.#context = context;
    this.#prefix = `${context.identity}:outcome:${kind}:`;
  }

  /** Resolves to whether other replicas can fetch it now. Never rejects. */
  async save(handle: string, binding: string, outcome: Outcome, ttlMs: number): Promise<boolean> {
    const { cluster } = this.#context;
    if (!this.#writes) return false;
    const key = this.#prefix + handle;
    const bytes = outcome.kind === "finished" ? bytesIn(outcome.reply) : 0;
    if (bytes > MAX_OUTCOME_BYTES) return this.#unsaved(bytes, "is too large for Redis");
    try {
      const stored = await cluster.records.offer(
        key,
        sealText(format(binding, outcome), keyFrom(key)),
        ttlMs,
      );
      return stored || this.#unsaved(bytes, "finds Redis nearly full");
    } catch {
      // The connection logs the cause.
      return this.#unsaved(bytes, "cannot reach Redis");
    }
  }

  /** The handle's outcome, if it is bound to this. Rejects with `store_unavailable`. */
  async find(handle: string, binding: string): Promise<Outcome | undefined> {
    const key = this.#prefix + handle;
    const text = unsealText(await this.#context.cluster.records.get(key), keyFrom(key));
    if (text === undefined) return undefined;
    const [head, body] = unpack<Head>(text);
    if (head.version !== FORMAT || head.binding !== binding) return undefined;
    if (head.kind === "running") return head;
    const fields = Fields.parse(body as Json) ?? Fields.EMPTY;
    return { kind: "finished", reply: head.kind === "result" ? { result: fields } : { error: fields } };
  }

  delete(handle: string): void {
    if (this.#writes) void this.#context.cluster.records.delete(this.#prefix + handle);
  }

  #unsaved(bytes: number, why: string): false {
    if (performance.now() - this.#loggedAt < LOG_EVERY_MS) return false;
    this.#loggedAt = performance.now();
    this.#context.log.warn({ bytes }, `a result ${why}, and will end with this replica`);
    return false;
  }

  /** What a stop does to a call is not its outcome, and what was saved before is meant to outlast the stop. */
  get #writes(): boolean {
    return this.#context.cluster.shared && !this.#context.closing.aborted;
  }
}

function format(binding: string, outcome: Outcome): string {
  if (outcome.kind === "running") return pack({ ...outcome, version: FORMAT, binding } satisfies Head, "");
  const { result, error } = outcome.reply;
  const head: Head = { version: FORMAT, binding, kind: result ? "result" : "error" };
  return pack(head, result ? result.json : error.json);
}
