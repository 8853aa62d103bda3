import { initializeParamsFrom, Pipe } from "../adapters/pipe/pipe.ts";
import { ReverseSession } from "../adapters/reverse/session.ts";
import type { ServerCredentials } from "../auth/oauth/credentials.ts";
import type { ServerSettings } from "../config/settings.ts";
import type { Call, Handler, LegacyClient, LegacyService } from "../protocol/call.ts";
import type { Fields } from "../protocol/json/fields.ts";
import type { Reply } from "../protocol/message.ts";
import { within } from "../runtime/deadline.ts";
import type { Holdings } from "../telemetry/metrics.ts";
import type { Context } from "../upstream/context.ts";
import { access, ToolPolicy } from "./access.ts";
import { Admission } from "./admit.ts";
import type { Endpoint } from "./endpoint.ts";
import { observe } from "./observe.ts";
import { compose, type Next, type Stage } from "./pipeline.ts";
import { Placement } from "./placement.ts";
import { Server } from "./server.ts";
import { contextFor, credentialsFor, type Services } from "./services.ts";

/** How long the cancellations of a closing session's tasks get to reach the server. */
const GOODBYE_MS = 250;

/** One configured server as its clients see it: the pipeline, and what stands behind it. */
export class Route implements Endpoint {
  readonly name: string;
  readonly identity: string;
  readonly context: Context;
  readonly server: Server;
  readonly credentials: ServerCredentials | undefined;
  readonly #observe: Stage;
  readonly #admission: Admission;
  readonly #placement: Placement | undefined;
  /** Takes modern requests: a modern client's, and those that a legacy client's are turned into. */
  readonly #backend: Handler;
  readonly #pipeline: Next;
  readonly #sessions = new Set<LegacyService>();
  readonly #policy: ToolPolicy | undefined;
  #relaying = 0;

  constructor(name: string, settings: ServerSettings, services: Services) {
    const credentials = credentialsFor(name, settings, services);
    const metrics = services.metrics.server(name, () => this.holdings);
    this.context = contextFor(name, settings, services, { credentials, metrics });
    this.name = name;
    this.identity = this.context.identity;
    this.credentials = credentials;
    this.server = new Server(this.context);
    this.#policy = ToolPolicy.of(settings.tools);
    this.#observe = observe(this.context, services.traces);
    this.#admission = new Admission(this.context);
    this.#placement = services.cluster.shared ? new Placement(this.server, this.#admission) : undefined;
    this.#backend = this.#placement ?? this.server;
    this.#pipeline = compose([this.#observe, access(() => this.#policy), this.#admission.admit], (call) =>
      (call.session ?? this.#backend).handle(call),
    );
  }

  get holdings(): Holdings {
    const { limiter, legacy } = this.server;
    return {
      calls: this.#admission.calls + this.#relaying,
      listeners: this.#admission.listeners,
      sessions: limiter.size,
      parked: legacy.parking.size,
      tasks: this.context.tasks.used,
    };
  }

  /** How many calls have begun and are between two requests: parked ones, and tasks not yet collected. */
  get waiting(): number {
    const { parking, tasks } = this.server.legacy;
    return [...this.#sessions].reduce(
      (sum, { awaitedTasks }) => sum + awaitedTasks,
      parking.size + tasks.awaited,
    );
  }

  handle(call: Call): Promise<Reply> {
    return this.#pipeline(call);
  }

  refuse(call: Call, error: unknown): Promise<Reply> {
    return this.#observe(call, () => Promise.reject(error));
  }

  async openSession(client: LegacyClient, initialize: Fields): Promise<LegacyService> {
    const service =
      (await this.#pipe(client, initialize)) ?? new ReverseSession(client, this.#backend, this.context);
    this.#sessions.add(service);
    void service.closed.then(() => this.#sessions.delete(service));
    return service;
  }

  async carry(request: Promise<void>): Promise<void> {
    this.#relaying++;
    await request.finally(() => this.#relaying--);
  }

  fault(): Promise<string | undefined> {
    return this.server.health.fault();
  }

  /** Takes no new work from now on, and ends the listens. */
  drain(): void {
    this.#admission.drain();
    this.#placement?.drain();
  }

  async close(): Promise<void> {
    this.drain();
    // Closing a translated session cancels its tasks, which takes requests to the server.
    const translated = [...this.#sessions].filter((session) => session instanceof ReverseSession);
    for (const session of translated) session.close();
    await within(GOODBYE_MS, Promise.all(translated.map(({ closed }) => closed)));
    await this.server.close();
    this.#placement?.close();
    this.credentials?.close();
    this.context.metrics.close();
  }

  /** A direct pipe, if the server is a legacy one that gives each legacy client a session of its own. */
  async #pipe(client: LegacyClient, initialize: Fields): Promise<Pipe | undefined> {
    if (this.context.settings.sessions !== "per-caller") return undefined;
    const params = initializeParamsFrom(this.server, initialize);
    const era = await this.server.connector.verdict(client.caller.name, params);
    return era === "legacy" ? new Pipe(this.server, client, params) : undefined;
  }
}
