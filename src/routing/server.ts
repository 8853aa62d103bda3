import { Forward } from "../adapters/forward/forward.ts";
import { Pool } from "../adapters/forward/pool.ts";
import { initializeParamsFrom, Pipe } from "../adapters/pipe/pipe.ts";
import { variesByCaller } from "../config/server.ts";
import type { Call, Credential, Handler, LegacyClient } from "../protocol/call.ts";
import { BridgeError } from "../protocol/errors.ts";
import { failed, type Reply } from "../protocol/message.ts";
import type { Era } from "../protocol/revisions.ts";
import type { SessionRecord } from "../protocol/session-record.ts";
import { Backoffs } from "../runtime/backoff.ts";
import type { Verdict } from "../transport/channel.ts";
import { Connector } from "../upstream/connect/connector.ts";
import { Health } from "../upstream/connect/health.ts";
import { type Context, startsOnDemand } from "../upstream/context.ts";
import { unknownHandle } from "../upstream/handles.ts";
import { ModernUpstream } from "../upstream/modern/upstream.ts";
import type { RunningTask } from "../upstream/outcomes.ts";
import { Handover } from "../upstream/sessions/handover.ts";
import { SessionLimiter } from "../upstream/sessions/limiter.ts";
import type { ServerParts } from "../upstream/sessions/session.ts";
import { isFor, maySucceed } from "../upstream/subject.ts";
import { continues } from "./admit.ts";

const ERAS: readonly Era[] = ["modern", "legacy"];

/** A session that only one replica may have. */
export interface SessionAffinity {
  readonly key: string;
  /** Whether this replica still has it. */
  inUse(): boolean;
}

/** One configured server, of either era or both, behind the modern interface. */
export class Server implements Handler {
  readonly context: Context;
  readonly connector: Connector;
  readonly #parts: ServerParts;
  readonly #limiter: SessionLimiter;
  readonly #health: Health;
  readonly #pool: Pool;
  readonly #legacy: Forward;
  readonly #modern: ModernUpstream;

  constructor(context: Context) {
    this.context = context;
    const { target } = context.settings;
    const backoffs = new Backoffs({ remote: target.kind === "url", variesByCaller: variesByCaller(target) });
    this.#limiter = new SessionLimiter(context);
    this.connector = new Connector(context, backoffs, this.#limiter);
    this.#parts = {
      context,
      connector: this.connector,
      limiter: this.#limiter,
      backoffs,
      handover: Handover.of(context),
    };
    this.#health = new Health(this.#parts);
    this.#pool = new Pool(this.#parts);
    this.#legacy = new Forward(context, this.#pool);
    this.#modern = new ModernUpstream(this.#parts);
  }

  get closed(): boolean {
    return this.connector.closed;
  }

  get connected(): boolean {
    return this.connector.connected;
  }

  /** How many lines or events of the server's were no message. */
  get noise(): number {
    return this.connector.noise;
  }

  /** The eras in which clients are served, as far as that is known. */
  get eras(): Era[] {
    const served = ERAS.map(this.connector.knownEra);
    return ERAS.filter((era) => served.includes(era));
  }

