import { Fields } from "../../protocol/json/fields.ts";
import { failed, type Id, type Reply } from "../../protocol/message.ts";
import { doubling } from "../../runtime/backoff.ts";
import type { Peer } from "../../transport/peer.ts";
import { type Context, deadline } from "../../upstream/context.ts";

const REQUEST_MS = 10_000;
const SHORTEST_POLL_MS = 500;
/** Polls bring only a status message, so thousands of tasks must not load their server with them. */
const POLL_GAP_MS = 10;
/** A task outlives a broken HTTP request, and asking for its result again does no harm. */
const RETRIES = 8;
const retryMs = doubling(100, 5000);
const PASSING_FAULTS = new Set<string | undefined>([
  "upstream_http",
  "upstream_unavailable",
  "upstream_closed",
  // A forwarded token has expired, and its client's next poll brings a new one.
  "unauthorized",
]);
/** A request that lasted this long was cut for being idle, which is no sign of trouble. */
const HEALTHY_MS = 10_000;

/** What the tasks on one connection share. */
export interface TaskLine {
  readonly context: Pick<Context, "name" | "timeouts">;
  readonly peer: Peer;
  readonly capabilities: Fields;
  /** Set if another replica could go on with the session. */
  readonly portableId?: string | undefined;
  nextPoll: number;
}

interface TaskEvents {
  /** The request `id` is, or is no longer, the one on whose stream the task's questions come. */
  holding(id: Id, held: boolean): void;
  changed(): void;
  finished(reply: Reply): void;
}

/** The legacy task that a server has made of a call. */
export class ServerTask {
  readonly id: string;
  /** As the server last described it. */
  status: Fields;
  readonly #line: TaskLine;
  readonly #events: TaskEvents;
  readonly #name: Fields;
  #state:
    | { kind: "new" | "over" }
    | { kind: "holding"; id: Id }
    | { kind: "pausing"; timer: NodeJS.Timeout } = {
    kind: "new",
  };
  #nextPoll = 0;

  constructor(line: TaskLine, status: Fields, events: TaskEvents) {
    this.id = status.string("taskId") ?? "";
    this.status = status;
    this.#line = line;
    this.#events = events;
    this.#name = Fields.EMPTY.with({ taskId: status.get("taskId") });
  }

  get portableId(): string | undefined {
    return this.#line.portableId;
  }

  /** Holds `tasks/result` open, since that is where a task's questions arrive. */
  follow(failures = 0): void {
    const sent = performance.now();
    const id = this.#line.peer.send("tasks/result", this.#name, (reply) => {
      this.#events.holding(id, false);
      this.#state = { kind: "over" };
      const { failure } = reply;
      const earlier = performance.now() - sent > HEALTHY_MS ? 0 : failures;
      if (this.#line.peer.open && PASSING_FAULTS.has(failure?.reason) && earlier < RETRIES) {
        this.#state = {
          kind: "pausing",
          timer: setTimeout(() => this.follow(earlier + 1), retryMs(earlier)),
        };
        return;
      }
      if (failure) this.cancel();
      this.#events.finished(failure ? failed(failure.afterStart()) : reply);
    });
    this.#state = { kind: "holding", id };
    this.#events.holding(id, true);
  }

  /** Takes the server's latest description. */
  describe(status: Fields): void {
    this.status = status;
    this.#events.changed();
  }

  /** Asks the server for that, if its polling interval has passed. */
  refresh(): void {
    const now = performance.now();
    if (now < this.#line.nextPoll || now < this.#nextPoll || this.#state.kind === "over") return;
    this.#line.nextPoll = now + POLL_GAP_MS;
    this.#nextPoll = now + Math.max(this.status.number("pollInterval") ?? 0, SHORTEST_POLL_MS);
    void this.#request("tasks/get").then(({ result }) => result && this.describe(result));
  }

  cancel(): void {
    const state = this.#state;
    this.#state = { kind: "over" };
    if (this.#line.capabilities.object("tasks")?.has("cancel")) void this.#request("tasks/cancel");
    if (state.kind === "pausing") clearTimeout(state.timer);
    if (state.kind !== "holding") return;
    this.#events.holding(state.id, false);
    this.#line.peer.cancel(state.id);
    this.#line.peer.forget(state.id);
  }

  #request(method: string): Promise<Reply> {
    return this.#line.peer.request(method, this.#name, {
      deadline: deadline(this.#line.context, REQUEST_MS),
    });
  }
}
