import { targetFor, variesByCaller } from "../auth/target.ts";
import { LOCAL_CALLER } from "../protocol/call.ts";
import { BridgeError } from "../protocol/errors.ts";
import { Fields } from "../protocol/fields.ts";
import type { Era } from "../protocol/revisions.ts";
import { dial } from "../transport/dial.ts";
import { Peer } from "../transport/peer.ts";
import { Backoff, unrun } from "./backoff.ts";
import { type Context, closedByBridge } from "./context.ts";
import {
  discover,
  doubtsLegacy,
  eraOf,
  initialize,
  isRefusal,
  PLAIN_GREETING,
  pulse,
  refusedHandshake,
  UNATTENDED,
} from "./handshake.ts";
import { probe, type Verdict } from "./probe.ts";

/** A connection after its handshake. `hello` is the result of `initialize`, and empty for a modern server. */
export interface Greeted {
  readonly peer: Peer;
  readonly hello: Fields;
}

/** A connection that was opened to look at the server, and waits for the first client. */
interface Spare {
  readonly peer: Peer;
  readonly caller: string;
  readonly handshake?: Verdict["handshake"];
}

interface Probing {
  readonly verdict: Promise<Era>;
  readonly hurry: (greeting: Fields) => void;
}

/** With replicas, the first client may well live on another one. */
const SPARE_WITH_REPLICAS_MS = 1000;

/** Opens connections to one server, and knows its era. */
export class Connector {
  readonly #context: Context;
  readonly #stop = new AbortController();
  readonly #backoff = new Backoff();
  /** Until their processes are gone. */
  readonly #peers = new Set<Peer>();
  #era: Era | undefined;
  #probing: Probing | undefined;
  #spare: Spare | undefined;
  /** Work on the spare. Some servers lock a file or a port, so nothing else starts before it is over. */
  #settled: Promise<unknown> = Promise.resolve();
  #noise = 0;

  constructor(context: Context) {
    this.#context = context;
    this.#era = context.settings.era === "auto" ? undefined : context.settings.era;
  }

  get era(): Era | undefined {
    return this.#era;
  }

  /** How many lines or events of the server's were no message. */
  get noise(): number {
    return this.#noise;
  }

  get closed(): boolean {
    return this.#stop.signal.aborted;
  }

