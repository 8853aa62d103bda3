/**
 * Remembers in which of its callers' sessions a tool has run, so that a caller is told when that state is lost.
 *
 * A loss within this process is kept in memory until it has been told. For the end of the process itself, each such
 * session has a note in Redis or the state directory. A later session that finds another process's note knows
 * that the state has gone with that process.
 */
import type { Records } from "../../cluster/cluster.ts";
import { FileRecords } from "../../cluster/file-records.ts";
import { afterLoss, type ToolState } from "../../protocol/tool-state.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import { within } from "../../runtime/deadline.ts";
import type { Context } from "../../upstream/context.ts";

const MAX_STATES = 20_000;
/** How long a new session waits for its note. If Redis is slower, a later result tells of the loss. */
const PATIENCE_MS = 250;

/** One session's part, from its first use to its end. */
export interface SessionToolState {
  readonly state: ToolState;
  /** The session has a connection, which may have `resumed` one of another replica's with all its state. */
  connected(resumed: boolean): Promise<void>;
  /** The first tool is about to run on that connection. */
  toolRuns(): void;
  ended(): void;
}

export class ToolStates {
  readonly #context: Context;
  /** By the session's name. One stays after its session until the loss has been told. */
  readonly #states = new BoundedMap<string, ToolState & { endedAt?: number }>(MAX_STATES);
  readonly #files: FileRecords | undefined;
  /** Each holds the id of the bridge that wrote it. It is a stored format. */
  readonly #notes: Pick<Records, "get" | "put"> | undefined;
  readonly #renewal: NodeJS.Timeout | undefined;

  constructor(context: Context) {
    const { cluster, listen, log, timeouts } = context;
    this.#context = context;
    // A client on stdio ends with the bridge, and one on a random port does not find the next.
    if (listen === "stdio") return;
    if (!cluster.shared && listen.port !== 0)
      this.#files = new FileRecords("callers", `${listen.host} ${listen.port}`, log);
    this.#notes = cluster.shared ? cluster.records : this.#files;
    this.#renewal = setInterval(() => {
      for (const [name, { toolRan }] of this.#states) if (toolRan) this.#note(name);
    }, timeouts.idleMs / 2).unref();
  }

  /** `name` tells the session from the server's others, and is the same in every process. */
  open(caller: string, name: string): SessionToolState {
    const { loss, endedAt = Infinity } = this.#states.get(name) ?? {};
    // By now the session would have ended anyway.
    const stale = performance.now() - endedAt > this.#context.timeouts.idleMs;
    const state: ToolState = { toolRan: false, loss: stale ? "idle" : loss };
    this.#states.set(name, state);
    // It is read while the server starts, and counts for the first connection only.
    let wasElsewhere = loss ? undefined : this.#wasElsewhere(name);
    const recordLoss = (lost: boolean) => {
      if (!lost) return;
      state.loss = "restarted";
      this.#context.log.info(
        { caller },
        "a caller's earlier session was in another process, and its state is lost",
      );
    };
    return {
      state,
      connected: async (resumed) => {
        const reading = wasElsewhere;
        wasElsewhere = undefined;
        if (resumed) this.#note(name);
        else if (reading) await within(PATIENCE_MS, reading.then(recordLoss));
      },
      toolRuns: () => this.#note(name),
      ended: () => {
        if (state.loss) this.#states.set(name, { ...state, endedAt: performance.now() });
        else this.#states.delete(name);
      },
    };
  }

  /** Takes over the duty to tell callers of what they had on a server that a reload has replaced. */
  succeed(earlier: ToolStates): void {
    for (const [name, state] of earlier.#states) {
      const left = { endedAt: performance.now(), ...state, ...afterLoss(state, "reconfigured") };
      if (left.loss) this.#states.set(name, left);
    }
  }

  async close(): Promise<void> {
    clearInterval(this.#renewal);
    await this.#files?.settled();
  }

  async #wasElsewhere(name: string): Promise<boolean> {
    const writer = await this.#notes?.get(this.#keyOf(name)).catch(() => undefined);
    return writer !== undefined && writer !== this.#context.cluster.id;
  }

  /** No call waits for it. It lasts at least `idleMs` beyond its session, as a loss in memory does. */
  #note(name: string): void {
    const { cluster, timeouts, closing } = this.#context;
    if (!this.#notes || closing.aborted) return;
    // If Redis is away, the log says so, and the next renewal makes up for it.
    this.#notes.put(this.#keyOf(name), cluster.id, 1.5 * timeouts.idleMs).catch(() => {});
  }

  #keyOf(name: string): string {
    return `${this.#context.identity}:tool-state:v1:${name}`;
  }
}
