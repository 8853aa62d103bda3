import type { LegacyClient } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { bytesIn, failed, type Reply } from "../../protocol/message.ts";
import { OVERHEAD, type Reservation } from "../../runtime/quota.ts";
import { Scope } from "../../runtime/scope.ts";
import { limitCall } from "./driver.ts";
import type { Requester } from "./requester.ts";
import { LegacyTask } from "./task.ts";

export const PAGE_SIZE = 100;
const MIN_TTL_MS = 1000;

interface Entry {
  readonly task: LegacyTask;
  /** Its place in the order of creation. A cursor is one of these, so it outlives its task. */
  readonly serial: number;
}

/** A session's legacy tasks. Each lives for its TTL, and no longer than the session. */
export class LegacyTasks {
  readonly #requester: Requester;
  readonly #client: LegacyClient;
  readonly #session: Scope;
  readonly #entries = new Map<string, Entry>();
  #created = 0;

  constructor(requester: Requester, client: LegacyClient, session: Scope) {
    this.#requester = requester;
    this.#client = client;
    this.#session = session;
  }

  get size(): number {
    return this.#entries.size;
  }

  /** How many have an outcome that the client has yet to fetch, and can fetch only here. */
  get awaited(): number {
    return [...this.#entries.values()].filter(({ task }) => !task.collected && !task.saved).length;
  }

  /** Answers a call that has `task`, and does its `work` in the background. */
  create(params: Fields, work: (task: LegacyTask, call: Scope) => Promise<Reply>): Reply {
    const requester = this.#requester;
    const ttl = this.#ttlOf(params.object("task"));
    this.#session.throwIfAborted();
    const { tasks, heldBytes, savedTasks } = requester.options;
    const caller = requester.caller.name;
    tasks.check(caller);
    const bytes = heldBytes.reserve(caller, OVERHEAD.legacyTask + params.byteLength);
    const place = tasks.reserve(caller);
    const life = new Scope(this.#session);
    const call = new Scope(life);
    const task = new LegacyTask(this.#client, call, ttl);
    this.#entries.set(task.id, { task, serial: ++this.#created });
    life.addEventListener("abort", () => {
      this.#entries.delete(task.id);
      savedTasks?.forget(task.id);
      place.release();
      bytes.release();
    });
    life.after(ttl, () => life.abort(new BridgeError("invalid_params", "The task has expired")));
    limitCall(call, requester.options);
    const created = task.describe();
    const expiresAt = performance.now() + ttl;
    // The client must learn of the task before it hears anything about it.
    setImmediate(async () => {
      const reply = await work(task, call).catch(failed);
      call.release();
      task.finish(life.aborted ? reply : toKeep(reply, bytes));
      if (!savedTasks || life.aborted || !task.outcome) return;
      task.saved = await savedTasks.save(
        task.id,
        task.describe(),
        task.outcome,
        expiresAt - performance.now(),
      );
    });
    return { result: Fields.of({ task: created }) };
  }

  holds(params: Fields): boolean {
    return this.#entries.has(params.string("taskId") ?? "");
  }

  find(params: Fields): LegacyTask {
    const entry = this.#entries.get(params.string("taskId") ?? "");
    if (!entry) throw new BridgeError("invalid_params", "This session has no such task, or it has expired");
    return entry.task;
  }

  list(params: Fields): Reply {
    const after = params.has("cursor") ? Number(params.string("cursor")) : 0;
    if (!Number.isInteger(after) || after < 0 || after > this.#created) {
      throw new BridgeError("invalid_params", "The cursor is not one that tasks/list gave");
    }
    const page: Entry[] = [];
    for (const entry of this.#entries.values()) {
      if (entry.serial > after && page.push(entry) > PAGE_SIZE) break;
    }
    const more = page.splice(PAGE_SIZE).length > 0;
    const tasks = jsonArray(page.map(({ task }) => task.describe().json));
    return {
      result: Fields.of({ nextCursor: more ? String(page.at(-1)?.serial) : undefined }).with({ tasks }),
    };
  }

  #ttlOf(task: Fields | undefined): number {
    const { taskMs } = this.#requester.options.timeouts;
    const ttl = task && (task.value("ttl") ?? taskMs);
    if (typeof ttl !== "number" || ttl < 0) {
      throw new BridgeError(
        "invalid_params",
        '"task" must be an object, and its "ttl" a number of milliseconds',
      );
    }
    return Math.min(Math.max(Math.ceil(ttl), MIN_TTL_MS), taskMs);
  }
}

/** The reply to hold for the client: this one if it fits, or else an error that says so. */
function toKeep(reply: Reply, bytes: Reservation): Reply {
  try {
    bytes.resize(OVERHEAD.legacyTask + bytesIn(reply));
    return reply;
  } catch (error) {
    // Unlike a request that is turned away, this one has run.
    const { reason, message } = BridgeError.from(error).afterStart();
    return failed(new BridgeError(reason, `The task's result was dropped. ${message}`));
  }
}
