import { variesByCaller } from "../../config/server.ts";
import { BridgeError, serverFault } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { Era } from "../../protocol/revisions.ts";
import { Backoff, unrun } from "../../runtime/backoff.ts";
import type { Peer } from "../../transport/peer.ts";
import type { Context } from "../context.ts";
import { Dialer } from "./dialer.ts";
import {
  discover,
  doubtsLegacy,
  eraOf,
  initialize,
  isRefusal,
  PLAIN_INITIALIZE_PARAMS,
  pulse,
  refusedHandshake,
} from "./handshake.ts";
import { probe, type Verdict } from "./probe.ts";

/** A connection after its handshake. `initializeResult` is the result of `initialize`, and empty for a modern server. */
export interface Handshaken {
  readonly peer: Peer;
  readonly initializeResult: Fields;
}

/** A connection that was opened to look at the server, and waits for the first client. */
interface Spare {
  readonly peer: Peer;
  /** Undefined if any caller may have it. */
  readonly caller: string | undefined;
  readonly handshake?: Verdict["handshake"];
}

interface Probing {
  readonly verdict: Promise<Era>;
  readonly hurry: (initializeParams: Fields) => void;
}

/** With replicas, the first client may well live on another one. */
const SPARE_WITH_REPLICAS_MS = 1000;

/** Opens greeted connections to one server, and knows its era. */
export class Connector {
  readonly dialer: Dialer;
  readonly #context: Context;
  readonly #backoff = new Backoff();
  #era: Era | undefined;
  #probing: Probing | undefined;
  #spare: Spare | undefined;
  /** Work that yields a spare. Nothing else starts before it is over. */
  #preparing: Promise<unknown> = Promise.resolve();

  constructor(context: Context) {
    this.dialer = new Dialer(context);
    this.#context = context;
    this.#era = context.settings.era === "auto" ? undefined : context.settings.era;
  }

  get era(): Era | undefined {
    return this.#era;
  }

  get closed(): boolean {
    return this.dialer.signal.aborted;
  }

  /** Starts nothing until this has resolved. */
  waitFor(gone: Promise<unknown>): void {
    void this.#prepare(() => gone);
  }

  /** Starts the server ahead of the first client. */
  async warm(): Promise<void> {
    if (!this.#era) await this.#probe(undefined).verdict;
    else if (this.#context.settings.target.kind === "command") await this.#prepare(() => this.#ensureSpare());
  }

  /** The server's era. `initializeParams` is what the waiting client would open a legacy session with. */
  async verdict(caller: string | undefined, initializeParams: Fields): Promise<Era> {
    if (this.#era) return this.#era;
    const { verdict, hurry } = this.#probe(
      variesByCaller(this.#context.settings.target) ? caller : undefined,
    );
    hurry(initializeParams);
    return verdict;
  }

  /** A connection of its own for a caller: legacy if there is a greeting, and modern if not. */
  async open(
    caller: string | undefined,
    initializeParams: Fields | undefined,
    signal = this.dialer.signal,
  ): Promise<Handshaken> {
    await this.#preparing;
    const spare = this.#takeSpare(caller, initializeParams);
    if (spare) {
      try {
        return await this.#unless(signal, spare.peer, () => this.#greet(spare, initializeParams));
      } catch (error) {
        // The probe may have upset it, so a fresh one gets its chance.
        if (signal.aborted || BridgeError.from(error).reason !== "upstream_closed") throw error;
      }
    }
    const peer = await this.dialer.dial(caller);
    return this.#unless(signal, peer, async () => {
      if (!initializeParams && !(await this.stillModern(peer))) throw this.changedEra();
      return this.#greet({ peer, caller }, initializeParams);
    });
  }

  /** Rejects unless the server answers now. The connection stays as the spare. */
  async inspect(): Promise<void> {
    await this.verdict(undefined, PLAIN_INITIALIZE_PARAMS);
    await this.#prepare(async () => {
      await this.#backoff.wait(this.dialer.signal);
      const { failure } = await pulse(this.#context, await this.#ensureSpare(), this.#era);
      // A legacy HTTP server refuses a request from outside a session, which shows that it is there.
      if (failure && !isRefusal(failure)) throw this.#failed(failure);
    });
  }

