import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { detached, type Json, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { bytesIn, type Notification, type Reply, type Request } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { type RisingProgress, tell } from "../../protocol/notifications.ts";
import type { Profile } from "../../protocol/profile.ts";
import { fits, LIST_ROOTS, type Question } from "../../protocol/questions.ts";
import type { Era } from "../../protocol/revisions.ts";
import { type Guess, inputRequest, legacyParams } from "../../protocol/translate/to-modern.ts";
import { OVERHEAD } from "../../runtime/quota.ts";
import type { Signal } from "../../runtime/stop.ts";
import type { Tool } from "./ask-history.ts";
import type { ServerTask } from "./server-task.ts";

/** A server's request. The signal aborts if it is withdrawn. */
export interface Asked {
  readonly request: Request;
  readonly signal: Signal;
  readonly respond: (reply: Reply) => void;
}

export interface OpenQuestion extends Question {
  /** Its key in `inputRequests`, which no other question of its call has. */
  readonly key: string;
  /** Set if its call is a guess. */
  readonly guess?: Guess | undefined;
  /** Something other than this call may be waiting for the answer. */
  readonly outlivesCall: boolean;
  /** Takes the answer, or undefined if none will come. Only the first time counts. */
  settle(answer: Fields | undefined): void;
}

/** An id such as `user_name`, which says what is asked. Counters and random ids differ from run to run. */
export const PLAIN_WORD = /^(?:[A-Z]?[a-z_-]){1,40}$/;

/** The part of a call that is on a connection. */
export interface Wire {
  /** Runs `deliver` when the call's answers may go to the server. */
  resume(deliver: () => void): void;
  cancel(): void;
}

/**
 * A call to a legacy server, from its start to its outcome, however many requests of the client's
 * that takes. Rounds and tasks are the two ways in which a client watches one.
 */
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
  task: ServerTask | undefined;
  wire: Wire | undefined;
  /** The request that is waiting on it, if any: that one gets its progress and log messages. */
  audience: Call | undefined;
  /** Set once it may run twice for one request. */
  progress: RisingProgress | undefined;

  readonly #requestBytes: number;
  /** A question stays here, as answered, until its answer has had its turn. */
  #questions: Map<OpenQuestion, "open" | "answered"> | undefined;
  /** Whether the open questions are all that the server asks for now. */
  #gathered = false;
  #position = 0;
  #words: Set<string> | undefined;
  #outcome: Reply | undefined;
  #watcher: (() => void) | undefined;

  constructor(call: Call) {
    const { method, params } = call;
    this.method = method;
    this.#requestBytes = params.json.length;
    this.params = legacyParams(params);
    this.tool = { method, name: method === "resources/read" ? method : (params.string("name") ?? "") };
    this.caller = call.caller.name;
    this.era = call.era;
    this.profile = call.profile;
    this.repeatable = method !== "tools/call";
  }

  /** What the server ended it with, or the bridge. */
  get outcome(): Reply | undefined {
    return this.#outcome;
  }

  /** The questions that need an answer. */
  get questions(): OpenQuestion[] {
    const open: OpenQuestion[] = [];
    for (const [question, state] of this.#questions ?? []) {
      if (state === "open" && (!this.#outcome || question.outlivesCall)) open.push(question);
    }
    return open;
  }

  get state(): "working" | "asking" | "done" {
    if (this.#questions && this.questions.length > 0)
      return this.#gathered || this.#outcome ? "asking" : "working";
    return this.#outcome ? "done" : "working";
  }

  /** What it keeps in memory, roughly. */
  get bytes(): number {
    const own = OVERHEAD.openCall + this.#requestBytes + (this.#outcome ? bytesIn(this.#outcome) : 0);
    return this.questions.reduce((sum, { params }) => sum + params.json.length, own);
  }

  get watched(): boolean {
    return this.#watcher !== undefined;
  }

  /**
   * Names who is told of every change. It is a method because V8 puts a function literal that is assigned
   * to a property in the old generation, from where it would keep the whole call alive.
   */
  watch(watcher: (() => void) | undefined): void {
    this.#watcher = watcher;
  }

  changed(): void {
    this.#watcher?.();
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

  add(question: OpenQuestion): void {
    this.#questions ??= new Map();
    this.#questions.set(question, "open");
  }

  /** The server has asked all that it asks for now. */
  present(): void {
    this.#gathered = this.questions.length > 0;
    this.changed();
  }

  /** Puts questions of the bridge's own. Resolves to their answers; undefined for one that gets none. */
  ask(questions: readonly (Question & { key: string })[]): Promise<(Fields | undefined)[]> {
    const answers = questions.map(
      ({ key, method, params }) =>
        new Promise<Fields | undefined>((settle) =>
          this.add({ key: this.nextKey(method, key), method, params, outlivesCall: false, settle }),
        ),
    );
    this.present();
    return Promise.all(answers);
  }

  withdraw(question: OpenQuestion): void {
    if (!this.#questions?.delete(question)) return;
    this.#gathered &&= this.questions.length > 0;
    this.changed();
  }

  /** Takes a client's answers, and says whether any was still wanted. If one is malformed, none is taken. */
  answer(shown: readonly OpenQuestion[], responses: Fields | undefined): boolean {
    const answers = new Map<OpenQuestion, Fields>();
    for (const question of shown) {
      const { key } = question;
      if (!responses?.has(key) || this.#questions?.get(question) !== "open") continue;
      const answer = responses.object(key);
      if (!answer || !fits(question, answer)) {
        throw new BridgeError(
          "invalid_params",
          `inputResponses["${key}"] is no answer to ${question.method}`,
        );
      }
      answers.set(question, answer);
    }
    if (answers.size === 0) return false;
    for (const question of answers.keys()) this.#questions?.set(question, "answered");
    const deliver = () => {
      for (const [question, answer] of answers)
        if (this.#questions?.delete(question)) question.settle(answer);
    };
    this.#gathered &&= !this.wire && this.questions.length > 0;
    if (this.wire) this.wire.resume(deliver);
    else deliver();
    return true;
  }

  /** Passes on progress or a log message, if a request is waiting that wants it. */
  notify(message: Notification): void {
    if (this.audience && this.progress?.admits(message) !== false) tell(this.audience, message);
  }

  finish(outcome: Reply): void {
    if (this.#outcome) return;
    this.#outcome = outcome;
    this.changed();
  }

  /** Lets go of the call: its questions are cancelled, and then the call itself if it has no outcome yet. */
  abandon(outcome: Reply): void {
    const questions = this.#questions;
    this.#questions = undefined;
    for (const question of questions?.keys() ?? []) question.settle(undefined);
    if (!this.#outcome) this.wire?.cancel();
    this.finish(outcome);
  }
}

/** Adds `inputRequests` to a result, and marks it if any of the questions is a guess. */
export function withQuestions(result: Fields, shown: readonly OpenQuestion[]): Fields {
  const requests = shown.map((question) => [question.key, inputRequest(question, question.guess)]);
  const askedBy = new Set(shown.flatMap((question) => question.guess?.askedBy ?? []));
  return result
    .with({ inputRequests: Fields.of(Object.fromEntries(requests)) })
    .withMeta({ [Meta.askedBy]: askedBy.size > 0 ? toJson([...askedBy]) : undefined });
}
