import { hash } from "node:crypto";
import { MergeBackend } from "../adapters/merge/backend.ts";
import type { Member } from "../adapters/merge/member.ts";
import type { Call, Caller, LegacyClient, LegacyService } from "../protocol/call.ts";
import type { Reply } from "../protocol/message.ts";
import type { SessionRecord } from "../protocol/session-record.ts";
import type { Holdings } from "../telemetry/metrics.ts";
import { Admission } from "./admit.ts";
import type { Endpoint } from "./endpoint.ts";
import type { Observed } from "./observe.ts";
import { compose, Pipeline } from "./pipeline.ts";
import type { Route } from "./route.ts";
import type { Services } from "./services.ts";

/**
 * Several servers at one path. A request is observed once, here, under the name of the server that it went to.
 * That server's own policy and limits apply behind this pipeline.
 */
export class MergedRoute implements Endpoint {
  readonly name: string;
  readonly identity: string;
  /** Parked calls and tasks are their servers'. */
  readonly waiting = 0;
  readonly #own: Observed;
  readonly #backend: MergeBackend;
  readonly #admission: Admission;
  readonly #pipeline: Pipeline;
  #members = new Map<string, Route>();

  constructor(name: string, services: Services) {
    const log = services.log.child({ server: name });
    this.name = name;
    this.identity = hash("sha256", `merged ${name}`, "base64url").slice(0, 16);
    this.#own = { name, log, metrics: services.metrics.server(name, () => this.holdings) };
    this.#backend = new MergeBackend(this.identity, services.cluster, log, services.settings.timeouts.idleMs);

    const countTasks = () =>
      [...this.#members.values()].reduce((sum, { holdings }) => sum + holdings.tasks, 0);
    const tasks = {
      get used() {
        return countTasks();
      },
    };
    this.#admission = new Admission({
      limits: services.settings.limits,
      heldBytes: services.heldBytes,
      tasks,
    });
    this.#pipeline = new Pipeline(services, {
      observed: this.#own,
      memberNamed: (server) => this.#members.get(server)?.context,
      serve: compose([services.rate.count, this.#admission.admit], (call) =>
        (call.session ?? this.#backend).handle(call),
      ),
    });
  }

  get holdings(): Holdings {
    const { calls, listeners } = this.#admission;
    return { calls: calls + this.#pipeline.relaying, listeners, sessions: 0, parked: 0, tasks: 0 };
  }

  admits(caller: Caller): boolean {
    return this.#backend.members.some((member) => member.admits(caller));
  }

  handle(call: Call): Promise<Reply> {
    return this.#pipeline.handle({ ...call, routed: { server: undefined } });
  }

  refuse(call: Call, error: unknown): Promise<Reply> {
    return this.#pipeline.refuse(call, error);
  }

  async openSession(client: LegacyClient, record: SessionRecord): Promise<LegacyService> {
    return this.#backend.openSession(client, record);
  }

  carry(request: Promise<void>): Promise<void> {
    return this.#pipeline.carry(request);
  }

  /** It is ready whatever one of its servers does. */
  async fault(): Promise<undefined> {}

  /** `changed` names the servers whose settings or rules a reload has changed. */
  update(routes: readonly Route[], search: boolean, changed: readonly string[]): void {
    const before = this.#backend;
    const members = routes.map(({ member }) => member);
    const same = (member: Member, at: number) =>
      member === before.members[at] && !changed.includes(member.name);
    if (search === before.search && members.length === before.members.length && members.every(same)) return;
    this.#members = new Map(routes.map((route) => [route.name, route]));
    this.#backend.update(members, search);
  }

  drain(): void {
    this.#admission.drain();
  }

  handOver(lingerMs: number): void {
    this.#admission.drain(lingerMs);
  }

  async close(): Promise<void> {
    this.drain();
    await this.#backend.close();
    this.#own.metrics.close();
  }
}
