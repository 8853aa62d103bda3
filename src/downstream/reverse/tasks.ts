import type { LegacyClient } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/fields.ts";
import { jsonArray } from "../../protocol/json.ts";
import { failed, type Reply } from "../../protocol/message.ts";
import { limitCall } from "./call-limit.ts";
import { Scope } from "./scope.ts";
import { Task } from "./task.ts";
import { TaskRoom } from "./task-room.ts";
import type { Uplink } from "./uplink.ts";

export const PAGE_SIZE = 100;
const MIN_TTL_MS = 1000;

interface Entry {
  readonly task: Task;
  /** Its place in the order of creation. A cursor is one of these, so it outlives its task. */
  readonly serial: number;
}

/** A session's legacy tasks. Each lives for its TTL, and no longer than the session. */
export class Tasks {
  readonly #uplink: Uplink;
  readonly #client: LegacyClient;
  readonly #session: Scope;
  readonly #entries = new Map<string, Entry>();
  #created = 0;

  constructor(uplink: Uplink, client: LegacyClient, session: Scope) {
    this.#uplink = uplink;
    this.#client = client;
    this.#session = session;
  }

  get size(): number {
    return this.#entries.size;
  }

  /** Answers a call that has `task`, and does its `work` in the background. */
  create(params: Fields, work: (task: Task, call: Scope) => Promise<Reply>): Reply {
    const uplink = this.#uplink;
    const ttl = this.#ttlOf(params.object("task"));
    this.#session.throwIfAborted();
    const room = new TaskRoom(uplink.options, uplink.caller, params.json.length);
    const life = new Scope(this.#session);
    const call = new Scope(life);
    const task = new Task(this.#client, call, ttl);
    this.#entries.set(task.id, { task, serial: ++this.#created });
    life.addEventListener("abort", () => {
      this.#entries.delete(task.id);
      room.free();
    });
    life.after(ttl, () => life.abort(new BridgeError("invalid_params", "The task has expired")));
    limitCall(call, uplink.options);
    const created = task.describe();
    // The client must learn of the task before it hears anything about it.
    setImmediate(async () => {
      const reply = await work(task, call).catch(failed);
      call.release();
      task.finish(life.aborted ? reply : room.keep(reply));
    });
    return { result: Fields.of({ task: created }) };
  }

  find(params: Fields): Task {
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
    const { taskMs } = this.#uplink.options.timeouts;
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
