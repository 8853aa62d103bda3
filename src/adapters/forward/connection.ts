import type { Call } from "../../protocol/call.ts";
import { serverFault } from "../../protocol/errors.ts";
import type { Json } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import {
  type Id,
  INITIALIZED,
  type Notification,
  notification,
  PROGRESS,
  type Reply,
  TASK_STATUS,
} from "../../protocol/message.ts";
import { LOG_LEVELS, Meta } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import { checkParamHeaders } from "../../protocol/mirror.ts";
import { tell } from "../../protocol/notifications.ts";
import { requireTasks } from "../../protocol/profile.ts";
import { type Features, LEGACY, negotiate } from "../../protocol/revisions.ts";
import { changedBy, RESOURCE_UPDATED } from "../../protocol/subscriptions.ts";
import {
  legacyParams,
  modernReply,
  runsTasks,
  unknownNameAsParams,
} from "../../protocol/translate/to-modern.ts";
import { REAL_CLOCK } from "../../runtime/clock.ts";
import { ChurnMap } from "../../runtime/collections.ts";
import type { Deadline, Peer } from "../../transport/peer.ts";
import { Catalog, PLAIN_TOOL, type ToolFacts } from "../../upstream/catalog.ts";
import { type Context, deadline, mixesCallers } from "../../upstream/context.ts";
import type { RunningTask } from "../../upstream/outcomes.ts";
import type { Reached } from "../../upstream/sessions/handover.ts";
import type { AskHistory } from "./ask-history.ts";
import { Attempt, type ConnectionParts } from "./attempt.ts";
import { Barrier } from "./barrier.ts";
import { Bystanders } from "./bystanders.ts";
import { Floor } from "./floor.ts";
import { Lists, type SharedPages } from "./lists.ts";
import type { OpenCall } from "./open-call.ts";
import { Questions, taskNamedBy } from "./questions.ts";
import { Roots, type RootsSource } from "./roots.ts";
import { type Completions, requiredVisits, visitAndRerun } from "./url-elicitation.ts";

const SET_LEVEL_MS = 2000;

/** What a connection has from its session. */
interface Surroundings {
  readonly history: AskHistory;
  readonly pages: SharedPages;
  readonly roots: RootsSource;
  /** Takes the notifications that belong to no call. */
  readonly broadcast: (message: Notification) => void;
}

/** One initialised connection to a legacy server, serving modern calls. */
export class LegacyConnection implements ConnectionParts {
  readonly context: Context;
  readonly peer: Peer;
  /** The result of `initialize`. */
  readonly initializeResult: Fields;
  readonly capabilities: Fields;
  readonly features: Features;
  readonly floor: Floor<Attempt>;
  readonly barrier: Barrier;
  readonly attempts = new ChurnMap<Id, Attempt>();
  readonly tasks = new Map<string, Attempt>();
  readonly bystanders = new Bystanders();
  readonly portableId: string | undefined;
  nextPoll = 0;

  readonly #serverInfo: Json | undefined;
  readonly #runsTasks: boolean;
  readonly #mixesCallers: boolean;
  readonly #deadline: Deadline;
  readonly #lists: Lists;
  readonly #catalog: Catalog | undefined;
  readonly #roots: Roots;
  readonly #questions: Questions;
  readonly #completions: Completions = new Set();
  readonly #broadcast: (message: Notification) => void;
  #level: { readonly rank: number; readonly set: Promise<unknown> } | undefined;

