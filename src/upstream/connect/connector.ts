import { variesByCaller } from "../../config/server.ts";
import { BridgeError, serverFault } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import { modernRevisionsIn } from "../../protocol/negotiation.ts";
import { type Era, MODERN, type Revisions } from "../../protocol/revisions.ts";
import { type Backoffs, unrun } from "../../runtime/backoff.ts";
import type { Forwarded, HttpSession, Verdict } from "../../transport/channel.ts";
import type { Peer } from "../../transport/peer.ts";
import type { Context } from "../context.ts";
import { alwaysBusy } from "../sessions/eviction.ts";
import type { SessionLimiter } from "../sessions/limiter.ts";
import { Dialer } from "./dialer.ts";
import { eraFromProbe, findEra } from "./find-era.ts";
import {
  discover,
  doubtsLegacy,
  handshakeError,
  initialize,
  isDeclined,
  isRefusal,
  PLAIN_INITIALIZE_PARAMS,
  pulse,
  rulesOutLegacy,
  speaksModern,
} from "./handshake.ts";
import { KnownEras } from "./known-eras.ts";
import { Opening } from "./opening.ts";

/** A connection after its handshake. `initializeResult` is empty in the modern era. */
export interface Handshaken {
  readonly peer: Peer;
  readonly initializeResult: Fields;
}

/** With replicas, the first client may well live on another one. */
const SPARE_WITH_REPLICAS_MS = 1000;

/** Opens connections to one server, each in the era that suits its client. It starts nothing unasked. */
export class Connector {
  /** The era in which a client of this era is served. Undefined until `eraFor` has found that out. */
  readonly knownEra: KnownEras["forClient"];
  readonly #context: Context;
  readonly #dialer: Dialer;
  readonly #eras: KnownEras;
  readonly #backoffs: Backoffs;
  readonly #limiter: SessionLimiter;
  readonly #searches = new Map<string, Promise<Era>>();
  #lastSearch: Promise<unknown> = Promise.resolve();
  /** The era of each connection that has been handed out. */
  readonly #eraOfPeer = new WeakMap<Peer, Era>();
  #modernRevisions = MODERN;
  /** A connection that was opened to look at the server, and waits for the first client. */
  #spare: Opening | undefined;
  #spareTimer: NodeJS.Timeout | undefined;
  /** Work that uses the spare. It takes turns, so that two processes never run where one would do. */
  #preparing: Promise<unknown> = Promise.resolve();

  constructor(context: Context, backoffs: Backoffs, limiter: SessionLimiter) {
    this.#limiter = limiter;
    this.#backoffs = backoffs;
    this.#dialer = new Dialer(context);
    this.#context = context;
    this.#eras = new KnownEras(context);
    this.knownEra = this.#eras.forClient;
  }

  get closed(): boolean {
    return this.#dialer.signal.aborted;
  }

  get connected(): boolean {
    return this.#dialer.peers.length > 0;
  }

  /** How many lines or events of the server's were no message. */
  get noise(): number {
    return this.#dialer.noise;
  }

  /** The modern revisions that the server and the bridge both speak. */
  get modernRevisions(): Revisions {
    return this.#modernRevisions;
  }

  /** `knownEra`, asking the server if need be. The client's legacy session would have `initializeParams`. */
  eraFor(client: Era, caller: string | undefined, initializeParams: Fields): Promise<Era> {
    return this.#find(this.#eras.wantedBy(client), caller, initializeParams);
  }

  /** Starts nothing until this has resolved. */
  waitFor(gone: Promise<unknown>): void {
    void this.#prepare(() => gone);
  }