  get holdings(): { sessions: number; parked: number; waiting: number } {
    return { sessions: this.#limiter.size, parked: this.#legacy.parked, waiting: this.#legacy.waiting };
  }

  holdsParked(caller: string, handle: string): boolean {
    return this.#legacy.holdsParked(caller, handle);
  }

  holdsTask(id: string): boolean {
    return this.#legacy.holdsTask(id);
  }

  takeUpTask(call: Call, id: string, running: RunningTask): Promise<void> {
    // The session is resumed with this credential, so the server sees it on the same session.
    const { name, credential } = call.caller;
    if (!isFor(running.subject, credential)) throw unknownHandle("taskId");
    if (credential) this.context.seats?.open(name, credential);
    return this.#legacy.takeUpTask(call, id, running);
  }

  /** Why it does not answer, or undefined if it does. */
  fault(): Promise<string | undefined> {
    return this.#health.fault();
  }

  /** The start-up check. A failure is logged, and the first call tries again. */
  warm(): void {
    if (startsOnDemand(this.context)) return;
    this.connector.warm().catch((error) => {
      if (this.connector.closed) return;
      const failure = BridgeError.from(error);
      this.context.notes.failed(failure);
      this.context.log.warn({ reason: failure.reason }, failure.message);
    });
  }

  /** The era in which a call is served. Undefined until `eraFor` has found that out. */
  knownEra(call: Call): Era | undefined {
    return this.connector.knownEra(call.era);
  }

  eraFor(call: Call): Promise<Era> {
    return this.connector.eraFor(call.era, call.caller.name, this.#pool.initializeParamsFor(call));
  }

  async handle(call: Call): Promise<Reply> {
    const { credential } = call.caller;
    if (credential) await this.#takeSeat(call, credential);
    const era = this.knownEra(call) ?? (await this.eraFor(call));
    let reply: Reply;
    try {
      reply = await this.#handlerOf(era).handle(call);
    } catch (error) {
      reply = failed(error);
    }
    // If the call has not run and its era is in doubt, the server may have been replaced by one of the
    // other era.
    if (!reply.failure?.retryable || this.knownEra(call) === era) return reply;
    const now = await this.eraFor(call);
    return now === era ? reply : this.#handlerOf(now).handle(call);
  }

  /** A direct pipe, if the server speaks the legacy era and gives each legacy client a session of its own. */
  async pipe(client: LegacyClient, record: SessionRecord): Promise<Pipe | undefined> {
    if (!this.context.mode.perCaller) return undefined;
    const params = initializeParamsFrom(this.#parts, record.initialize);
    const era = await this.connector.eraFor("legacy", client.caller.name, params);
    return era === "legacy" ? new Pipe(this.#parts, client, record, params) : undefined;
  }

  /** Whether the server takes a credential on all the sessions of a seat. It rejects with the server's refusal. */
  async tryOnSeat(seat: string, credential: Credential): Promise<Verdict> {
    const forwarded = this.context.seats?.forwarded(() => credential);
    return forwarded ? this.connector.tryOnSeat(seat, forwarded) : "no session";
  }

  /** The session that a call needs, if it must be the same one whichever replica takes the call. */
  affinityOf(call: Call): SessionAffinity | undefined {
    const caller = call.caller.name;
    const { mode, settings } = this.context;
    if (mode.runsOnce) return { key: "single", inUse: () => this.#limiter.size > 0 };
    if (this.knownEra(call) === "modern") {
      const own = this.#modern.perCaller && settings.target.kind === "command";
      return own ? { key: JSON.stringify([caller]), inUse: () => this.#modern.has(caller) } : undefined;
    }
    if (mode.pooled) return undefined;
    const capabilities = this.#pool.capabilitiesFor(call.profile);
    return {
      key: JSON.stringify(caller) + capabilities,
      inUse: () => this.#pool.has(caller, capabilities),
    };
  }

  /** Takes the place of a server whose settings have changed. */
  succeed(earlier: Server): void {
    this.#pool.succeed(earlier.#pool);
  }

  /** Ends the connections that a login had opened, after its logout: a caller's, or with a shared login all. */
  disconnect(caller: string | undefined, why: BridgeError): void {
    this.context.log.info({ caller }, "closed the connections of a login that has been logged out");
    this.#limiter.evictAll("loggedOut", why, caller);
  }

  endSessions(): void {
    this.#limiter.clear();
  }

  /** Calls that wait for a slow handshake are refused, so that they do not hold up a stop. */
  drain(): void {
    this.connector.drain();
  }

  /** Leaves to other replicas the sessions that can go now. Says whether the rest can follow in time. */
  handOver(): boolean {
    const { handover } = this.#parts;
    if (!handover) return false;
    handover.leaving = true;
    this.#pool.handOver();
    return true;
  }

  async close(): Promise<void> {
    this.#parts.handover?.close();
    this.#limiter.close();
    this.#legacy.close();
    this.#modern.close();
    await Promise.all([this.connector.close(), this.#pool.close()]);
  }

  /**
   * Makes the call's credential that of its seat. A retry's answers reach a legacy server only after the client
   * has stopped waiting for a status, so for those even the same credential is tried again: it may have expired.
   */
  async #takeSeat(call: Call, credential: Credential): Promise<void> {
    const { seats } = this.context;
    const seat = call.caller.name;
    const own = seat === credential.seat;
    if (own) seats?.open(seat, credential);
    const present = seats?.credentialOn(seat);
    const same = present?.key === credential.key;
    if (same && !(continues(call) && this.knownEra(call) === "legacy")) return;
    const unknown = () => unknownHandle(call.params.has("requestState") ? "requestState" : "taskId");
    if (!own && !(present && maySucceed(present, credential))) throw unknown();
    const verdict = await this.tryOnSeat(seat, credential);
    if (verdict !== "accepted" && !same && !own) throw unknown();
    seats?.give(seat, credential);
  }

  #handlerOf(era: Era): Handler {
    return era === "modern" ? this.#modern : this.#legacy;
  }
}
