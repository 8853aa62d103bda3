/**
 * A call to a legacy server, from its start to its outcome. The server sees one request, an `Attempt`.
 * A modern client may need several requests, so the call outlives them, and who watches it changes:
 *
 *     watcher   event                                     next watcher
 *     nobody    the first request                         round
 *     round     the outcome                               nobody
 *     round     questions                                 parked
 *     round     the server makes a task; `taskAfterMs`    task, if the client has the extension
 *     parked    the retry                                 round
 *     parked    `parkMs` is over                          nobody
 *     task      its TTL is over                           nobody
 *
 * 1. A round is what one request waits for. Requests that repeat it join it. When the last of them has
 *    left, or after `callMs`, the call is cancelled.
 * 2. A parked call and a task each hold a place and their bytes, for as long as they are that watcher.
 * 3. Questions that the server sends together end one round. Each is settled once: by an answer to a
 *    client that was shown it, or as cancelled, which happens before the call itself is cancelled.
 * 4. The first outcome counts. It hides the open questions, except those that another call may wait for.
 *
 * Nothing outside this file changes a call's state, and time comes in through `Clock`.
 */
import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { detached, type Json, LARGE_BYTES } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { bytesIn, CANCELLED_REPLY, failed, type Notification, type Reply } from "../../protocol/message.ts";
import { RisingProgress, tell } from "../../protocol/notifications.ts";
import type { Profile } from "../../protocol/profile.ts";
import { fits, LIST_ROOTS, type Question } from "../../protocol/questions.ts";
import type { Era } from "../../protocol/revisions.ts";
import { type KeyedQuestion, legacyParams } from "../../protocol/translate/to-modern.ts";
import type { Clock } from "../../runtime/clock.ts";
import { OVERHEAD, type Quota, type Reservation } from "../../runtime/quota.ts";
import { type Context, deadline } from "../../upstream/context.ts";
import type { Tool } from "./ask-history.ts";
import type { ServerTask } from "./server-task.ts";

/** An id such as `user_name`, which says what is asked. Counters and random ids differ from run to run. */
export const PLAIN_WORD = /^(?:[A-Z]?[a-z_-]){1,40}$/;

export interface OpenQuestion extends KeyedQuestion {
  /** Something other than this call may be waiting for the answer. */
  readonly outlivesCall: boolean;
  /** Takes the answer, or undefined if none will come. */
  settle(answer: Fields | undefined): void;
}

/** Keeps a server's calls between requests. Both methods give the reply that ends the round, or throw. */
export interface Keeper {
  readonly context: Context;
  readonly clock: Clock;
  park(open: OpenCall, call: Call): Promise<Reply>;
  adopt(open: OpenCall): Promise<Reply>;
}

/** What a call needs of its `Attempt`. */
export interface Sending {
  /** Runs `deliver` when the call's answers may go to the server. */
  resume(deliver: () => void): void;
  cancel(): void;
}

type Watcher =
  | { readonly kind: "nobody" }
  | {
      readonly kind: "round";
      readonly calls: Call[];
      readonly mayBeTask: boolean;
      readonly settle: (reply: Reply | Promise<Reply>) => void;
      /** Set if the server may run the call twice in this round. */
      progress?: RisingProgress;
    }
  | { readonly kind: "parked"; readonly bytes: Reservation }
  | { readonly kind: "task"; readonly bytes: Reservation; readonly changed: () => void };

const NOBODY: Watcher = { kind: "nobody" };

export class OpenCall {
  readonly method: string;
  /** As they go to the server. */
  readonly params: Fields;
  readonly tool: Tool;
  readonly caller: string;
  readonly era: Era;
  /** Of the latest round. */
  profile: Profile;
  /** Whether running it twice does no harm. */
  repeatable: boolean;
  serverInfo: Json | undefined;
  serverTask: ServerTask | undefined;
  /** What the server ended it with, or the bridge. */
  outcome: Reply | undefined;

  readonly #keeper: Keeper;
  readonly #requestBytes: number;
  #watcher = NOBODY;
  /** Lets go of the watcher's timers, listeners and reservations. */
  readonly #releases: (() => void)[] = [];
  #attempt: Sending | undefined;
  /** A question stays here, as answered, until its answer has had its turn. */
  #questions: Map<OpenQuestion, "open" | "answered"> | undefined;
  /** Whether the open questions are all that the server asks for now. */
  #gathered = false;
  #position = 0;
  #words: Set<string> | undefined;

  constructor({ method, params, caller, era, profile }: Call, keeper: Keeper) {
    this.method = method;
    this.params = legacyParams(params);
    this.tool = { method, name: method === "resources/read" ? method : (params.string("name") ?? "") };
    this.caller = caller.name;
    this.era = era;
    this.profile = profile;
    this.repeatable = method !== "tools/call";
    this.#keeper = keeper;
    this.#requestBytes = params.byteLength;
  }

