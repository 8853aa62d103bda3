import { isDeepStrictEqual } from "node:util";
import { initializeCall } from "../adapters/legacy-session.ts";
import type { Member } from "../adapters/merge/member.ts";
import { prefixOf } from "../config/merged.ts";
import type { ServerSettings } from "../config/settings.ts";
import type { Call, Caller, Handler, LegacyClient, LegacyService } from "../protocol/call.ts";
import { canonical } from "../protocol/json/bytes.ts";
import { Fields } from "../protocol/json/fields.ts";
import { failed, notification, type Reply } from "../protocol/message.ts";
import type { SessionRecord } from "../protocol/session-record.ts";
import { CHANGING_LISTS } from "../protocol/subscriptions.ts";
import { within } from "../runtime/deadline.ts";
import { lazy } from "../runtime/lazy.ts";
import { Stop } from "../runtime/stop.ts";
import type { Holdings } from "../telemetry/metrics.ts";
import type { Context } from "../upstream/context.ts";
import { subjectOf } from "../upstream/subject.ts";
import { Access, noSuchServer } from "./access/access.ts";
import type { Rules } from "./access/rules.ts";
import { BegunTasks } from "./access/tasks.ts";
import { requireReadOnly } from "./access/tools.ts";
import { Admission } from "./admit.ts";
import type { Endpoint } from "./endpoint.ts";
import { Forwarding } from "./forwarded/forwarding.ts";
import type { RouteLogin, routeLoginFor } from "./login/route-login.ts";
import { compose, Pipeline } from "./pipeline.ts";
import { Placement } from "./placement.ts";
import { Server } from "./server.ts";
import { contextFor, type Services } from "./services.ts";
import type { Next } from "./stage.ts";

/** How long the cancellations of a closing session's tasks get to reach the server. */
const GOODBYE_MS = 250;

/** The settings that a running server can take up. A change to any other restarts it. */
const LIVE_KEYS = { tools: 0, asks: 0, prefix: 0, poolSize: 0, taskAfterMs: 0, taskOnly: 0 };

const loadReverse = lazy(() =>
  Promise.all([import("../adapters/reverse/session.ts"), import("../adapters/reverse/saved-tasks.ts")]),
);

/** One configured server as its clients see it: the pipeline, and what stands behind it. */
export class Route implements Endpoint {
  readonly name: string;
  readonly identity: string;
  readonly context: Context;
  readonly server: Server;
  readonly login: RouteLogin;
  readonly forwarding: Forwarding | undefined;
  /** The same server, as merged endpoints use it. */
  readonly member: Member;

  readonly #access: Access;
  readonly #tasks: BegunTasks;
  readonly #admission: Admission;
  readonly #placement: Placement | undefined;
  /** Takes modern requests: a modern client's, and those that a legacy client's are turned into. */
  readonly #backend: Handler;
  readonly #pipeline: Pipeline;

  readonly #sessions = new Map<
    LegacyService,
    { client: LegacyClient; record: SessionRecord; piped: boolean }
  >();
  readonly #closing = new Stop();

