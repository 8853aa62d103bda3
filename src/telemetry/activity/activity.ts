/**
 * What this replica's clients are doing, for the page and the audit log: the requests that run, the latest
 * calls, and the last hour in numbers. Every request passes `begin` and `end`, so those keep to plain fields.
 */

import { randomBytes } from "node:crypto";
import type { Call } from "../../protocol/call.ts";
import { detached } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { codeOf, type Reply } from "../../protocol/message.ts";
import { factsOf, type MethodFacts } from "../../protocol/methods.ts";
import type { Question } from "../../protocol/questions.ts";
import type { Era } from "../../protocol/revisions.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import type { Signal } from "../../runtime/stop.ts";
import type { OutcomeLabel } from "../tally.ts";
import { Conversations, type Patience, presentedBy } from "./conversations.ts";
import type { Payloads } from "./overview.ts";
import type { CallRecord, CallState, CallSummary, RefusedRequest, Round } from "./records.ts";

const RECENT_CALLS = 200;
const MAX_ROUNDS = 24;
const MAX_NAME_LENGTH = 256;
export const MINUTE_MS = 60_000;
export const MINUTES = 60;
/** When the minute began that holds this time. */
export const minuteOf = (time: number) => Math.floor(time / MINUTE_MS) * MINUTE_MS;

/** Durations are counted in steps that grow by 9%, from 1/16 ms to more than half an hour. */
const STEPS = 200;
const stepOf = (ms: number) => Math.min(Math.max(Math.round(8 * Math.log2(ms) + 32), 0), STEPS - 1);
export const durationOf = (step: number) => 2 ** ((step - 32) / 8);

const NONE: readonly never[] = [];
const RUNNING: CallState = { kind: "running" };
const LISTENING: CallState = { kind: "listening" };
const SUCCEEDED: CallState = { kind: "over", outcome: "ok" };

/** The requests that ended in one minute. */
export class Minute {
  modern = 0;
  legacy = 0;
  errors = 0;
  readonly durations = new Uint32Array(STEPS);

  constructor(readonly startedAt: number) {}
}

/**
 * A place among the recent calls. A plain call is copied into it and let go. Under load a record that stayed
 * here would live just long enough to reach the old generation, and that garbage costs 20 MB at the peak.
 */
class Slot {
  /** Set for a call with questions or a handle, which may yet change. */
  #live: CallRecord | undefined;
  #serial = 0;
  #caller = "";
  #era: Era = "modern";
  #server = "";
  #method = "";
  #name: string | undefined;
  #state = SUCCEEDED;
  #payloads: Payloads | undefined;
  #startedAt = Number.NaN;
  #endedAt = Number.NaN;

  fill({ call, startedAt, presented, issued }: Round, now: number): void {
    this.#live = presented || issued || call.questions.length > 0 ? call : undefined;
    this.#serial = call.serial;
    this.#caller = call.caller;
    this.#era = call.era;
    this.#server = serverOf(call);
    this.#method = call.method;
    this.#name = call.name;
    this.#state = call.state;
    this.#payloads = call.payloads;
    this.#startedAt = startedAt;
    this.#endedAt = now;
  }

  get call(): CallSummary {
    const outcome = this.#state.kind === "over" ? this.#state.outcome : undefined;
    return (
      this.#live ?? {
        serial: this.#serial,
        caller: this.#caller,
        era: this.#era,
        endpoint: this.#server,
        method: this.#method,
        name: this.#name,
        state: this.#state,
        rounds: [{ method: this.#method, startedAt: this.#startedAt, endedAt: this.#endedAt, outcome }],
        questions: NONE,
        payloads: this.#payloads,
      }
    );
  }
}

/** Is told of each request as it begins and ends, and of each refusal. */
export interface Auditor {
  began(round: Round, request: Call): void;
  ended(round: Round, request: Call, reply: Reply): void;
  refused(refusal: RefusedRequest): void;
  /** The text of a question, if it may be kept. */
  messageOf(question: Question): string | undefined;
  reopen(): void;
  close(): Promise<void>;
}

export class Activity {
  /** Set if there is an audit log, or payloads are kept. */
  auditor: Auditor | undefined;
  readonly conversations: Conversations;
  /** In no order. Each knows its `position`, which makes this cheaper to enter and leave than a set. */
  readonly running: Round[] = [];
  /** Those in which something happened, oldest first. */
  readonly minutes: Minute[] = [];
  readonly startedAt = performance.now();
  /** A ring. */
  readonly #recent: Slot[] = [];
  readonly #idPrefix = randomBytes(5).toString("hex");
  readonly #names = new BoundedMap<string, string>(2000);
  #calls = 0;
  #listed = 0;

  constructor(patience: Patience) {
    this.conversations = new Conversations(patience, (question) => this.auditor?.messageOf(question));
  }

  /** The latest calls that have had a reply, in no order. */
  get recent(): CallSummary[] {
    return this.#recent.map(({ call }) => call);
  }

  /** What joins the rounds of a call. */
  idOf({ foreignId, serial }: CallSummary): string {
    return foreignId ?? `${this.#idPrefix}-${serial}`;
  }