  /** Asks a server that was found to be modern whether it still is. If not, the verdict is dropped. */
  async stillModern(peer: Peer): Promise<boolean> {
    if (this.#context.settings.era !== "auto") return true;
    if (eraOf(this.#context, peer, await discover(this.#context, peer)) === "modern") return true;
    this.#era = undefined;
    return false;
  }

  changedEra(): BridgeError {
    const did = "no longer speaks the revision that it spoke";
    return serverFault(this.#context.name, "upstream_unavailable", did, { retryable: true });
  }

  #prepare<T>(work: () => Promise<T>): Promise<T> {
    const done = this.#preparing.then(work);
    this.#preparing = done.catch(() => {});
    return done;
  }

  #probe(caller: string | undefined): Probing {
    if (this.#probing) return this.#probing;
    let hurry: Probing["hurry"] = () => {};
    const waiting = new Promise<Fields>((resolve) => {
      hurry = resolve;
    });
    const verdict = this.#decide(caller, waiting).finally(() => {
      this.#probing = undefined;
    });
    this.#probing = { verdict, hurry };
    return this.#probing;
  }

  async #decide(caller: string | undefined, waiting: Promise<Fields>): Promise<Era> {
    const { dialer } = this;
    await this.#preparing;
    await this.#backoff.wait(dialer.signal);
    try {
      this.#keep(undefined);
      const peer = await dialer.dial(caller);
      const { era, usable, handshake } = await this.#unless(dialer.signal, peer, () =>
        probe(this.#context, peer, waiting),
      );
      if (usable) this.#keep({ peer, caller, handshake });
      else void dialer.hangUp(peer);
      this.#context.log.info({ era }, "found the server's era");
      this.#era = era;
      return era;
    } catch (error) {
      throw this.#failed(error);
    }
  }

  #failed(error: unknown): BridgeError {
    this.#backoff.fail(BridgeError.from(error), this.#context.settings.target.kind === "url");
    return unrun(error);
  }

  /** Does work on a new connection, which ends if that fails or the signal aborts. */
  async #unless<T>(signal: AbortSignal, peer: Peer, work: () => Promise<T>): Promise<T> {
    const hangUp = () => void this.dialer.hangUp(peer);
    signal.addEventListener("abort", hangUp);
    try {
      signal.throwIfAborted();
      const done = await work();
      signal.throwIfAborted();
      return done;
    } catch (error) {
      return await this.dialer.drop(peer, error);
    } finally {
      signal.removeEventListener("abort", hangUp);
    }
  }

  async #greet({ peer, handshake }: Spare, initializeParams: Fields | undefined): Promise<Handshaken> {
    if (!initializeParams) return { peer, initializeResult: Fields.EMPTY };
    const reply = await (handshake?.reply ?? initialize(this.#context, peer, initializeParams));
    if (reply.result) return { peer, initializeResult: reply.result };
    if (this.#context.settings.era === "auto" && doubtsLegacy(reply)) this.#era = undefined;
    throw reply.failure ?? refusedHandshake(this.#context, reply.error);
  }

  async #ensureSpare(): Promise<Peer> {
    if (this.#spare?.peer.open) return this.#spare.peer;
    const peer = await this.dialer.dial(undefined);
    this.#keep({ peer, caller: undefined });
    return peer;
  }

  /** Replaces the spare. */
  #keep(spare: Spare | undefined): void {
    if (this.#spare) void this.dialer.hangUp(this.#spare.peer);
    this.#spare = spare;
    if (!spare || !this.#context.cluster.shared) return;
    setTimeout(() => this.#spare === spare && this.#keep(undefined), SPARE_WITH_REPLICAS_MS).unref();
  }

  /** The spare, if it suits. Either way there is none afterwards. */
  #takeSpare(caller: string | undefined, initializeParams: Fields | undefined): Spare | undefined {
    const spare = this.#spare;
    const own = spare?.caller === undefined || spare.caller === caller;
    const fresh = !spare?.handshake || spare.handshake.initializeParams.json === initializeParams?.json;
    if (!own || !fresh || !spare?.peer.open) {
      this.#keep(undefined);
      return undefined;
    }
    this.#spare = undefined;
    return spare;
  }
}