  /** The questions that need an answer. */
  get questions(): OpenQuestion[] {
    const open: OpenQuestion[] = [];
    for (const [question, state] of this.#questions ?? []) {
      if (state === "open" && (!this.outcome || question.outlivesCall)) open.push(question);
    }
    return open;
  }

  get state(): "working" | "asking" | "done" {
    if (this.#questions && this.questions.length > 0)
      return this.#gathered || this.outcome ? "asking" : "working";
    return this.outcome ? "done" : "working";
  }

  /** It is a task that the server works on by itself, in a session that another replica could go on with. */
  get portable(): boolean {
    const working = this.#watcher.kind === "task" && !this.outcome && !this.#questions?.size;
    return working && this.serverTask?.portableId !== undefined;
  }

  // The client's side.

  /** Starts a round, and resolves to the reply that ends it. */
  wait(call: Call): Promise<Reply> {
    const { context, clock } = this.#keeper;
    const { taskAfterMs } = context.settings;
    const mayBeTask = call.profile.tasks && this.method === "tools/call";
    const timeOut = () => this.abandon(failed(deadline(context, "callMs").error()));
    this.#unwatch();
    this.profile = call.profile;
    this.#releases.push(clock.schedule(context.timeouts.callMs, timeOut));
    if (mayBeTask && taskAfterMs !== undefined) {
      // With no room for a task, it goes on as the plain call that it is.
      const tryTask = () => context.tasks.fits(this.caller) && this.#endRound("task");
      this.#releases.push(clock.schedule(taskAfterMs, tryTask));
    }
    return new Promise((settle) => {
      this.#watcher = { kind: "round", calls: [], mayBeTask, settle };
      this.join(call);
      // Its outcome or its next questions may have come while it was parked.
      this.changed();
    });
  }

  join(call: Call): void {
    if (this.#watcher.kind !== "round") return;
    const left = () => this.#audience ?? this.abandon(CANCELLED_REPLY);
    this.#watcher.calls.push(call);
    this.#releases.push(() => call.signal.removeEventListener("abort", left));
    if (call.signal.aborted) left();
    else call.signal.addEventListener("abort", left);
  }

  /** Throws `overloaded` if there is no place, or no room for its bytes. */
  park(places: Quota, expired: () => void): void {
    const bytes = this.#keep(places, this.#keeper.context.timeouts.parkMs, expired);
    this.#watcher = { kind: "parked", bytes: bytes.resize(this.#bytes) };
  }

  /** Throws `overloaded` if there is no place. */
  becomeTask(ttlMs: number, { expired, changed }: { expired(): void; changed(): void }): void {
    const bytes = this.#keep(this.#keeper.context.tasks, ttlMs, expired);
    this.#watcher = { kind: "task", bytes: bytes.force(this.#bytes), changed };
  }

  /** Takes a client's answers, and says whether any was still wanted. If one is malformed, none is taken. */
  answer(shown: readonly OpenQuestion[], responses: Fields | undefined): boolean {
    const answers = new Map<OpenQuestion, Fields>();
    for (const question of shown) {
      const { key, method } = question;
      if (!responses?.has(key) || this.#questions?.get(question) !== "open") continue;
      const answer = responses.object(key);
      if (!answer || !fits(question, answer))
        throw new BridgeError("invalid_params", `inputResponses["${key}"] is no answer to ${method}`);
      answers.set(question, answer);
    }
    if (answers.size === 0) return false;
    for (const question of answers.keys()) this.#questions?.set(question, "answered");
    const deliver = () => {
      for (const [question, answer] of answers)
        if (this.#questions?.delete(question)) question.settle(answer);
    };
    // A server that gets some of its answers may ask more, so what is left is gathered anew.
    this.#gathered &&= !this.#attempt && this.questions.length > 0;
    if (this.#attempt) this.#attempt.resume(deliver);
    else deliver();
    this.changed();
    return true;
  }

  /** Cancels its questions, and then the call itself if it has no outcome yet. The watcher stays. */
  abandon(outcome: Reply): void {
    const questions = this.#questions;
    this.#questions = undefined;
    for (const question of questions?.keys() ?? []) question.settle(undefined);
    if (!this.outcome) this.#attempt?.cancel();
    this.finish(outcome);
  }

  /** Nobody will look at it again. Returns how it ended. */
  close(): Reply {
    this.#unwatch();
    this.abandon(CANCELLED_REPLY);
    return this.outcome ?? CANCELLED_REPLY;
  }

  // The server's side.

  /** It has a connection, which knows the server and the tool. */
  placed(serverInfo: Json | undefined, repeatable: boolean): void {
    this.serverInfo = serverInfo;
    this.repeatable ||= repeatable;
  }

  /** Makes an attempt, and resolves to its reply. That is not yet the outcome, since it may be sent again. */
  send(attempt: (settle: (reply: Reply) => void) => Sending): Promise<Reply> {
    return new Promise((settle) => {
      if (this.outcome) settle(this.outcome);
      else this.#attempt = attempt(settle);
    });
  }

  /** Another attempt follows, whose progress must not fall behind what this round has seen. */
  resending(): void {
    if (this.#watcher.kind !== "round") return;
    this.#watcher.progress ??= new RisingProgress();
    this.#watcher.progress.rerun();
  }

  /** Passes on progress or a log message, if a request is waiting that wants it. */
  notify(message: Notification): void {
    const [watcher, audience] = [this.#watcher, this.#audience];
    if (audience && watcher.kind === "round" && watcher.progress?.admits(message) !== false)
      tell(audience, message);
  }

  /**
   * The key of the next question: its id if that is a plain word, and otherwise its position in the call.
   * So a client that replays a call sees the same keys.
   */
  nextKey(method: string, id: string): string {
    // A session asks for its roots only once, so they must not shift the positions.
    const word = method === LIST_ROOTS && !PLAIN_WORD.test(id) ? "roots" : id;
    this.#words ??= new Set();
    const isKey = PLAIN_WORD.test(word) && !this.#words.has(word);
    if (isKey) this.#words.add(detached(word));
    if (!isKey || method !== LIST_ROOTS) this.#position++;
    return isKey ? word : String(this.#position);
  }

  /** Puts questions of the bridge's own. Resolves to their answers; undefined for one that gets none. */
  ask(questions: readonly (Question & { key: string })[]): Promise<(Fields | undefined)[]> {
    const answers = questions.map(
      ({ key, method, params }) =>
        new Promise<Fields | undefined>((settle) =>
          this.add({ key: this.nextKey(method, key), method, params, outlivesCall: false, settle }),
        ),
    );
    this.gathered();
    return Promise.all(answers);
  }

  add(question: OpenQuestion): void {
    this.#questions ??= new Map();
    this.#questions.set(question, "open");
  }

  /** The server has asked all that it asks for now. */
  gathered(): void {
    this.#gathered = this.questions.length > 0;
    this.changed();
  }

  withdraw(question: OpenQuestion): void {
    if (!this.#questions?.delete(question)) return;
    this.#gathered &&= this.questions.length > 0;
    this.changed();
  }

  attemptEnded(attempt: Sending): void {
    if (this.#attempt === attempt) this.#attempt = undefined;
  }

  finish(outcome: Reply): void {
    const { heldBytes } = this.#keeper.context;
    // A kept result that crosses the limit stays. Large ones behind it would fill any memory.
    const noRoom =
      "bytes" in this.#watcher && bytesIn(outcome) >= LARGE_BYTES && !heldBytes.fits(this.caller, 0);
    this.outcome ??= noRoom ? failed(heldBytes.dropped(this.caller, bytesIn(outcome))) : outcome;
    this.changed();
  }

  /** Every event ends here, where the watcher reacts to it. */
  changed(): void {
    const watcher = this.#watcher;
    if (watcher.kind === "round") {
      const { state } = this;
      if (watcher.mayBeTask && this.serverTask && state !== "done") this.#endRound("task");
      else if (state !== "working") this.#endRound(state);
    } else if (watcher.kind !== "nobody") {
      watcher.bytes.force(this.#bytes);
      if (watcher.kind === "task") watcher.changed();
    }
  }

  #endRound(ending: "asking" | "task" | "done"): void {
    const round = this.#watcher;
    if (round.kind !== "round") return;
    this.#unwatch();
    const [first] = round.calls;
    try {
      if (ending === "task") round.settle(this.#keeper.adopt(this));
      else if (ending === "asking" && first) round.settle(this.#keeper.park(this, first));
      else round.settle(this.close());
    } catch (error) {
      this.close();
      round.settle(failed(BridgeError.from(error).afterStart()));
    }
  }

  /** Takes a place until `ms` have passed. Returns the reservation for its bytes, which is empty so far. */
  #keep(places: Quota, ms: number, expired: () => void): Reservation {
    const place = places.reserve(this.caller);
    const bytes = this.#keeper.context.heldBytes.reserve(this.caller, 0);
    const stopExpiry = this.#keeper.clock.schedule(ms, expired);
    this.#releases.push(stopExpiry, place.release.bind(place), bytes.release.bind(bytes));
    return bytes;
  }

  #unwatch(): void {
    this.#watcher = NOBODY;
    for (let release = this.#releases.pop(); release; release = this.#releases.pop()) release();
  }

  /** The latest request that still waits. */
  get #audience(): Call | undefined {
    return this.#watcher.kind === "round"
      ? this.#watcher.calls.findLast(({ signal }) => !signal.aborted)
      : undefined;
  }

  /** What it keeps in memory, roughly. */
  get #bytes(): number {
    const own = OVERHEAD.openCall + this.#requestBytes + (this.outcome ? bytesIn(this.outcome) : 0);
    return this.questions.reduce((sum, { params }) => sum + params.json.length, own);
  }
}
