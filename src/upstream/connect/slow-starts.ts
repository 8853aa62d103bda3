import { type BridgeError, serverFault } from "../../protocol/errors.ts";
import type { Peer } from "../../transport/peer.ts";
import type { Context } from "../context.ts";

const SLOW_SECONDS = 5;
const HANDSHAKE = new Set(["initialize", "server/discover"]);

/**
 * Watches a server's new connections until their first answer. The log is told of one that is slow, and
 * a drain does not wait for it: the calls behind a handshake have not run, so their clients may send
 * them elsewhere.
 */
export class SlowStarts {
  readonly #context: Context;
  #draining = false;
  #givenUp: BridgeError | undefined;

  constructor(context: Context) {
    this.#context = context;
  }

  /** Set once a drain has ended a slow connection. Another attempt would only hold the drain up again. */
  get givenUp(): BridgeError | undefined {
    return this.#givenUp;
  }

  drain(): void {
    this.#draining = true;
  }

  watch(peer: Peer): void {
    const { name, log, timeouts } = this.#context;
    let seconds = 0;
    const timer = setInterval(() => {
      if (peer.hasAnswered) return clearInterval(timer);
      const { awaited } = peer;
      // A spare connection has been asked nothing, and one with a fixed era may be running a call.
      if (awaited.length === 0 || !awaited.every((method) => HANDSHAKE.has(method))) return;
      if (++seconds === SLOW_SECONDS)
        log.warn(
          { startMs: timeouts.startMs },
          `still waiting for the server's first answer, after ${seconds} s`,
        );
      if (seconds < SLOW_SECONDS || !this.#draining) return;
      const did = "had not answered when the bridge stopped serving it";
      this.#givenUp = serverFault(name, "upstream_unavailable", did, { retryable: true });
      void peer.close(this.#givenUp);
    }, 1000).unref();
    void peer.ended.then(() => clearInterval(timer));
  }
}
