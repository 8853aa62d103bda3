import { Forward } from "../adapters/forward/forward.ts";
import type { Call, Handler } from "../protocol/call.ts";
import { BridgeError } from "../protocol/errors.ts";
import { failed, type Reply } from "../protocol/message.ts";
import type { Era } from "../protocol/revisions.ts";
import { Backoffs } from "../upstream/connect/backoff.ts";
import { Connector } from "../upstream/connect/connector.ts";
import { Health } from "../upstream/connect/health.ts";
import { type Context, startsOnDemand } from "../upstream/context.ts";
import { ModernUpstream } from "../upstream/modern/upstream.ts";
import { SessionLimiter } from "../upstream/sessions/limiter.ts";
import type { ServerParts } from "../upstream/sessions/link.ts";

/** A session that only one replica may have. */
export interface SessionAffinity {
  readonly key: string;
  /** Whether this replica still has it. */
  inUse(): boolean;
}

/** One configured server, of either era, behind the modern interface. */
export class Server implements Handler, ServerParts {
  readonly context: Context;
  readonly connector: Connector;
  readonly limiter: SessionLimiter;
  readonly backoffs = new Backoffs();
  readonly health: Health;
  readonly legacy: Forward;
  readonly modern: ModernUpstream;

  constructor(context: Context) {
    this.context = context;
    this.connector = new Connector(context);
    this.limiter = new SessionLimiter(context);
    this.health = new Health(this);
    this.legacy = new Forward(this);
    this.modern = new ModernUpstream(this);
  }

  /**
   * The start-up check, once the server's earlier self is `gone`. A failure is logged, and the first
   * call tries again.
   */
  warm(gone: Promise<unknown>): void {
    this.connector.waitFor(gone);
    if (startsOnDemand(this.context)) return;
    this.connector.warm().catch((error) => {
      const { reason, message } = BridgeError.from(error);
      if (!this.connector.closed) this.context.log.warn({ reason }, message);
    });
  }

  eraFor(call: Call): Era | Promise<Era> {
    return (
      this.connector.era ??
      this.connector.verdict(call.caller.name, this.legacy.pool.initializeParamsFor(call))
    );
  }

  async handle(call: Call): Promise<Reply> {
    const era = this.connector.era ?? (await this.eraFor(call));
    let reply: Reply;
    try {
      reply = await this[era].handle(call);
    } catch (error) {
      reply = failed(error);
    }
    // The verdict has failed, and the call has not run: the server may have been replaced by one of
    // the other era.
    if (!reply.failure?.retryable || this.connector.era === era) return reply;
    const now = await this.eraFor(call);
    return now === era ? reply : this[now].handle(call);
  }

  /** The session that a call needs, if it must be the same one whichever replica takes the call. */
  affinityOf({ caller: { name: caller }, profile }: Call, era: Era | undefined): SessionAffinity | undefined {
    const { sessions, target } = this.context.settings;
    if (sessions === "single") return { key: "single", inUse: () => this.limiter.size > 0 };
    if (era === "modern") {
      const own = this.modern.perCaller && target.kind === "command";
      return own ? { key: JSON.stringify([caller]), inUse: () => this.modern.has(caller) } : undefined;
    }
    if (sessions === "shared") return undefined;
    const capabilities = this.legacy.pool.capabilitiesFor(profile);
    return {
      key: JSON.stringify(caller) + capabilities,
      inUse: () => this.legacy.pool.has(caller, capabilities),
    };
  }

  async close(): Promise<void> {
    this.limiter.close();
    this.legacy.close();
    this.modern.close();
    await this.connector.dialer.close();
  }
}