  /**
   * Starts or contacts the server ahead of the first client, and rejects if that shows a fault. A process
   * that waits for that client is sent nothing, since the client's era is not known yet.
   */
  async warm(): Promise<void> {
    const { settings, cluster } = this.#context;
    const remote = settings.target.kind === "url";
    const recalled = this.#eras.recall();
    const waits = !remote && !cluster.shared;
    if (!waits) await recalled;
    const probes = !waits && settings.era === "auto" && this.#eras.servedIn("modern") !== "legacy";
    if (remote && !probes) return;
    const spare = await this.#prepare(async () =>
      this.#spare ? undefined : this.#spareFor(undefined, undefined),
    );
    if (!spare) return;
    const fault = await (probes ? this.#probeAhead(spare) : spare.peer.ended);
    if (fault && this.#spare === spare) throw fault;
  }

  /** A connection of its own for a caller: a legacy one if there are params, and else a modern one. */
  async open(
    caller: string | undefined,
    initializeParams: Fields | undefined,
    signal = this.#dialer.signal,
  ): Promise<Handshaken> {
    await this.#preparing;
    const spare = this.#takeSpare(caller, initializeParams);
    if (spare) {
      try {
        return await this.#shakeHands(spare, initializeParams, signal);
      } catch (error) {
        // The probe may have upset it, so a fresh one gets its chance.
        if (signal.aborted || BridgeError.from(error).reason !== "upstream_closed") throw error;
      }
    }
    return this.#shakeHands(await this.#dial(caller), initializeParams, signal);
  }

  /** A connection in a legacy session that another replica began with these params. */
  async resume(caller: string | undefined, initializeParams: Fields, session: HttpSession): Promise<Peer> {
    const peer = await this.#dialer.dial(caller);
    peer.channel.resumeSession?.(session, initializeParams);
    peer.skipIds();
    this.#eraOfPeer.set(peer, "legacy");
    return peer;
  }

  /**
   * Rejects unless the server accepts a client's headers. That takes a whole handshake, since a server may refuse
   * other requests before it has looked at their headers.
   */
  async tryHandshake(forwarded: Forwarded): Promise<void> {
    const context = this.#context;
    const peer = await this.#dialer.dial(undefined, forwarded);
    const greet = (modern: boolean) =>
      modern ? discover(context, peer) : initialize(context, peer, PLAIN_INITIALIZE_PARAMS);
    try {
      const modern = this.knownEra("legacy") === "modern";
      const first = await greet(modern);
      const reply = isDeclined(first) ? await greet(!modern) : first;
      if (reply.result) return;
      throw handshakeError(
        context,
        modern ? "server/discover" : "initialize",
        isDeclined(reply) ? first : reply,
      );
    } finally {
      void this.#dialer.hangUp(peer);
    }
  }

  /** Whether the server takes these headers on all the sessions of a seat. It rejects with the server's refusal. */
  async tryOnSeat(seat: string, forwarded: Forwarded): Promise<Verdict> {
    const verdicts = await Promise.all(
      this.#dialer.peersOf(seat).map(({ channel }) => channel.tryHeaders?.(forwarded)),
    );
    return verdicts.includes("lost") ? "lost" : verdicts.includes("accepted") ? "accepted" : "no session";
  }

  /** Resolves once the server that this one replaces has gone, and the era is not being looked for. */
  get prepared(): Promise<unknown> {
    return this.#preparing;
  }

  /** Asks for a sign of life on a connection that is in use. Undefined if there is none. */
  pulse(): Promise<Reply> | undefined {
    for (const peer of this.#dialer.peers) {
      const era = this.#eraOfPeer.get(peer);
      if (era) return pulse(this.#context, peer, era);
    }
    return undefined;
  }

  /** Rejects unless the server answers now. The connection stays as the spare. */
  async inspect(): Promise<void> {
    const era =
      this.#eras.servedIn("legacy") ?? (await this.#find("modern", undefined, PLAIN_INITIALIZE_PARAMS));
    await this.#attempt(undefined, async () => {
      const spare = this.#spare?.peer.open ? this.#spare : await this.#spareFor(undefined, undefined);
      const { failure } = await spare.pulse(era);
      // A legacy HTTP server refuses a request from outside a session, which shows that it is there.
      if (failure && !isRefusal(failure)) throw failure;
    });
  }

