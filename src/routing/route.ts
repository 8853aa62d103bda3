import { hash } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import { createCredentials, type ServerCredentials } from "../auth/credentials.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { ServerSettings, Settings } from "../config/settings.ts";
import type { Call, Handler, LegacyClient, LegacyService } from "../protocol/call.ts";
import type { Fields } from "../protocol/fields.ts";
import { canonical } from "../protocol/json.ts";
import { failed, type Reply } from "../protocol/message.ts";
import { Quota } from "../protocol/quota.ts";
import type { Era } from "../protocol/revisions.ts";
import { LISTEN } from "../protocol/subscriptions.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Holdings, Metrics, Outcome } from "../telemetry/metrics.ts";
import type { Traces } from "../telemetry/traces.ts";
import { within } from "../transport/within.ts";
import type { Context } from "../upstream/context.ts";
import { Server } from "../upstream/server.ts";
import { Gate } from "./gate.ts";
import { greetingFrom, Pipe } from "./pipe.ts";
import { ToolPolicy } from "./policy.ts";
import { Replicas } from "./replicas.ts";
import { Translated } from "./translated.ts";

const GOODBYE_MS = 250;

/** What all routes of a bridge share. */
export interface Services {
  readonly settings: Omit<Settings, "servers">;
  readonly authenticated: boolean;
  readonly heldBytes: Quota;
  readonly cluster: Cluster;
  readonly log: Logger;
  readonly metrics: Metrics;
  readonly traces: Traces;
}

/** One configured server as its clients see it. */
export class Route implements Handler {
  readonly context: Context;
  readonly server: Server;
  readonly translated: Translated;
  readonly credentials: ServerCredentials | undefined;
  readonly #traces: Traces;
  readonly #policy: ToolPolicy | undefined;
  readonly #gate: Gate;
  #passing = 0;
  readonly #replicas: Replicas | undefined;

  constructor(name: string, settings: ServerSettings, services: Services) {
    const { authenticated, heldBytes, cluster } = services;
    const { timeouts, limits, listen, credentialsKey } = services.settings;
    const { target, oauth, sessions } = settings;
    const log = services.log.child({ server: name });
    const interactive = listen === "stdio";
    const credentials =
      target.kind === "url"
        ? createCredentials({
            name,
            url: new URL(target.url),
            oauth,
            interactive,
            cluster,
            credentialsKey,
            log,
          })
        : undefined;
    const identity = hash("sha256", canonical([name, target, sessions]), "base64url").slice(0, 16);
    const metrics = services.metrics.server(name, () => this.holdings);
    this.context = {
      name,
      identity,
      settings,
      timeouts,
      limits,
      authenticated,
      heldBytes,
      tasks: new Quota("tasks", limits.tasks, limits.tasksPerCaller),
      credentials,
      cluster,
      log,
      metrics,
    };
    this.credentials = credentials;
    this.server = new Server(this.context);
    this.#traces = services.traces;
    this.#policy = ToolPolicy.of(settings.tools);
    this.#gate = new Gate(this.context);
    this.translated = new Translated(limits);
    this.#replicas = cluster.shared ? new Replicas(this.server, this.#gate) : undefined;
  }

  get holdings(): Holdings {
    const { room, legacy } = this.server;
    const { listeners } = this.#gate;
    const calls = this.#gate.calls + this.#passing;
    return {
      calls,
      listeners,
      sessions: room.size,
      parked: legacy.parking.size,
      tasks: this.context.tasks.used,
    };
  }

  /**
   * How many calls have begun and may be between two requests: parked ones, tasks not yet collected,
   * and translated ones.
   */
  get waiting(): number {
    const { parking, tasks } = this.server.legacy;
    return parking.size + tasks.awaited + this.translated.calls;
  }

  /** It never rejects. */
  handle(call: Call): Promise<Reply> {
    const handler = this.#replicas ?? this.server;
    return this.#guard(call.method, call.params, call.caller, call.era, (params) => {
      const sent = params === call.params ? call : { ...call, params };
      return call.method === LISTEN
        ? this.#gate.listen(sent, (listen) => handler.handle(listen))
        : handler.handle(sent);
    });
  }

  /**
   * A direct pipe for a legacy client with this `initialize`, if the server is one that gives each its
   * own session.
   */
  async pipe(client: LegacyClient, initialize: Fields): Promise<LegacyService | undefined> {
    if (this.context.settings.sessions !== "per-caller") return undefined;
    const greeting = greetingFrom(this.server, initialize);
    if ((await this.server.connector.verdict(client.caller, greeting)) === "modern") return undefined;
    return new Pipe(this.server, client, greeting, (method, params, send) =>
      this.#guard(method, params, client.caller, "legacy", send),
    );
  }

  /** Counts as in flight a request that only passes through this replica. */
  async carry(request: Promise<void>): Promise<void> {
    this.#passing++;
    await request.finally(() => this.#passing--);
  }

  /** Takes no new work from now on, and ends the listens. */
  drain(): void {
    this.#gate.drain();
    this.#replicas?.drain();
  }

  async close(): Promise<void> {
    this.drain();
    // Closing a translated client cancels its tasks, which takes requests to the server.
    this.translated.close();
    await nextTurn();
    await within(GOODBYE_MS, this.#gate.idle());
    await this.server.close();
    this.#replicas?.close();
    this.credentials?.close();
    this.context.metrics.close();
  }

  /** Everything that both eras have in common: tool policy, limits, metrics and traces. */
  async #guard(
    method: string,
    params: Fields,
    caller: string,
    era: Era,
    send: (params: Fields) => Promise<Reply>,
  ): Promise<Reply> {
    const started = performance.now();
    const span = this.#traces.start(this.context.name, method, params);
    let counted = false;
    let reply: Reply;
    try {
      if (method === "tools/call") this.#policy?.check(params);
      // A listen is counted as one, where it is served.
      if (method !== LISTEN) this.#gate.enter(method, params, caller);
      counted = method !== LISTEN;
      reply = await send(span.params);
      if (this.#policy && method === "tools/list") reply = this.#policy.filter(reply);
    } catch (error) {
      reply = failed(error);
    }
    if (counted) this.#gate.leave(params, caller);
    span.end(reply);
    this.#report(method, era, reply, performance.now() - started);
    return reply;
  }

  #report(method: string, era: Era, reply: Reply, ms: number): void {
    const { metrics, log } = this.context;
    const outcome = outcomeOf(reply);
    metrics.request(method, era, outcome, ms);
    if (reply.failure?.reason === "internal") log.error({ err: reply.failure }, "a request failed");
    else if (log.isLevelEnabled("debug")) {
      log.debug(
        { method: method.slice(0, 100), era, outcome, reason: reply.failure?.reason, ms: Math.round(ms) },
        "request",
      );
    }
  }
}

function outcomeOf({ result, failure }: Reply): Outcome {
  if (!result) return failure ? (failure.reason === "cancelled" ? "cancelled" : "failed") : "error";
  const resultType = result.get("resultType");
  return resultType === '"input_required"' ? "input_required" : resultType === '"task"' ? "task" : "ok";
}