  get peers(): Peer[] {
    return [...this.#peers].filter((peer) => peer.open);
  }

  /** Starts nothing until this has resolved. */
  waitFor(gone: Promise<unknown>): void {
    this.#settled = gone;
  }

  /** Starts the server ahead of the first client. */
  async warm(): Promise<void> {
    if (!this.#era) await this.#probe(LOCAL_CALLER).verdict;
    else if (this.#context.settings.target.kind === "command") {
      const dialled = this.#settled
        .then(() => this.#dial(LOCAL_CALLER))
        .then((peer) => this.#keep({ peer, caller: LOCAL_CALLER }));
      this.#settled = dialled.catch(() => {});
      await dialled;
    }
  }

  /** The server's era. `greeting` is what the waiting client would open a legacy session with. */
  async verdict(caller: string, greeting: Fields): Promise<Era> {
    if (this.#era) return this.#era;
    const { verdict, hurry } = this.#probe(caller);
    hurry(greeting);
    return verdict;
  }

  /** A connection of its own for a caller: legacy if there is a greeting, and modern if not. */
  async open(caller: string, greeting: Fields | undefined): Promise<Greeted> {
    const spare = await this.#takeSpare(caller, greeting);
    if (spare) {
      try {
        return await this.#greet(spare, greeting);
      } catch (error) {
        // The probe may have upset it, so a fresh one gets its chance.
        if (BridgeError.from(error).reason !== "upstream_closed") throw error;
      }
    }
    const peer = await this.#dial(caller);
    if (!greeting && !(await this.stillModern(peer).catch((error) => this.#drop(peer, error)))) {
      await this.#drop(peer, this.changedEra());
    }
    return this.#greet({ peer, caller }, greeting);
  }

  /** Rejects unless the server answers now. The connection stays as the spare. */
  async inspect(): Promise<void> {
    await this.verdict(LOCAL_CALLER, PLAIN_GREETING);
    const inspected = this.#settled.then(async () => {
      await this.#backoff.wait(this.#stop.signal);
      const spare = this.#spare?.peer.open
        ? this.#spare
        : { peer: await this.#dial(LOCAL_CALLER), caller: LOCAL_CALLER };
      if (spare !== this.#spare) this.#keep(spare);
      const { failure } = await pulse(this.#context, spare.peer, this.#era);
      // A legacy HTTP server refuses a request from outside a session, which shows that it is there.
      if (!failure || isRefusal(failure)) return;
      this.#backoff.fail(failure, this.#context.settings.target.kind === "url");
      throw failure;
    });
    this.#settled = inspected.catch(() => {});
    await inspected;
  }

  /** Asks a server that was found to be modern whether it still is. If not, the verdict is dropped. */
  async stillModern(peer: Peer): Promise<boolean> {
    if (this.#context.settings.era !== "auto") return true;
    if (eraOf(this.#context, peer, await discover(this.#context, peer)) === "modern") return true;
    this.#era = undefined;
    return false;
  }

  changedEra(): BridgeError {
    const message = `Server "${this.#context.name}" no longer speaks the revision that it spoke`;
    return new BridgeError("upstream_unavailable", message, { retryable: true });
  }

  async close(): Promise<void> {
    const cause = closedByBridge(this.#context);
    this.#stop.abort(cause);
    await Promise.all([...this.#peers].map((peer) => peer.close(cause)));
  }

  #probe(caller: string): Probing {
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

  async #decide(caller: string, waiting: Promise<Fields>): Promise<Era> {
    const context = this.#context;
    await this.#backoff.wait(this.#stop.signal);
    try {
      await this.#takeSpare(undefined, undefined);
      const peer = await this.#dial(caller);
      const { era, usable, handshake } = await probe(context, peer, waiting).catch((error) =>
        this.#drop(peer, error),
      );
      this.#stop.signal.throwIfAborted();
      if (usable) this.#keep({ peer, caller, handshake });
      else this.#discard(peer);
      context.log.info({ era }, "found the server's era");
      this.#era = era;
      return era;
    } catch (error) {
      this.#backoff.fail(BridgeError.from(error), context.settings.target.kind === "url");
      throw unrun(error);
    }
  }

  async #dial(caller: string): Promise<Peer> {
    const { name, settings, log, limits, credentials } = this.#context;
    this.#stop.signal.throwIfAborted();
    const options = { name, log, limits, credentials, onNoise: () => this.#noise++ };
    const peer = new Peer(await dial(targetFor(settings.target, caller), options), UNATTENDED);
    this.#peers.add(peer);
    void peer.ended.then(() => peer.channel.close()).then(() => this.#peers.delete(peer));
    if (this.#stop.signal.aborted) await this.#drop(peer, this.#stop.signal.reason);
    return peer;
  }

  async #greet({ peer, handshake }: Spare, greeting: Fields | undefined): Promise<Greeted> {
    if (!greeting) return { peer, hello: Fields.EMPTY };
    const reply = await (handshake?.reply ?? initialize(this.#context, peer, greeting));
    const { result, error, failure } = reply;
    if (result) return { peer, hello: result };
    if (this.#context.settings.era === "auto" && doubtsLegacy(reply)) this.#era = undefined;
    return this.#drop(peer, failure ?? refusedHandshake(this.#context, error));
  }

  #keep(spare: Spare): void {
    if (this.#spare) this.#discard(this.#spare.peer);
    this.#spare = spare;
    if (!this.#context.cluster.shared) return;
    setTimeout(() => {
      if (this.#spare === spare) void this.#takeSpare(undefined, undefined);
    }, SPARE_WITH_REPLICAS_MS).unref();
  }

  /** Returns the spare if it suits. If not, it resolves once the spare's process has gone. */
  async #takeSpare(caller: string | undefined, greeting: Fields | undefined): Promise<Spare | undefined> {
    await this.#settled;
    const spare = this.#spare;
    this.#spare = undefined;
    if (spare) {
      const own = variesByCaller(this.#context.settings.target)
        ? spare.caller === caller
        : caller !== undefined;
      const fresh = !spare.handshake || spare.handshake.greeting.json === greeting?.json;
      if (own && fresh && spare.peer.open) return spare;
      this.#discard(spare.peer);
    }
    await this.#settled;
    return undefined;
  }

  #discard(peer: Peer): void {
    this.#settled = Promise.all([this.#settled, peer.close(closedByBridge(this.#context))]).then(() => {});
  }

  async #drop(peer: Peer, error: unknown): Promise<never> {
    await peer.close(closedByBridge(this.#context));
    throw error;
  }
}