  /** Asks a server that was found to be modern whether it still is. If not, its era is found anew. */
  async stillModern(peer: Peer): Promise<boolean> {
    if (this.#context.settings.era !== "auto" || speaksModern(await discover(this.#context, peer)) !== false)
      return true;
    this.#eras.doubt("modern", true);
    return false;
  }

  changedEra(): BridgeError {
    const did = "no longer speaks the revision that it spoke";
    return serverFault(this.#context.name, "upstream_unavailable", did, { retryable: true });
  }

  /** From now on, a connection whose handshake is slow is ended. */
  drain(): void {
    this.#dialer.drain();
  }

  async close(): Promise<void> {
    await this.#dialer.close();
    await this.#eras.saved();
  }

  /**
   * Searches take turns, so that a later one can use what an earlier one found. Clients for whom the server
   * would be asked the very same share one, and do not each wait for it to fail.
   */
  async #find(wanted: Era, caller: string | undefined, initializeParams: Fields): Promise<Era> {
    const eras = this.#eras;
    await eras.recall();
    const known = eras.servedIn(wanted);
    if (known) return known;
    const owner = variesByCaller(this.#context.settings.target) ? caller : undefined;
    const key = JSON.stringify([wanted, owner, initializeParams.json]);
    const shared = this.#searches.get(key);
    if (shared) return shared;

    const opening = (params?: Fields) => this.#spareFor(owner, params);
    const ask = async () =>
      eras.servedIn(wanted) ?? findEra(wanted, { context: this.#context, eras, initializeParams, opening });
    const search = this.#lastSearch
      .then(() => eras.servedIn(wanted) ?? this.#withPlace(caller, () => this.#attempt(caller, ask)))
      .finally(() => this.#searches.delete(key));
    this.#searches.set(key, search);
    this.#lastSearch = search.catch(() => {});
    return search;
  }

  /** A search may start a process while others run, so it counts as a session. */
  async #withPlace<T>(caller: string | undefined, work: () => Promise<T>): Promise<T> {
    if (this.#context.settings.target.kind !== "command") return work();
    const place = await this.#limiter.admit(alwaysBusy(caller), this.#dialer.signal);
    return work().finally(place.release);
  }

  /** Probes while no client waits, and holds none up. The result is a fault that is worth a warning. */
  async #probeAhead(spare: Opening): Promise<BridgeError | undefined> {
    clearTimeout(this.#spareTimer);
    const reply = await spare.probe();
    // A client has come meanwhile, and its search takes over.
    if (this.#searches.size > 0) return undefined;
    this.#limitSpareLife();
    // A status alone may come from a proxy whose server is not up yet, so the first client asks again.
    if (reply.failure) return isRefusal(reply.failure) ? undefined : reply.failure;
    eraFromProbe({ context: this.#context, eras: this.#eras }, reply);
    return undefined;
  }

  #prepare<T>(work: () => Promise<T>): Promise<T> {
    const done = this.#preparing.then(() => clearTimeout(this.#spareTimer)).then(work);
    this.#preparing = done.catch(() => {}).then(() => this.#limitSpareLife());
    return done;
  }

  /** `#prepare` for work that shows whether the server can be reached. Failures are spaced out. */
  #attempt<T>(caller: string | undefined, work: () => Promise<T>): Promise<T> {
    return this.#prepare(async () => {
      await this.#backoffs.wait(caller ?? "", this.#dialer.signal);
      try {
        return await work();
      } catch (error) {
        await this.#dropSpare();
        this.#backoffs.failedToOpen(caller ?? "", BridgeError.from(error));
        throw unrun(error);
      }
    });
  }

  /** The connection ends if the handshake fails or the signal aborts. */
  async #shakeHands(
    opening: Opening,
    initializeParams: Fields | undefined,
    signal: AbortSignal,
  ): Promise<Handshaken> {
    const { peer } = opening;
    const hangUp = () => void this.#dialer.hangUp(peer);
    signal.addEventListener("abort", hangUp);
    try {
      signal.throwIfAborted();
      const initializeResult = await (initializeParams
        ? this.#enterLegacy(opening, initializeParams, signal)
        : this.#enterModern(opening, signal));
      this.#eraOfPeer.set(peer, initializeParams ? "legacy" : "modern");
      return { peer, initializeResult };
    } catch (error) {
      return await this.#dialer.drop(peer, error);
    } finally {
      signal.removeEventListener("abort", hangUp);
    }
  }

  async #enterLegacy(opening: Opening, initializeParams: Fields, signal: AbortSignal): Promise<Fields> {
    const reply = await opening.initialize(initializeParams);
    signal.throwIfAborted();
    if (!reply.result) {
      const refusesAll = doubtsLegacy(reply) && !(await acceptsPlainParams(opening, reply));
      signal.throwIfAborted();
      this.#eras.doubt("legacy", refusesAll);
      throw handshakeError(this.#context, "initialize", reply);
    }
    this.#eras.learn("legacy", true);
    return reply.result;
  }

  async #enterModern(opening: Opening, signal: AbortSignal): Promise<Fields> {
    if (this.#context.settings.era !== "auto") return Fields.EMPTY;
    const reply = await opening.probe();
    signal.throwIfAborted();
    const modern = speaksModern(reply);
    if (!modern) {
      // Some legacy servers exit on the probe, or answer it with an error of any kind.
      this.#eras.doubt("modern", modern === false || !reply.failure || !opening.peer.open);
      throw modern === false ? this.changedEra() : handshakeError(this.#context, "server/discover", reply);
    }
    this.#eras.learn("modern", true);
    this.#modernRevisions = modernRevisionsIn(reply) ?? MODERN;
    return Fields.EMPTY;
  }

  async #dial(caller: string | undefined): Promise<Opening> {
    return new Opening(this.#context, await this.#dialer.dial(caller), caller);
  }

  /** The spare, which is replaced first if it does not suit. */
  async #spareFor(caller: string | undefined, initializeParams: Fields | undefined): Promise<Opening> {
    this.#spare = this.#takeSpare(caller, initializeParams) ?? (await this.#dial(caller));
    return this.#spare;
  }

  /** The spare, if it suits. Either way there is none afterwards. */
  #takeSpare(caller: string | undefined, initializeParams: Fields | undefined): Opening | undefined {
    if (!this.#spare?.suits(caller, initializeParams)) void this.#dropSpare();
    const spare = this.#spare;
    this.#spare = undefined;
    return spare;
  }

  async #dropSpare(): Promise<void> {
    const spare = this.#spare;
    this.#spare = undefined;
    if (spare) await this.#dialer.hangUp(spare.peer);
  }

  #limitSpareLife(): void {
    clearTimeout(this.#spareTimer);
    if (this.#context.cluster.shared)
      this.#spareTimer = setTimeout(() => void this.#dropSpare(), SPARE_WITH_REPLICAS_MS).unref();
  }
}

/** Whether a refusal of `initialize` was about one client's params, and says nothing about the server's era. */
async function acceptsPlainParams(opening: Opening, refusal: Reply): Promise<boolean> {
  return !rulesOutLegacy(refusal) && (await opening.initialize(PLAIN_INITIALIZE_PARAMS)).result !== undefined;
}
