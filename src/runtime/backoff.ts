import { setTimeout as sleep } from "node:timers/promises";
import { BridgeError } from "../protocol/errors.ts";
import { BoundedMap } from "./collections.ts";

/** Delays that double from `firstMs` up to `longestMs`, by the number of attempts that came before. */
export function doubling(firstMs: number, longestMs: number): (attempts: number) => number {
  return (attempts) => Math.min(firstMs * 2 ** attempts, longestMs);
}

const delayMs = doubling(125, 10_000);
/** A call sits out a delay up to this long. In a longer one it fails at once. */
const PATIENCE_MS = 1000;
/** After this long without a failure, the next one counts as the first. */
export const FORGIVEN_MS = 30_000;
const MAX_CALLERS = 1000;
/** A start that fails for this many callers in a row is the server's fault, and not theirs. */
const WITNESSES = 3;

/** Spaces out attempts to reach a server. */
export class Backoff {
  #failures = 0;
  #last: { readonly at: number; readonly until: number; readonly cause: BridgeError } | undefined;

  /** Notes a failure. One that is `cheap` to repeat never makes a call fail unheard. */
  fail(cause: BridgeError, cheap: boolean, now = performance.now()): void {
    if (this.#last && now - this.#last.at > FORGIVEN_MS) this.#failures = 0;
    const delay = this.#failures === 0 ? 0 : delayMs(this.#failures);
    this.#failures++;
    this.#last = { at: now, until: now + (cheap ? Math.min(delay, PATIENCE_MS) : delay), cause };
  }

  remaining(now = performance.now()): number {
    return Math.max(0, (this.#last?.until ?? 0) - now);
  }

  /** Resolves when the next attempt may start, or rejects with the last failure if that is far off. */
  async wait(signal: AbortSignal): Promise<void> {
    const remaining = this.remaining();
    if (this.#last && remaining > PATIENCE_MS) throw unrun(this.#last.cause);
    if (remaining > 0) await sleep(remaining, undefined, { signal }).catch(() => signal.throwIfAborted());
  }
}

interface ServerFacts {
  /** An attempt costs only a connection. */
  readonly remote: boolean;
  /** It is started in another way for each caller. */
  readonly variesByCaller: boolean;
}

/**
 * The backoffs toward one server. Each caller has its own, so that one who opens session after session
 * starts no storm and delays nobody else. A server that starts for nobody has one for all.
 */
export class Backoffs {
  readonly #byCaller = new BoundedMap<string, Backoff>(MAX_CALLERS);
  readonly #witnesses = new Set<string>();
  readonly #server: ServerFacts;
  #common = new Backoff();

  constructor(server: ServerFacts) {
    this.#server = server;
  }

  /** Like `Backoff.wait`. */
  async wait(caller: string, signal: AbortSignal): Promise<void> {
    await this.#byCaller.get(caller)?.wait(signal);
    await this.#common.wait(signal);
  }

  remaining(caller: string): number {
    return Math.max(this.#byCaller.get(caller)?.remaining() ?? 0, this.#common.remaining());
  }

  /** Like `Backoff.fail`. */
  fail(caller: string, cause: BridgeError, cheap: boolean): void {
    const backoff = this.#byCaller.get(caller) ?? new Backoff();
    this.#byCaller.set(caller, backoff);
    backoff.fail(cause, cheap);
  }

  failedToOpen(caller: string, cause: BridgeError): void {
    const { remote, variesByCaller } = this.#server;
    this.fail(caller, cause, remote);
    // A refused `initialize` and a caller's own settings say nothing about how others would fare.
    if (remote || variesByCaller || cause.details.data?.refusal) return;
    if (this.#witnesses.size < WITNESSES) this.#witnesses.add(caller);
    // Starts that fail side by side count as one.
    if (this.#witnesses.size === WITNESSES && this.#common.remaining() === 0) this.#common.fail(cause, false);
  }

  opened(): void {
    this.#witnesses.clear();
    this.#common = new Backoff();
  }
}

/** A failure to connect, as the error of a call that was therefore never sent. */
export function unrun(error: unknown): BridgeError {
  const { reason, message, details, cause } = BridgeError.from(error);
  return new BridgeError(reason, message, { ...details, retryable: true }, { cause });
}