  /** A remote server needs `loginFor`. */
  constructor(name: string, settings: ServerSettings, services: Services, loginFor?: typeof routeLoginFor) {
    this.login = loginFor?.(name, settings, services, {
      admit: (call, next) => this.#admission.admit(call, next),
      disconnect: (caller, why) => this.server.disconnect(caller, why),
    }) ?? { stages: [] };
    const { logins } = this.login;
    const metrics = services.metrics.server(name, () => this.holdings);
    this.context = contextFor(name, settings, services, { logins, metrics, closing: this.#closing });
    this.name = name;
    this.identity = this.context.identity;
    this.server = new Server(this.context);

    this.#admission = new Admission(this.context);
    this.#placement = services.cluster.shared
      ? new Placement(this.server, this.#admission, services.callerSeal)
      : undefined;
    this.#backend = this.#placement ?? this.server;
    this.forwarding = Forwarding.of(this.server);
    this.#tasks = new BegunTasks({
      forbids: (call) => this.#access.forbids(call),
      send: (call) => dispatch(call),
      log: this.context.log,
    });
    const dispatch: Next = compose([this.#tasks.note, this.forwarding?.seat], (call) => {
      const reply = (call.session ?? this.#backend).handle(call);
      return call.method === "tools/list" ? this.context.notes.keepTools(call.params, reply) : reply;
    });
    const { admit } = this.#admission;
    this.#access = new Access({
      server: name,
      tools: settings.tools,
      rules: services.rules,
      requireReadOnly: compose([admit], (call) => requireReadOnly(call, dispatch)),
    });
    const stages = [...this.login.stages, this.#access.decide, admit];
    const serve = compose([this.#access.exists, services.rate.count, ...stages], dispatch);

    this.#pipeline = new Pipeline(services, { observed: this.context, serve });
    this.member = this.#asMember(compose(stages, dispatch), compose(this.login.stages, dispatch));
  }

  get holdings(): Holdings {
    const { sessions, parked } = this.server.holdings;
    return {
      calls: this.#admission.calls + this.#pipeline.relaying,
      listeners: this.#admission.listeners,
      sessions,
      parked,
      tasks: this.context.tasks.used,
    };
  }

  /** How many calls have begun and are between two requests: parked ones, and tasks not yet collected. */
  get waiting(): number {
    let waiting = this.server.holdings.waiting;
    for (const session of this.#sessions.keys()) waiting += session.awaitedTasks;
    return waiting;
  }

  admits(caller: Caller): boolean {
    return !this.#access.restricts || this.#access.permitOf(caller) !== undefined;
  }

  handle(call: Call): Promise<Reply> {
    return this.#pipeline.handle(this.forwarding?.named(call) ?? call);
  }

  refuse(call: Call, error: unknown): Promise<Reply> {
    return this.#pipeline.refuse(call, error);
  }

  openSession(client: LegacyClient, record: SessionRecord): Promise<LegacyService> {
    const permit = this.#access.permitOf(client.caller);
    if (!permit) return Promise.reject(noSuchServer());
    record.subject = subjectOf(client.caller.credential);
    // The record may have been made under other rules.
    if (!permit.content) record.subscriptions.clear();
    const open = () => this.#openService(client, record);
    return this.login.openSession?.(client, record, open) ?? open();
  }

  carry(request: Promise<void>): Promise<void> {
    return this.#pipeline.carry(request);
  }

  fault(): Promise<string | undefined> {
    return this.server.fault();
  }

  /** Takes new settings, unless they change how the server is started or reached. Says whether it did. */
  reconfigure(settings: ServerSettings): boolean {
    const before = this.context.settings;
    if (!isDeepStrictEqual({ ...before, ...LIVE_KEYS }, { ...settings, ...LIVE_KEYS })) return false;
    this.context.settings = settings;
    if (isDeepStrictEqual(before.tools, settings.tools)) return true;
    this.#access.setTools(settings.tools);
    void this.#tasks.review();
    const [tools] = CHANGING_LISTS;
    this.#access.announce(tools);
    for (const { client } of this.#sessions.values()) client.notify(notification(tools.method));
    return true;
  }

  /** Takes up new rules, and tells the clients whose rights they change. */
  setRules(rules: Rules): void {
    const changed = this.#access.setRules(rules);
    if (!changed) return;
    void this.#tasks.review();
    for (const [service, { client, record }] of this.#sessions) {
      if (!changed(client.caller)) continue;
      const permit = this.#access.permitOf(client.caller);
      if (!permit) client.end();
      else for (const { method } of CHANGING_LISTS) client.notify(notification(method));
      if (permit?.content === false) unsubscribeAll(service, client, record);
    }
  }

  /** Tells those who listen that every list may have changed, since another server takes this one's place. */
  announceSuccessor(): void {
    for (const list of CHANGING_LISTS) this.#access.announce(list);
  }

  /** Takes no new work from now on, and ends the listens. */
  drain(): void {
    this.#admission.drain();
    this.server.drain();
    this.#placement?.drain(false);
  }

  /** The drain of a replica that stops. Each time it is called, the sessions that can go now go to the others. */
  handOver(lingerMs: number): void {
    this.#admission.drain(lingerMs);
    this.server.drain();
    this.#placement?.drain(this.server.handOver());
  }

  async close(): Promise<void> {
    this.#admission.drain();
    this.server.drain();
    const lost = { calls: this.#admission.calls, parkedCallsAndTasks: this.waiting };
    if (lost.calls + lost.parkedCallsAndTasks > 0)
      this.context.log.warn(lost, "ended work that was not finished");
    this.#closing.abort();
    // Closing a translated session cancels its tasks, which takes requests to the server.
    const translated = [...this.#sessions].flatMap(([session, { piped }]) => (piped ? [] : session));
    for (const session of translated) session.close();
    await within(GOODBYE_MS, Promise.all(translated.map(({ closed }) => closed)));
    await this.server.close();
    this.#placement?.close();
    this.login.logins?.close?.();
    this.context.metrics.close();
  }

  /** On a merged endpoint a missing login shows as the tool `connect`, even if all callers share that login. */
  #asMember(serve: Next, consult: Next): Member {
    const { name, context } = this;
    const { shared, logins } = this.login;
    const ahead = [this.#access.exists, ...(shared ? [shared.stage] : [])];
    const admission = this.#admission;
    return {
      name,
      get prefix() {
        return prefixOf(name, context.settings);
      },
      get closing() {
        return admission.draining;
      },
      serve: compose(ahead, serve),
      consult: compose(ahead, consult),
      screen: async (call, answer) => this.#access.decide(call, answer),
      hidesTool: (call) => this.#access.hidesTool(call),
      admits: (caller) => this.admits(caller),
      openSession: (client, record) => {
        const open = () => this.openSession(client, record);
        return shared?.openSession(client, record, open) ?? open();
      },
      async listsDependOn(caller) {
        const { settings } = context;
        // Such a server is the program's own code, which changes while its settings stay the same.
        if (settings.target.kind === "in-process") return undefined;
        const directory = (settings.target.kind === "command" && settings.target.cwd) || process.cwd();
        return canonical([name, settings, directory, await logins?.digest(caller.name)]);
      },
    };
  }

  async #openService(client: LegacyClient, record: SessionRecord): Promise<LegacyService> {
    const pipe = await this.server.pipe(this.forwarding?.forPipe(client) ?? client, record);
    const service =
      pipe ?? (await this.#translate(this.forwarding?.forTranslation(client) ?? client, record));
    this.#sessions.set(service, { client, record, piped: pipe !== undefined });
    void service.closed.then(() => this.#sessions.delete(service));
    return service;
  }

  async #translate(client: LegacyClient, record: SessionRecord): Promise<LegacyService> {
    const [{ ReverseSession }, { SavedTasks }] = await loadReverse();
    const { context } = this;
    const moves = context.cluster.shared && record.origin !== "connection";
    const options = moves ? { ...context, savedTasks: new SavedTasks(context, record) } : context;
    return new ReverseSession(client, this.#backend, options);
  }
}

/** Ends a session's subscriptions to resources, in its client's name. */
function unsubscribeAll(service: LegacyService, { caller }: LegacyClient, record: SessionRecord): void {
  const call = { ...initializeCall(record, caller, new Stop()), method: "resources/unsubscribe" };
  for (const uri of record.subscriptions)
    void service.handle({ ...call, params: Fields.of({ uri }) }).catch(failed);
  record.subscriptions.clear();
}
