/**
 * Follows the calls that take more than one round, by what crosses the edge: a reply gives out a handle
 * (a `requestState` or a task's id), and a later request presents it. It also pairs questions with answers.
 */

import { hash } from "node:crypto";
import { type Call, holderOf } from "../../protocol/call.ts";
import { detached } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import {
  ELICIT,
  isUrlQuestion,
  LIST_ROOTS,
  type Question,
  questionIn,
  SAMPLE,
} from "../../protocol/questions.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import type { CallRecord, CallState, QuestionRecord, RecordedAnswer, Round } from "./records.ts";

const MAX_PAUSED = 20_000;
const MAX_FINISHED = 400;
const MAX_QUESTIONS = 64;
const MAX_KEY_LENGTH = 64;
const SWEEP_MS = 1000;

const ABANDONED: CallState = { kind: "over", outcome: "abandoned", cause: "Its client did not come back" };
const TASK_ENDINGS = new Map<string | undefined, CallState>([
  ["completed", { kind: "over", outcome: "ok" }],
  ["failed", { kind: "over", outcome: "error", cause: "Its task failed" }],
  ["cancelled", { kind: "over", outcome: "cancelled" }],
]);
const KINDS = new Map<string, QuestionRecord["kind"]>([
  [ELICIT, "form"],
  [SAMPLE, "sampling"],
  [LIST_ROOTS, "roots"],
]);

/** How long a client may stay away from a question, and from a task. */
export interface Patience {
  readonly parkMs: number;
  readonly taskMs: number;
}

export class Conversations {
  /** The calls that are between two rounds, by the digest of their handle. */
  readonly paused = new BoundedMap<string, CallRecord>(MAX_PAUSED);
  /** Used handles are still presented: a retry is repeated, or a finished task's result is fetched. */
  readonly #finished = new BoundedMap<string, CallRecord>(MAX_FINISHED);
  /** Resolves when a legacy client has answered all that it was asked within a round. */
  readonly answered = new WeakMap<Round, Promise<unknown>>();
  readonly #patience: Patience;
  readonly #messageOf: (question: Question) => string | undefined;
  #sweeper: NodeJS.Timeout | undefined;

  constructor(patience: Patience, messageOf: (question: Question) => string | undefined) {
    this.#patience = patience;
    this.#messageOf = messageOf;
  }

  find(handle: string): CallRecord | undefined {
    return this.paused.get(handle) ?? this.#finished.get(handle);
  }

  /** Takes the answers that a modern request brings. */
  noteAnswers(round: Round, params: Fields): void {
    for (const [key, response] of membersOf(params.object("inputResponses")))
      noteAnswer(round, key, actionOf(response), round.startedAt);
  }

  /** Takes a question that is put to a legacy client while its request stays open. */
  askWithin(round: Round, question: Question, answer: Promise<Reply>, guessed: boolean): void {
    const key = String(Number(round.call.questions.at(-1)?.key ?? 0) + 1);
    this.#ask(round, key, question, guessed, performance.now());
    const noted = answer.then(({ result, failure }) => {
      const action = result ? actionOf(result) : failure ? "withdrawn" : "error";
      noteAnswer(round, key, action, performance.now());
    });
    this.answered.set(round, Promise.all([this.answered.get(round), noted]));
  }

  /** Moves a call on after a round that presented a handle or gave one out. `ending` holds if it stops here. */
  follow(round: Round, request: Call, reply: Reply, ending: CallState, now: number): void {
    const { call, presented } = round;
    const { state } = call;
    // A repeated retry changes nothing, and neither does a round that the client has to send again.
    if (state.kind === "over" && state !== ABANDONED && round.method !== "tasks/result") return;
    const aboutTask = factsOf(round.method).aboutTask;
    const unrun = reply.failure && (reply.failure.retryable || aboutTask);
    if (unrun && state.kind !== "running") return;

    const result = reply.result ?? Fields.EMPTY;
    const { parkMs, taskMs } = this.#patience;
    let handle: string | undefined;
    if (aboutTask) {
      const ended = reply.result && round.method !== "tasks/result" ? endOfTask(round, result) : ending;
      call.state = ended ?? { kind: "task", until: now + taskMs };
      if (!ended) handle = presented;
    } else if (round.outcome === "task") {
      call.state = { kind: "task", until: now + taskMs };
      round.issued = handle = taskHandle(call.endpoint, request, result.object("task") ?? result);
    } else if (round.outcome === "input_required") {
      call.state = { kind: "waiting", until: now + parkMs };
      round.issued = handle = retryHandle(call.endpoint, request, result);
    } else call.state = ending;

    if (presented && presented !== handle) this.#finish(presented, call);
    if (!handle) return;
    for (const [key, asked] of membersOf(result.object("inputRequests"))) {
      if (!openQuestion(call, key))
        this.#ask(round, key, questionIn(asked), result.meta.has(Meta.askedBy), now);
    }
    this.paused.set(handle, call);
    this.#sweeper ??= setInterval(() => this.sweep(performance.now()), SWEEP_MS).unref();
  }

