import { setImmediate as nextTurn } from "node:timers/promises";
import { initializeParamsFrom, Pipe } from "../adapters/pipe/pipe.ts";
import type { ServerCredentials } from "../auth/oauth/credentials.ts";
import type { ServerSettings } from "../config/settings.ts";
import type { Call, Handler, LegacyClient, LegacyService } from "../protocol/call.ts";
import type { Fields } from "../protocol/json/fields.ts";
import type { Reply } from "../protocol/message.ts";
import { LISTEN } from "../protocol/subscriptions.ts";
import { within } from "../runtime/deadline.ts";
import type { Holdings } from "../telemetry/metrics.ts";
import type { Context } from "../upstream/context.ts";
import { Gate } from "./admit.ts";
import { Guard } from "./observe.ts";
import { Placement } from "./placement.ts";
import { Server } from "./server.ts";
import { contextFor, credentialsFor, type Services } from "./services.ts";
import { Translated } from "./translated.ts";

const GOODBYE_MS = 250;

/** One configured server as its clients see it. */
export class Route implements Handler {
  readonly context: Context;
  readonly server: Server;
  readonly translated: Translated;
  readonly credentials: ServerCredentials | undefined;
  readonly #gate: Gate;
  readonly #guard: Guard;
  readonly #replicas: Placement | undefined;
  #passing = 0;

  constructor(name: string, settings: ServerSettings, services: Services) {
    const credentials = credentialsFor(name, settings, services);
    const metrics = services.metrics.server(name, () => this.holdings);
    this.context = contextFor(name, settings, services, { credentials, metrics });
    this.credentials = credentials;
    this.server = new Server(this.context);
    this.#gate = new Gate(this.context);
    this.#guard = new Guard(this.context, this.#gate, services.traces);
    this.translated = new Translated(this.context.limits);
    this.#replicas = services.cluster.shared ? new Placement(this.server, this.#gate) : undefined;
  }

  get holdings(): Holdings {
    const { limiter, legacy } = this.server;
    const { listeners } = this.#gate;
    const calls = this.#gate.calls + this.#passing;
    return {
      calls,
      listeners,
      sessions: limiter.size,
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
    return this.#guard.run(call.method, call.params, call.caller, call.era, (params) => {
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
    const initializeParams = initializeParamsFrom(this.server, initialize);
    if ((await this.server.connector.verdict(client.caller, initializeParams)) === "modern") return undefined;
    return new Pipe(this.server, client, initializeParams, this.#guard);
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
}
