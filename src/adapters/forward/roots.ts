import { setTimeout as sleep } from "node:timers/promises";
import { detached } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { notification, type Reply, type Request } from "../../protocol/message.ts";
import { LIST_ROOTS, ROOTS_CHANGED } from "../../protocol/questions.ts";
import { within } from "../../runtime/deadline.ts";
import type { Signal } from "../../runtime/stop.ts";
import type { Peer } from "../../transport/peer.ts";
import type { Context } from "../../upstream/context.ts";
import type { OpenCall } from "./open-call.ts";

/** A server's request. The signal aborts if it is withdrawn. */
export interface Asked {
  readonly request: Request;
  readonly signal: Signal;
  readonly respond: (reply: Reply) => void;
}

/** Nothing says when a server has applied its roots, and server-filesystem checks them on disk first. */
const APPLY_MS = 100;
const ASK_AGAIN_MS = 1000;

/** What a session's `roots/list` gets: a refusal, the answer of a call's client, or this reply. */
export type RootsSource = "none" | "client" | Reply;

/** A session that many callers share must not take one caller's roots. */
export function rootsOf({ settings: { roots }, mode, authenticated }: Context): RootsSource {
  if (typeof roots === "object") return fixedRoots(roots);
  return mode.pooled && authenticated ? "none" : roots;
}

/** Whether clients with different roots need different sessions. On stdio there is only one client. */
export function keyedByRoots(context: Context): boolean {
  return rootsOf(context) === "client" && context.listen !== "stdio" && !context.mode.runsOnce;
}

export function fixedRoots(uris: readonly string[]): Reply {
  return { result: Fields.of({ roots: uris.map((uri) => ({ uri })) }) };
}

/** The answer of a call's client, less all but the roots. Undefined if none comes. */
export async function askForRoots(open: OpenCall): Promise<Fields | undefined> {
  const [answer] = await open.ask([{ key: "roots", method: LIST_ROOTS, params: Fields.EMPTY }]);
  const roots = answer?.get("roots");
  return roots && Fields.EMPTY.with({ roots: detached(roots) });
}

/** Gives a server that has just got its roots the time to apply them. */
export function rootsApplied(): Promise<void> {
  return sleep(APPLY_MS);
}

/** Holds a server's request for the client's roots while no call can carry it. */
export class Roots {
  readonly #peer: Peer;
  readonly #waiting = new Set<Asked>();
  #wanted = false;
  #applied: Promise<void> | undefined;

  /** The roots for a server that gave up waiting and has been told to ask again. */
  #ready: { readonly reply: Reply; readonly taken: () => void } | undefined;

  constructor(peer: Peer) {
    this.#peer = peer;
  }

  /** Whether a call must `collect` before it goes to the server. */
  get unsettled(): boolean {
    return this.#wanted || this.#applied !== undefined;
  }

  /** Answers with roots that were collected a moment ago, if there are any. */
  answerAtOnce(respond: (reply: Reply) => void): boolean {
    if (!this.#ready) return false;
    respond(this.#ready.reply);
    this.#ready.taken();
    return true;
  }

  hold(asked: Asked): void {
    this.#wanted = true;
    if (asked.signal.aborted) return;
    this.#waiting.add(asked);
    asked.signal.addEventListener("abort", () => this.#waiting.delete(asked));
  }

  /** Hands over the requests that it holds, to a call that has come to run. */
  release(): Asked[] {
    if (this.#waiting.size === 0) return [];
    const held = [...this.#waiting];
    this.#waiting.clear();
    this.#wanted = false;
    return held;
  }

  /**
   * Asks the call's client, and resolves once the server has the roots. Every call asks: the first
   * answer wins.
   */
  async collect(open: OpenCall): Promise<void> {
    if (this.#wanted) {
      const answer = await askForRoots(open);
      if (answer && this.#wanted) this.#applied = this.#provide({ result: answer });
    }
    await this.#applied;
  }

  async #provide(reply: Reply): Promise<void> {
    this.#wanted = false;
    if (this.#waiting.size === 0) {
      const taken = new Promise<void>((resolve) => {
        this.#ready = { reply, taken: resolve };
      });
      this.#peer.notify(notification(ROOTS_CHANGED));
      await within(ASK_AGAIN_MS, taken);
      this.#ready = undefined;
    }
    for (const { respond } of this.#waiting) respond(reply);
    this.#waiting.clear();
    await rootsApplied();
    this.#applied = undefined;
  }
}
