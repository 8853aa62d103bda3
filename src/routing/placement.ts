import { suited } from "../adapters/forward/parking.ts";
import type { CallerSeal } from "../cluster/caller-seal.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { Call, Handler } from "../protocol/call.ts";
import { BridgeError } from "../protocol/errors.ts";
import { Fields } from "../protocol/json/fields.ts";
import { COMPLETE_REPLY, type Reply } from "../protocol/message.ts";
import { factsOf } from "../protocol/methods.ts";
import type { Profile } from "../protocol/profile.ts";
import type { Era } from "../protocol/revisions.ts";
import { LISTEN } from "../protocol/subscriptions.ts";
import { isFinished } from "../protocol/task-status.ts";
import { BoundedMap } from "../runtime/collections.ts";
import {
  callBinding,
  callerBinding,
  type HandleKind,
  HandleRecords,
  startOver,
} from "../upstream/handles.ts";
import { type Outcome, Outcomes, type RunningTask } from "../upstream/outcomes.ts";
import { type Admission, continues, drainingError } from "./admit.ts";
import { answerCall, relayCall } from "./relayed-call.ts";
import type { Server, SessionAffinity } from "./server.ts";
import { listenToFinished, mergeListens, type Part } from "./task-listen.ts";

/** An owner may have died or left since it was looked up, and so may the next. */
const ATTEMPTS = 4;
const USUAL_CALLERS = 256;
const SWEEP_MS = 30_000;