  constructor(
    context: Context,
    { peer, initializeResult, portable }: Reached,
    { history, pages, roots, broadcast }: Surroundings,
  ) {
    this.context = context;
    this.peer = peer;
    this.portableId = portable?.id;
    this.initializeResult = initializeResult;
    this.capabilities = initializeResult.object("capabilities") ?? Fields.EMPTY;
    this.features = LEGACY[negotiate(initializeResult.string("protocolVersion"))];
    this.barrier = new Barrier(peer);
    this.floor = new Floor(history, REAL_CLOCK, this.barrier);
    this.#serverInfo = initializeResult.get("serverInfo");
    this.#runsTasks = runsTasks(this.capabilities);
    this.#mixesCallers = context.mode.pooled && mixesCallers(context);
    this.#deadline = deadline(context, "callMs");
    this.#lists = new Lists(initializeResult, pages);
    this.#catalog = this.capabilities.has("tools")
      ? new Catalog((params) => this.#toolsPage(params))
      : undefined;
    this.#roots = new Roots(peer);
    this.#broadcast = broadcast;
    this.#questions = new Questions(this, this.#roots, roots);
    peer.events = {
      request: (request, signal, related) => this.#questions.take(request, signal, related),
      notification: (message, related) => this.#notified(message, related),
    };
    peer.notify(notification(INITIALIZED));
  }

  /** How many of its calls another replica could go on with. */
  get portableCalls(): number {
    return [...this.tasks.values()].filter(({ open }) => open.portable).length;
  }

  /** A request that cannot carry questions. */
  async forward(call: Call): Promise<Reply> {
    const { method, params, signal } = call;
    const send = async () => {
      await this.#lowerLevel(params.meta.string(Meta.logLevel));
      const notify = (message: Notification) => this.announces(message) || tell(call, message);
      return this.peer.request(method, legacyParams(params), { signal, notify, deadline: this.#deadline });
    };
    if (factsOf(method).list)
      return this.#lists.cached(method, params) ?? this.#fetchList(method, params, send);
    if (!this.#mixesCallers) return modernReply(await send(), this.#serverInfo);
    const reply = await this.bystanders.during(call.caller.name, send());
    if (reply.failure) this.bystanders.cancelled(call.caller.name);
    return modernReply(reply, this.#serverInfo);
  }

  /** Takes a call that may ask to its end. The other arguments are from its first request. */
  async run(open: OpenCall, mirrored: Call["mirrored"], logLevel: string | undefined): Promise<Reply> {
    const isTool = open.method === "tools/call";
    // Only a task or a header makes a call depend on what the list says of its tool.
    const needed = this.#runsTasks || Object.keys(mirrored ?? {}).length > 0;
    const known = isTool ? this.#catalog?.facts(open.tool.name, needed) : undefined;
    const facts = (known instanceof Promise ? await known : known) ?? PLAIN_TOOL;
    if (mirrored) checkParamHeaders(facts.mirrored, open.params, mirrored);
    const params = this.#paramsFor(open, facts);
    open.placed(this.#serverInfo, facts.repeatable);
    if (logLevel !== undefined) await this.#lowerLevel(logLevel);
    if (open.profile.roots && this.#roots.unsettled && !open.outcome) await this.#roots.collect(open);

    const send = () => open.send((settle) => new Attempt(this, open, params, settle));
    let reply = await send();
    if (reply.error && requiredVisits(reply).length > 0)
      reply = await visitAndRerun(open, reply, this.#completions, send);
    // The tool may have changed what the server does not announce.
    if (isTool && this.#lists.holdsUnannounced) this.#lists.dropUnannounced();
    if (reply.error) reply = unknownNameAsParams(open.method, reply, this.capabilities);
    return modernReply(reply, this.#serverInfo, open.method === "resources/read" ? 0 : undefined);
  }

  /** Takes to its end a task that another replica began. */
  async follow(open: OpenCall, { session, taskId }: RunningTask): Promise<Reply> {
    if (session !== this.portableId)
      throw serverFault(
        this.context.name,
        "session_lost",
        "no longer has the session in which this task ran",
      );
    open.placed(this.#serverInfo, false);
    const task = Fields.of({ taskId });
    const reply = await open.send((settle) => new Attempt(this, open, Fields.EMPTY, settle, task));
    return modernReply(reply, this.#serverInfo);
  }

  started(attempt: Attempt): void {
    if (attempt.open.profile.roots) this.#questions.offerRoots(attempt);
  }

  /** Takes the notifications that are for the whole session, on whatever stream they come. */
  announces(message: Notification): boolean {
    const { method, params } = message;
    const changed = changedBy(method);
    if (changed) this.#lists.changed(changed);
    if (changed === "tools") this.#catalog?.invalidate();
    if (changed || method === RESOURCE_UPDATED) this.#broadcast(message);
    else if (method === TASK_STATUS)
      this.tasks.get(params.string("taskId") ?? "")?.open.serverTask?.describe(params);
    else if (method === "notifications/elicitation/complete") {
      for (const hear of this.#completions) hear(params.string("elicitationId") ?? "");
    } else return false;
    return true;
  }

  #paramsFor({ params, profile, caller, era }: OpenCall, { taskSupport }: ToolFacts): Fields {
    // A legacy client's translation always declares tasks, and would then have to poll for the result.
    const wanted =
      taskSupport === "required" || (taskSupport === "optional" && profile.tasks && era === "modern");
    if (!wanted || !this.#runsTasks) return params;
    const { settings, timeouts, tasks } = this.context;
    if (profile.tasks) tasks.check(caller);
    if (settings.taskOnly === "refuse") requireTasks(profile);
    return params.with({ task: Fields.of({ ttl: timeouts.taskMs }) });
  }

  async #fetchList(method: string, params: Fields, request: () => Promise<Reply>): Promise<Reply> {
    const page = await this.#lists.fetch(method, params, request);
    if (method === "tools/list") this.#catalog?.shown(page);
    return page;
  }

  #toolsPage(params: Fields): Promise<Reply> {
    const request = () => this.peer.request("tools/list", params, { deadline: this.#deadline });
    return Promise.resolve(
      this.#lists.cached("tools/list", params) ?? this.#lists.fetch("tools/list", params, request),
    );
  }

  /** The session's level only ever goes down. Each request filters for itself. */
  #lowerLevel(level: string | undefined): Promise<unknown> | undefined {
    if (level === undefined || !this.capabilities.has("logging")) return undefined;
    const rank = LOG_LEVELS.indexOf(level);
    if (!this.#level || rank < this.#level.rank) {
      const options = { deadline: deadline(this.context, SET_LEVEL_MS) };
      this.#level = { rank, set: this.peer.request("logging/setLevel", Fields.of({ level }), options) };
    }
    return this.#level.set;
  }

  #notified(message: Notification, related: Id | undefined): void {
    if (this.announces(message)) return;
    const { method, params } = message;
    const task = taskNamedBy(params);
    const progress = method === PROGRESS;
    const id = progress ? params.get("progressToken") : related;
    if (task !== undefined) this.tasks.get(task)?.open.notify(message);
    else if (id !== undefined) this.attempts.get(id)?.open.notify(message);
    else if (!this.#mixesCallers) this.floor.sole?.open.notify(message);
  }
}