  begin(endpoint: string, request: Call, now: number): Round {
    const { params } = request;
    const facts = factsOf(request.method);
    const method = facts.label === "other" ? this.#kept(request.method) : facts.label;
    const continues = facts.aboutTask || params.has("requestState") || params.has("inputResponses");
    const presented = continues ? presentedBy(endpoint, request) : undefined;
    const call: CallRecord = (presented ? this.conversations.find(presented) : undefined) ?? {
      serial: ++this.#calls,
      foreignId: undefined,
      caller: request.caller.name,
      era: request.era,
      endpoint,
      routed: request.routed,
      method,
      name: this.nameIn(params, facts),
      state: facts.subscribes ? LISTENING : RUNNING,
      rounds: NONE,
      questions: NONE,
      payloads: undefined,
      listedAt: -RECENT_CALLS,
    };
    const round: Round = {
      call,
      method,
      startedAt: now,
      endedAt: undefined,
      outcome: undefined,
      position: this.running.length,
      signal: request.signal,
      presented,
      issued: undefined,
      questions: NONE,
      answers: NONE,
    };
    // The first round stays, since it says when the call began.
    const { rounds } = call;
    call.rounds =
      rounds === NONE ? [round] : [...rounds.toSpliced(1, rounds.length < MAX_ROUNDS ? 0 : 1), round];
    if (continues) this.conversations.noteAnswers(round, params);
    this.running.push(round);
    this.auditor?.began(round, request);
    return round;
  }

  end(round: Round, request: Call, reply: Reply, outcome: OutcomeLabel, now: number): void {
    const { call } = round;
    const last = this.running.pop();
    if (last && last !== round) {
      last.position = round.position;
      this.running[last.position] = last;
    }
    round.signal = undefined;
    round.endedAt = now;
    round.outcome = outcome;
    this.#count(round, now);
    const ending: CallState = outcome === "ok" ? SUCCEEDED : { kind: "over", outcome, cause: causeOf(reply) };
    if (round.presented || outcome === "input_required" || outcome === "task")
      this.conversations.follow(round, request, reply, ending, now);
    else call.state = ending;
    this.auditor?.ended(round, request, reply);
    // A client that pings would soon push all else out.
    if (round.method !== "ping" || outcome !== "ok") this.#list(round, now);
  }

  /** Notes a question that a legacy client was sent within the request that has this signal. */
  asked(signal: Signal, question: Question, answer: Promise<Reply>, guessed: boolean): void {
    const round = this.running.findLast((each) => each.signal === signal);
    if (round) this.conversations.askWithin(round, question, answer, guessed);
  }

  refused(refusal: RefusedRequest): void {
    this.#minuteAt(performance.now()).errors++;
    this.auditor?.refused(refusal);
  }

  /** The tool, prompt or resource that a request names. A task's id is left out, since it opens the task. */
  nameIn(params: Fields, { nameKey }: MethodFacts): string | undefined {
    const name = nameKey && nameKey !== "taskId" ? params.string(nameKey) : undefined;
    // A URI's user, password and query may be credentials.
    return name && this.#kept(nameKey === "uri" ? name.replace(/(?<=:\/\/)[^/@]*@|\?.*/gs, "") : name);
  }

  async close(): Promise<void> {
    this.conversations.close();
    await this.auditor?.close();
  }

  #list(round: Round, now: number): void {
    if (this.#listed - round.call.listedAt < RECENT_CALLS) return;
    round.call.listedAt = this.#listed;
    const index = this.#listed++ % RECENT_CALLS;
    this.#recent[index] ??= new Slot();
    this.#recent[index].fill(round, now);
  }

  #count({ call, startedAt, outcome, questions }: Round, now: number): void {
    const minute = this.#minuteAt(now);
    if (call.era === "modern") minute.modern++;
    else minute.legacy++;
    if (outcome === "failed" || outcome === "error" || outcome === "tool_error") minute.errors++;
    // How long a client listens, or a person thinks, is no latency.
    if (call.state === LISTENING || questions.length > 0) return;
    const step = stepOf(now - startedAt);
    minute.durations[step] = (minute.durations[step] ?? 0) + 1;
  }

  #minuteAt(now: number): Minute {
    const last = this.minutes.at(-1);
    if (last && now < last.startedAt + MINUTE_MS) return last;
    const minute = new Minute(minuteOf(now));
    if (this.minutes.push(minute) > MINUTES) this.minutes.shift();
    return minute;
  }

  /** A short copy of a client's text. Names repeat, and looking one up costs less than copying it. */
  #kept(text: string): string {
    const short = text.slice(0, MAX_NAME_LENGTH);
    const kept = this.#names.get(short) ?? detached(short);
    this.#names.set(kept, kept);
    return kept;
  }
}

/** The message of a server's own error is a payload, so only its code is given. */
function causeOf(reply: Reply): string | undefined {
  if (reply.failure) return detached(reply.failure.message.slice(0, 1000));
  return reply.error && `The server answered with the error ${codeOf(reply)}`;
}

export function serverOf({ routed, endpoint }: CallSummary): string {
  return routed?.server ?? endpoint;
}