/** Takes each call to the replica that holds its parked call, its task or its session. */
export class Placement implements Handler {
  readonly #server: Server;
  readonly #admission: Admission;
  readonly #cluster: Cluster;
  readonly #seal: CallerSeal;
  readonly #service: string;
  readonly #stopServing: () => void;
  readonly #parked: HandleRecords;
  readonly #tasks: HandleRecords;
  readonly #outcomes: Record<HandleKind, Outcomes>;
  /** The sessions whose leases this replica holds, by lease. */
  readonly #affinities = new Map<string, SessionAffinity>();
  /** The lease that a client's era, profile and caller had last, so that a plain call need not work it out. */
  readonly #usual: Record<Era, WeakMap<Profile, BoundedMap<string, string>>> = {
    modern: new WeakMap(),
    legacy: new WeakMap(),
  };
  readonly #sweeper = setInterval(() => this.#release((affinity) => !affinity.inUse()), SWEEP_MS).unref();

  constructor(server: Server, admission: Admission, seal: CallerSeal) {
    this.#seal = seal;
    const { context } = server;
    this.#server = server;
    this.#admission = admission;
    this.#cluster = context.cluster;
    this.#service = `${context.identity}:call`;
    this.#parked = new HandleRecords(context, "requestState");
    this.#tasks = new HandleRecords(context, "taskId");
    this.#outcomes = {
      requestState: new Outcomes(context, "requestState"),
      taskId: new Outcomes(context, "taskId"),
    };
    this.#stopServing = this.#cluster.relay.serve(this.#service, (payload, exchange) =>
      answerCall(payload, exchange, seal, (call) => this.#serve(call)),
    );
  }

  handle(call: Call): Promise<Reply> {
    const { method, era, profile, caller } = call;
    const lease =
      method === LISTEN || continues(call) ? undefined : this.#usual[era].get(profile)?.get(caller.name);
    return lease !== undefined && this.#owns(lease) ? this.#server.handle(call) : this.#route(call);
  }

  /**
   * Lets new calls find a new home while parked ones finish here. They keep coming to a `single` session, and
   * to one that is `handingOver`, until it has gone.
   */
  drain(handingOver: boolean): void {
    const keeps = handingOver || this.#server.context.mode.runsOnce;
    this.#release((affinity) => !(keeps && affinity.inUse()));
  }

  close(): void {
    this.#stopServing();
    clearInterval(this.#sweeper);
    this.#release(() => true);
  }

  async #route(call: Call): Promise<Reply> {
    const { method, params } = call;
    const server = this.#server;
    // Only its owner may start a server that can run only once, even to probe it.
    const single = server.context.mode.runsOnce;
    const era = server.knownEra(call) ?? (single ? undefined : await server.eraFor(call));
    if (era === "modern") return this.#toOwner(call);
    if (factsOf(method).aboutTask) return this.#toTask(call);
    if (method === LISTEN && call.profile.tasks) return this.#listen(call);
    const handle = factsOf(method).mayAsk ? params.string("requestState") : undefined;
    return handle === undefined ? this.#toOwner(call) : this.#toParked(call, handle);
  }

  async #toOwner(call: Call, serveHere = () => this.#server.handle(call)): Promise<Reply> {
    const affinity = this.#server.affinityOf(call);
    for (let attempt = 1; affinity; attempt++) {
      const lease = this.#leaseOf(affinity);
      const owner =
        this.#owns(lease) || this.#finishesHere(call, affinity)
          ? this.#cluster.id
          : await this.#claim(affinity);
      if (owner === this.#cluster.id) {
        const usual = this.#usual[call.era];
        const leases = usual.get(call.profile) ?? new BoundedMap<string, string>(USUAL_CALLERS);
        usual.set(call.profile, leases.set(call.caller.name, lease));
        break;
      }
      try {
        return await this.#relay(owner, call);
      } catch (error) {
        if (!isOwnerLost(error) || attempt === ATTEMPTS) throw error;
        this.#cluster.leases.forget(lease);
      }
    }
    return serveHere();
  }

  /** A draining replica has given up its leases, and still has the sessions. */
  #finishesHere(call: Call, affinity: SessionAffinity): boolean {
    return this.#admission.draining && continues(call) && affinity.inUse();
  }

  async #toParked(call: Call, handle: string): Promise<Reply> {
    if (this.#server.holdsParked(call.caller.name, handle)) return this.#server.handle(call);
    const binding = callBinding(call.caller.name, call.method, call.params);
    const record = await this.#parked.find(handle, binding);
    if (!record) return this.#withoutRecord(call);
    try {
      // A record of this replica's own is from the server that a reload has replaced.
      if (record.owner !== this.#cluster.id) return await this.#relay(record.owner, call);
    } catch (error) {
      if (!isOwnerLost(error)) throw error;
    }
    const outcome = await this.#outcomes.requestState.find(handle, binding);
    if (outcome?.kind === "finished" && mayReadStored(call)) return suited(outcome.reply, call.profile);
    if (record.repeatable) return this.#toOwner(startOver(call));
    throw this.#lost("call");
  }

  async #toTask(call: Call): Promise<Reply> {
    const owner = call.profile.tasks
      ? await this.#ownerOfTask(call.params.string("taskId"), call.caller.name)
      : undefined;
    try {
      if (owner !== undefined) return await this.#relay(owner, call);
    } catch (error) {
      if (!isOwnerLost(error)) throw error;
    }
    const left = await this.#leftOfTask(call);
    if (left?.kind === "finished") return replyAbout(left.reply, call);
    if (left && this.#admission.draining) throw drainingError();
    if (left) return this.#toOwner(call, () => this.#takeUp(call, left));
    if (owner !== undefined) throw this.#lost("task");
    return this.#withoutRecord(call);
  }

  /** What its owner has left in the store of the task that a request is about, unless the task is here. */
  async #leftOfTask(call: Call): Promise<Outcome | undefined> {
    const { method, params, caller, profile } = call;
    const id = factsOf(method).nameKey && profile.tasks ? params.string("taskId") : undefined;
    if (id === undefined || this.#server.holdsTask(id)) return undefined;
    const outcome = await this.#outcomes.taskId.find(id, callerBinding(caller.name));
    return outcome?.kind === "finished" && !mayReadStored(call) ? undefined : outcome;
  }

  async #takeUp(call: Call, running: RunningTask): Promise<Reply> {
    await this.#server.takeUpTask(call, call.params.string("taskId") ?? "", running);
    return this.#server.handle(call);
  }

  /** A handle that no other replica has recorded is this one's, or nobody's, or a modern server's own. */
  #withoutRecord(call: Call): Promise<Reply> {
    return this.#server.knownEra(call) === "legacy" ? this.#server.handle(call) : this.#toOwner(call);
  }

  /** Undefined unless it is the caller's, and on another replica. */
  async #ownerOfTask(id: string | undefined, caller: string): Promise<string | undefined> {
    if (id === undefined || this.#server.holdsTask(id)) return undefined;
    const owner = (await this.#tasks.find(id, callerBinding(caller)))?.owner;
    return owner === this.#cluster.id ? undefined : owner;
  }

  async #listen(call: Call): Promise<Reply> {
    const filter = call.params.object("notifications") ?? Fields.EMPTY;
    const ids = filter.strings("taskIds");
    if (ids.length === 0) return this.#toOwner(call);
    const owners = await Promise.all(ids.map((id) => this.#ownerOfTask(id, call.caller.name)));
    const parts = [...new Set(owners)].map(
      (owner): Part => ({
        filter: Fields.of({ taskIds: ids.filter((_id, at) => owners[at] === owner) }),
        send: (part) => (owner ? this.#listenOn(owner, part) : this.#withoutRecord(part)),
      }),
    );
    const rest = filter.with({ taskIds: undefined });
    if (rest.size > 0) parts.push({ filter: rest, send: (part) => this.#toOwner(part) });
    return mergeListens(call, parts);
  }

  /** If the tasks' owner has gone, each is looked for as `tasks/get` would, which moves one that is running. */
  async #listenOn(owner: string, call: Call): Promise<Reply> {
    try {
      return await this.#relay(owner, call);
    } catch (error) {
      if (!isOwnerLost(error)) throw error;
      const ids = call.params.object("notifications")?.strings("taskIds") ?? [];
      const get = (taskId: string) =>
        this.#toTask({
          ...call,
          method: "tasks/get",
          params: Fields.of({ taskId, _meta: call.params.meta }),
        });
      const tasks = (await Promise.all(ids.map(get))).flatMap(({ result }) => result ?? []);
      // The error is retryable, and the next listen finds the new owner.
      if (tasks.length < ids.length || !tasks.every(isFinished)) throw error;
      return listenToFinished(call, tasks);
    }
  }

  #relay(replica: string, call: Call): Promise<Reply> {
    return relayCall(this.#cluster, replica, this.#service, call, this.#seal);
  }

  /** Serves a call that another replica has relayed. */
  async #serve(call: Call): Promise<Reply> {
    const { method, params } = call;
    const aboutTasks = method === LISTEN && params.object("notifications")?.keys().join() === "taskIds";
    if (this.#server.closed && this.#affinities.size === 0) throw moved();
    const bridgesTasks = factsOf(method).aboutTask && this.#server.knownEra(call) !== "modern";
    const left = bridgesTasks ? await this.#leftOfTask(call) : undefined;
    if (left?.kind === "finished") return replyAbout(left.reply, call);
    let pinned = false;
    if (left || (!continues(call) && !aboutTasks)) {
      const affinity = this.#server.affinityOf(call);
      const elsewhere = affinity && !this.#owns(this.#leaseOf(affinity));
      if (elsewhere && (this.#admission.draining || (await this.#claim(affinity)) !== this.#cluster.id))
        throw moved();
      pinned = affinity !== undefined;
    }
    // The replica that took the request has observed it. Limits hold on each replica.
    return this.#admission.admit({ ...call, pinned }, (admitted) =>
      left ? this.#takeUp(admitted, left) : this.#server.handle(admitted),
    );
  }

  async #claim(affinity: SessionAffinity): Promise<string> {
    const lease = this.#leaseOf(affinity);
    const owner = await this.#cluster.leases.claim(lease, () => this.#lose(lease));
    if (owner !== this.#cluster.id) return owner;
    if (this.#admission.draining) this.#cluster.leases.release(lease);
    else this.#affinities.set(lease, affinity);
    return owner;
  }

  /** After a reload, the route before this one may have released the lease. */
  #owns(lease: string): boolean {
    return this.#affinities.has(lease) && this.#cluster.leases.holds(lease);
  }

  #lose(lease: string): void {
    this.#affinities.delete(lease);
    if (this.#server.context.mode.runsOnce) this.#server.endSessions();
  }

  #release(unwanted: (affinity: SessionAffinity) => boolean): void {
    for (const [lease, affinity] of this.#affinities) {
      if (!unwanted(affinity)) continue;
      this.#affinities.delete(lease);
      this.#cluster.leases.release(lease);
    }
  }

  #leaseOf({ key }: SessionAffinity): string {
    return `${this.#server.context.identity}:session:${key}`;
  }

  #lost(what: string): BridgeError {
    const { name } = this.#server.context;
    return new BridgeError("session_lost", `The replica that held this ${what} to server "${name}" has gone`);
  }
}

/** A task that has finished takes any update or cancellation, and stays as it is. */
function replyAbout(description: Reply, { method }: Call): Reply {
  return method === "tasks/get" ? description : COMPLETE_REPLY;
}

/** A stored result has no session on which the server could accept another forwarded credential than its first. */
function mayReadStored({ caller: { name, credential } }: Call): boolean {
  return !credential || credential.seat === name;
}

function moved(): BridgeError {
  return new BridgeError("owner_lost", "The session has left this replica", { retryable: true });
}

function isOwnerLost(error: unknown): boolean {
  return error instanceof BridgeError && error.reason === "owner_lost";
}
