/** Takes a legacy server's requests, and gives each question to its call. */

import { BridgeError, missingCapability, type Reason } from "../../protocol/errors.ts";
import { fromJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { failed, type Id, type Reply, type Request } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { ELICIT, isQuestion, LIST_ROOTS, lackedBy } from "../../protocol/questions.ts";
import { legacyAnswer } from "../../protocol/translate/to-legacy-questions.ts";
import type { Guess } from "../../protocol/translate/to-modern.ts";
import type { Signal } from "../../runtime/stop.ts";
import { logQuota } from "../../telemetry/log-quota.ts";
import { defaultReply } from "../../upstream/connect/handshake.ts";
import type { Attempt, ConnectionParts } from "./attempt.ts";
import type { Ruling } from "./floor.ts";
import type { OpenQuestion } from "./open-call.ts";
import { wordingOf } from "./repeats.ts";
import type { Asked, Roots, RootsSource } from "./roots.ts";

const CANCEL: Reply = { result: Fields.of({ action: "cancel" }) };
const MAX_PER_CALL = 256;
const UNOWNED = "it belongs to no running call";
const UNOWNED_IN_POOL = `${UNOWNED}, or it could be another caller's. List the tools that ask in the server's "asks"`;

export function taskNamedBy(params: Fields): string | undefined {
  return params.meta.object(Meta.relatedTask)?.string("taskId");
}

export class Questions {
  readonly #connection: ConnectionParts;
  readonly #roots: Roots;
  readonly #setting: RootsSource;
  readonly #mayLog: () => boolean;

  constructor(connection: ConnectionParts, roots: Roots, setting: RootsSource) {
    this.#setting = setting;
    this.#connection = connection;
    this.#roots = roots;
    this.#mayLog = logQuota(connection.context.log, "more refused questions", 5);
  }

  take(request: Request, signal: Signal, related: Id | undefined): Promise<Reply> {
    const { context, peer, features } = this.#connection;
    const roots = request.method === LIST_ROOTS ? this.#setting : undefined;
    if (!isQuestion(request.method) || roots === "none") return defaultReply(request);
    if (typeof roots === "object") return Promise.resolve(roots);
    return new Promise((resolve) => {
      const respond = (reply: Reply) =>
        resolve(reply.result ? { result: legacyAnswer(request, reply.result, features) } : reply);
      const asked = { request, signal, respond };
      if (peer.serving > context.limits.parked + MAX_PER_CALL)
        this.#refuse(asked, "too many questions are open");
      else if (roots) this.#carryRoots(asked, related);
      else this.#attribute(asked, related);
    });
  }

  #attribute(asked: Asked, related: Id | undefined): void {
    const { floor, barrier, attempts, tasks } = this.#connection;
    const task = taskNamedBy(asked.request.params);
    const known = (owner: Attempt | undefined) => this.#rule(asked, owner && { owner });
    if (task !== undefined && tasks.has(task)) known(tasks.get(task));
    else if (related !== undefined) known(attempts.get(related));
    // A task's first question can overtake the reply that announces the task.
    else if (task !== undefined) barrier.after(() => known(tasks.get(task)));
    else
      asked.signal.addEventListener(
        "abort",
        floor.question(wordingOf(asked.request), (ruling) => this.#rule(asked, this.#ifSafe(ruling))),
      );
  }

  #ifSafe(ruling: Ruling<Attempt>): Ruling<Attempt> {
    return ruling && this.#connection.bystanders.areOnly(ruling.owner.caller) ? ruling : undefined;
  }

  #rule(asked: Asked, ruling: Ruling<Attempt>): void {
    if (asked.signal.aborted) return;
    if (!ruling || ruling.owner.open.outcome) {
      this.#refuse(asked, this.#connection.context.mode.pooled ? UNOWNED_IN_POOL : UNOWNED);
      return;
    }
    const { owner, guess } = ruling;
    const lacked = lackedBy(owner.open.profile, asked.request);
    if (lacked) {
      const reason = asked.request.method === ELICIT ? "invalid_params" : undefined;
      this.#refuse(asked, "the client lacks the capability", reason);
      // A guess is no ground to fail a call.
      if (!guess) owner.open.abandon(failed(missingCapability(lacked)));
    } else if (owner.open.questions.length >= MAX_PER_CALL) {
      this.#refuse(asked, `its call has ${MAX_PER_CALL} questions open`);
    } else {
      this.#connection.context.metrics.question(guess ? "guessed" : "known");
      this.#give(asked, owner, guess, () => asked.respond(cancellation(asked.request)));
    }
  }

  /** Roots belong to the session, so any of its calls may carry the question. */
  #carryRoots(asked: Asked, related: Id | undefined): void {
    if (this.#roots.answerAtOnce(asked.respond)) return;
    const { floor, attempts, tasks } = this.#connection;
    const named = tasks.get(taskNamedBy(asked.request.params) ?? "") ?? attempts.get(related as Id);
    const running = named ? [named] : floor.running;
    const carrier = running.find(carriesRoots);
    if (carrier) this.#giveRoots(asked, carrier);
    else if (running.length === 0) this.#roots.hold(asked);
    else this.#refuse(asked, "no client of a running call has roots");
  }

  /** A call has come to run, and may be about to wait for roots that the server has already asked for. */
  offerRoots(attempt: Attempt): void {
    if (this.#roots.unsettled && carriesRoots(attempt))
      for (const asked of this.#roots.release()) this.#giveRoots(asked, attempt);
  }

  #giveRoots(asked: Asked, carrier: Attempt): void {
    this.#give(asked, carrier, undefined, () => this.#roots.hold(asked));
  }

  #give(
    { request, signal, respond }: Asked,
    attempt: Attempt,
    guess: Guess | undefined,
    unanswered: () => void,
  ): void {
    const { id, method, params } = request;
    const question: OpenQuestion = {
      key: attempt.open.nextKey(method, String(fromJson(id))),
      method,
      params,
      guess,
      outlivesCall: guess !== undefined || method === LIST_ROOTS,
      settle: (result) => (result ? respond({ result }) : unanswered()),
    };
    signal.addEventListener("abort", () => attempt.withdraw(question));
    attempt.give(question);
  }

  #refuse({ request, respond }: Asked, cause: string, reason: Reason = "question_refused"): void {
    const { metrics, log } = this.#connection.context;
    metrics.question("refused");
    if (this.#mayLog()) log.info({ method: request.method, cause }, "refused a question");
    respond(failed(new BridgeError(reason, `The bridge cannot put this question to a client: ${cause}`)));
  }
}

function carriesRoots({ open }: Attempt): boolean {
  return open.profile.roots && !open.outcome && open.questions.length < MAX_PER_CALL;
}

function cancellation({ method }: Request): Reply {
  return method === ELICIT ? CANCEL : failed(new BridgeError("cancelled", "The client did not answer"));
}