  /** Gives up on the calls whose clients have stayed away too long. */
  sweep(now: number): void {
    for (const [handle, call] of this.paused) {
      if ("until" in call.state) {
        if (now < call.state.until || call.rounds.at(-1)?.endedAt === undefined) continue;
        call.state = ABANDONED;
      }
      this.#finish(handle, call);
    }
    if (this.paused.size === 0) this.close();
  }

  close(): void {
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  }

  #finish(handle: string, call: CallRecord): void {
    this.paused.delete(handle);
    this.#finished.set(handle, call);
  }

  #ask(round: Round, key: string, question: Question, guessed: boolean, askedAt: number): void {
    const record: QuestionRecord = {
      key,
      kind: isUrlQuestion(question) ? "url" : (KINDS.get(question.method) ?? "other"),
      message: this.#messageOf(question),
      guessed,
      askedAt,
      answeredAt: undefined,
      action: undefined,
    };
    round.questions = appended(round.questions, record);
    round.call.questions = appended(round.call.questions, record);
  }
}

/** The digest of the handle that a request presents. */
export function presentedBy(endpoint: string, request: Call): string | undefined {
  const { method, params } = request;
  if (!factsOf(method).aboutTask) return retryHandle(endpoint, request, params);
  return params.has("taskId") ? taskHandle(endpoint, request, params) : undefined;
}

/** A modern server may give every call the same state, or none, so the call itself is part of the handle. */
function retryHandle(endpoint: string, { caller, method, params }: Call, holder: Fields): string {
  const about = params.string("name") ?? params.string("uri");
  return digest(
    [endpoint, holderOf(caller), method, about, holder.string("requestState")],
    params.get("arguments"),
  );
}

function taskHandle(endpoint: string, { caller }: Call, holder: Fields): string {
  return digest([endpoint, holderOf(caller), holder.string("taskId")]);
}

function digest(parts: readonly (string | undefined)[], json = ""): string {
  return hash("sha256", JSON.stringify(parts) + json, "base64url");
}

function endOfTask({ method }: Round, task: Fields): CallState | undefined {
  const status = method === "tasks/cancel" ? "cancelled" : task.string("status");
  if (task.object("result")?.get("isError") === "true") return { kind: "over", outcome: "tool_error" };
  return TASK_ENDINGS.get(status);
}

function noteAnswer(round: Round, key: string, action: RecordedAnswer["action"], now: number): void {
  round.answers = appended(round.answers, { key, action });
  const question = openQuestion(round.call, key);
  if (!question) return;
  question.action = action;
  question.answeredAt = now;
}

function openQuestion({ questions }: CallRecord, key: string): QuestionRecord | undefined {
  return questions.find((question) => question.key === key && !question.action);
}

function actionOf(response: Fields | undefined): RecordedAnswer["action"] {
  const sent = response?.string("action");
  return (["accept", "decline", "cancel"] as const).find((action) => action === sent) ?? "answered";
}

function membersOf(object = Fields.EMPTY): [key: string, value: Fields | undefined][] {
  const keys = object.keys().slice(0, MAX_QUESTIONS);
  return keys.map((key) => [detached(key.slice(0, MAX_KEY_LENGTH)), object.object(key)]);
}

function appended<Item>(items: readonly Item[], item: Item): Item[] {
  return [...items.slice(1 - MAX_QUESTIONS), item];
}
