import { randomUUID } from "node:crypto";
import { BridgeError } from "../../protocol/errors.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { codeOf, type Notification, notification, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import {
  fits,
  isQuestion,
  isUrlQuestion,
  lackedBy,
  type Question,
  questionIn,
} from "../../protocol/questions.ts";
import { lacking } from "../../protocol/translate/to-legacy.ts";
import { legacyQuestion } from "../../protocol/translate/to-legacy-questions.ts";
import { Scope } from "../../runtime/scope.ts";
import type { Requester } from "./requester.ts";

export const MAX_ROUNDS = 64;
export const MAX_QUESTIONS = 256;

/** Where a call's questions and notifications go: to its own stream, or to a legacy task. */
export interface Audience {
  ask(question: Question, scope: Scope): Promise<Reply>;
  notify(notification: Notification): void;
  /** Takes the status message of the server's task. */
  report?(statusMessage: string | undefined): void;
}

/** All the questions of one call, whether they come in `input_required` results or from a task. */
export class QuestionRelay {
  readonly #requester: Requester;
  readonly #audience: Audience;
  /** The questions that the client has yet to answer, by key. */
  readonly #open = new Map<string, Scope>();
  /** The ids of the URL questions that the user accepted. */
  readonly #visits: string[] = [];
  #rounds = 0;

  constructor(requester: Requester, audience: Audience) {
    this.#requester = requester;
    this.#audience = audience;
  }

  /** Puts these `inputRequests` to the client at once, and returns the `inputResponses`. */
  async ask(requests: Fields, call: Scope): Promise<Fields> {
    if (++this.#rounds > MAX_ROUNDS) {
      throw this.#requester.fault("too_many_rounds", `still asks after ${MAX_ROUNDS} rounds of questions`);
    }
    if (requests.size + this.#open.size > MAX_QUESTIONS) {
      throw this.#requester.fault("question_refused", `asks more than ${MAX_QUESTIONS} questions at once`);
    }
    // Nobody is troubled with one question if another cannot be put.
    const questions = requests.keys().map((key) => [key, this.#prepare(requests.object(key))] as const);
    const answers = await Promise.all(
      questions.map(async ([key, question]) => [key, await this.#put(key, question, call)]),
    );
    return Fields.of(Object.fromEntries(answers));
  }

  /** Withdraws the open questions that are not among these `inputRequests`. */
  keepOnly(requests: Fields): void {
    for (const [key, scope] of this.#open) if (!requests.has(key)) scope.abort();
  }

  /** A modern server never says that a visit to a URL is over, so the end of the call stands for it. */
  end(): void {
    this.keepOnly(Fields.EMPTY);
    for (const elicitationId of this.#visits) {
      this.#audience.notify(notification("notifications/elicitation/complete", Fields.of({ elicitationId })));
    }
  }

  #prepare(request: Fields | undefined): Question {
    const requester = this.#requester;
    const question = questionIn(request);
    const { method } = question;
    if (!isQuestion(method)) throw requester.fault("upstream_invalid", "asks a question of an unknown kind");
    const lacked = lackedBy(requester.profile, question);
    if (lacked) throw lacking(requester.options.name, lacked);
    const params = legacyQuestion(question, requester.features);
    if (!params) {
      throw requester.fault(
        "question_refused",
        "asks for a multiple choice, which this client's revision lacks",
      );
    }
    if (!isUrlQuestion(question)) return { method, params };
    return { method, params: params.with({ elicitationId: toJson(randomUUID()) }) };
  }

  /** Undefined if the server withdrew the question. */
  async #put(key: string, question: Question, call: Scope): Promise<Fields | undefined> {
    call.throwIfAborted();
    const scope = new Scope(call);
    this.#open.set(key, scope);
    try {
      const reply = await this.#audience.ask(question, scope);
      scope.throwIfAborted();
      return this.#accept(question, reply);
    } catch (error) {
      call.throwIfAborted();
      if (scope.aborted) return undefined;
      throw error;
    } finally {
      this.#open.delete(key);
      scope.release();
    }
  }

  // The modern protocol cannot carry an error as an answer, and the bridge invents none.
  #accept(question: Question, reply: Reply): Fields {
    const { result, error, failure } = reply;
    if (failure) throw failure;
    if (!result || !fits(question, result)) {
      const answer = error ? `the error ${codeOf(reply)}` : "a malformed result";
      const message = `The client answered ${question.method} from "${this.#requester.options.name}" with ${answer}`;
      const cause = error && { code: codeOf(reply), message: error.string("message") };
      throw new BridgeError("question_refused", message, { data: { cause } });
    }
    const id = isUrlQuestion(question) && question.params.string("elicitationId");
    if (id && result.string("action") === "accept") this.#visits.push(id);
    return result.withMeta({ [Meta.relatedTask]: undefined });
  }
}
