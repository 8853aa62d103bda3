/**
 * Decides whose question it is, on a connection where nothing says which call asks.
 *
 * 1. Calls that may ask take turns, and so do answers, which go first. A turn ends when its call
 *    parks or replies, or when its time is up.
 * 2. A question's candidates are the calls running when it arrives, and those parked on a guess;
 *    with none, the parked calls. One that replies drops out, and the last one owns the question.
 * 3. If several remain after a second, the floor guesses, and says so. If the question could be
 *    another caller's, even a parked one's, it refuses.
 * 4. A cancelled call often runs on and never replies. It keeps its turn and stays a candidate for
 *    a while, and its questions are refused.
 *
 * It does no I/O, and time comes in through `Schedule`.
 */
import { ChurnMap, ChurnSet } from "../../runtime/collections.ts";
import type { AskHistory, Tool } from "./ask-history.ts";

export const TURN_MS = 5000;
export const NEW_TOOL_TURN_MS = 1000;
export const GUESS_MS = 1000;
export const CANCELLED_MS = 10_000;

/** Runs `task` after `ms`. Returns the function that calls it off. */
export type Schedule = (ms: number, task: () => void) => () => void;

export interface Contender {
  readonly tool: Tool;
  readonly caller: string;
  /** Whether its client can be asked anything. */
  readonly askable: boolean;
  /** The floor has stopped counting it, after its reply or some time after its cancellation. */
  dismissed(): void;
}

/** `askedBy` names the candidates' tools if the owner is a guess. Undefined refuses the question. */
export type Ruling<Call> = { readonly owner: Call; readonly askedBy?: readonly string[] } | undefined;

/** A call's standing. Only the floor changes it. */
export interface Ticket<Call> {
  readonly call: Call;
  state: "queued" | "running" | "parked" | "cancelled" | "done";
  /** Whether it was ever given a question. */
  asked: boolean;
  /** When it was last started or answered, by the floor's own count. */
  order: number;
  stopLingering?: () => void;
}

interface Undecided<Call> {
  readonly candidates: Set<Ticket<Call>>;
  readonly turn: Ticket<Call> | undefined;
  readonly rule: (ruling: Ruling<Call>) => void;
  stop?: () => void;
}

export class Floor<Call extends Contender> {
  readonly #history: AskHistory;
  readonly #schedule: Schedule;
  /** Those that may be doing something: running, cancelled, or parked on a guess. */
  readonly #active = new ChurnSet<Ticket<Call>>();
  readonly #parked = new ChurnSet<Ticket<Call>>();
  readonly #waitingAnswers = new ChurnMap<Ticket<Call>, () => void>();
  readonly #waitingCalls = new ChurnMap<Ticket<Call>, () => void>();
  readonly #undecided = new Set<Undecided<Call>>();
  #turn: { readonly ticket: Ticket<Call>; readonly stop: () => void } | undefined;
  #order = 0;
  #firstCaller: string | undefined;
  /** Whether it has seen more than one caller. */
  #mixed = false;

  constructor(history: AskHistory, schedule: Schedule) {
    this.#history = history;
    this.#schedule = schedule;
  }

  /** The call that is at work, if there is only one. */
  get sole(): Call | undefined {
    return this.#active.size === 1 ? this.#active.first?.call : undefined;
  }

  /** The running calls, the one most likely to be waiting for something first. */
  get running(): Call[] {
    const running = this.#active.keys().filter((ticket) => ticket.state === "running");
    return running.sort(this.#likeliestFirst(this.#turn?.ticket)).map((ticket) => ticket.call);
  }

  /** Admits a call. `send` runs when it may start, which may be at once. */
  enter(call: Call, send: () => void): Ticket<Call> {
    const ticket: Ticket<Call> = { call, state: "queued", asked: false, order: 0 };
    this.#firstCaller ??= call.caller;
    this.#mixed ||= call.caller !== this.#firstCaller;
    if (this.#takesTurns(ticket)) {
      this.#waitingCalls.set(ticket, send);
      this.#advance();
    } else {
      this.#run(ticket, send);
    }
    return ticket;
  }

  /** A call has answers. `deliver` runs when they may go, unless the call is cancelled first. */
  answer(ticket: Ticket<Call>, deliver: () => void): void {
    if (ticket.state === "done") deliver();
    else if (ticket.state === "cancelled") return;
    else if (!ticket.asked || this.#turn?.ticket === ticket) this.#run(ticket, deliver);
    else this.#waitingAnswers.set(ticket, inTurn(this.#waitingAnswers.get(ticket), deliver));
    this.#advance();
  }

  /** A call waits for its client. `onGuess` says that the server may not be waiting with it. */
  park(ticket: Ticket<Call>, onGuess = false): void {
    if (ticket.state !== "running") return;
    ticket.state = "parked";
    if (!onGuess) this.#active.delete(ticket);
    this.#parked.add(ticket);
    this.#endTurn(ticket);
  }

  /** The server has withdrawn a question of this call. */
  wake(ticket: Ticket<Call>): void {
    if (ticket.state !== "parked") return;
    ticket.state = "running";
    this.#parked.delete(ticket);
    this.#active.add(ticket);
  }

  cancel(ticket: Ticket<Call>): void {
    if (ticket.state === "queued") this.#dismiss(ticket);
    if (ticket.state === "done" || ticket.state === "cancelled") return;
    this.wake(ticket);
    ticket.state = "cancelled";
    this.#waitingAnswers.delete(ticket);
    ticket.stopLingering = this.#schedule(CANCELLED_MS, () => this.#dismiss(ticket));
  }

  /** A call has replied. */
  finish(ticket: Ticket<Call>): void {
    if (ticket.state === "done") return;
    const quiet = !ticket.asked && ticket.state !== "cancelled" && ticket.state !== "queued";
    if (quiet) this.#learn(ticket, "quiet");
    this.#dismiss(ticket);
  }

  /** A question has come. `rule` runs once, now or later. Returns the function that withdraws it. */
  question(rule: (ruling: Ruling<Call>) => void): () => void {
    const mayAsk = (ticket: Ticket<Call>) => this.#history.of(ticket.call.tool) !== "mute";
    let candidates = this.#active.keys().filter(mayAsk);
    if (candidates.length === 0) candidates = this.#parked.keys().filter(mayAsk);
    const question: Undecided<Call> = { candidates: new Set(candidates), turn: this.#turn?.ticket, rule };
    if (this.#mixed && callersOf([...candidates, ...this.#parked.keys()].filter(mayAsk)) > 1) rule(undefined);
    else if (candidates.length <= 1) this.#decide(question);
    else {
      this.#undecided.add(question);
      question.stop = this.#schedule(GUESS_MS, () => this.#decide(question));
    }
    return () => this.#settle(question);
  }

  #decide(question: Undecided<Call>): void {
    this.#settle(question);
    const ranked = [...question.candidates].sort(this.#likeliestFirst(question.turn));
    const [owner] = ranked;
    const guessed = ranked.length > 1;
    if (owner) {
      owner.asked = true;
      if (guessed) this.#active.add(owner);
      if (!guessed || owner === question.turn) this.#learn(owner, "asker");
    }
    if (!owner || owner.state === "cancelled") question.rule(undefined);
    else if (!guessed) question.rule({ owner: owner.call });
    else
      question.rule({ owner: owner.call, askedBy: [...new Set(ranked.map(({ call }) => call.tool.name))] });
  }

  #settle(question: Undecided<Call>): void {
    question.stop?.();
    this.#undecided.delete(question);
  }

  #likeliestFirst(turn: Ticket<Call> | undefined): (a: Ticket<Call>, b: Ticket<Call>) => number {
    const doubt = (ticket: Ticket<Call>) =>
      (ticket.state === "parked" ? 8 : 0) +
      (ticket === turn ? 0 : 4) +
      (ticket.state === "cancelled" || !ticket.call.askable ? 2 : 0) +
      (this.#history.of(ticket.call.tool) === "quiet" ? 1 : 0);
    return (a, b) => doubt(a) - doubt(b) || b.order - a.order;
  }

  #takesTurns({ call }: Ticket<Call>): boolean {
    if (!call.askable) return false;
    const habit = this.#history.of(call.tool);
    return habit === "asker" || habit === "new";
  }

  #run(ticket: Ticket<Call>, send: () => void): void {
    this.#parked.delete(ticket);
    this.#active.add(ticket);
    ticket.state = "running";
    ticket.order = ++this.#order;
    send();
  }

  #advance(): void {
    if (this.#turn) return;
    const queue = this.#waitingAnswers.size > 0 ? this.#waitingAnswers : this.#waitingCalls;
    const ticket = queue.first;
    const send = ticket && queue.get(ticket);
    if (!ticket || !send) return;
    queue.delete(ticket);
    const isNew = queue === this.#waitingCalls && this.#history.of(ticket.call.tool) === "new";
    this.#giveTurn(ticket, isNew ? NEW_TOOL_TURN_MS : TURN_MS);
    this.#run(ticket, send);
  }

  #giveTurn(ticket: Ticket<Call>, ms: number): void {
    const expire = () => {
      // A turn in which a question came was not silent, and lasts until that has its owner.
      if ([...this.#undecided].some(({ turn }) => turn === ticket)) return this.#giveTurn(ticket, GUESS_MS);
      if (ticket.state !== "cancelled") this.#learn(ticket, "silent");
      this.#endTurn(ticket);
    };
    this.#turn = { ticket, stop: this.#schedule(ms, expire) };
  }

  #endTurn(ticket: Ticket<Call>): void {
    if (this.#turn?.ticket !== ticket) return;
    this.#turn.stop();
    this.#turn = undefined;
    this.#advance();
  }

  #learn(ticket: Ticket<Call>, habit: "asker" | "quiet" | "silent"): void {
    if (!this.#history.learn(ticket.call.tool, habit) || habit === "asker") return;
    for (const [waiting, send] of this.#waitingCalls) {
      if (this.#takesTurns(waiting)) continue;
      this.#waitingCalls.delete(waiting);
      this.#run(waiting, send);
    }
  }

  #dismiss(ticket: Ticket<Call>): void {
    ticket.state = "done";
    ticket.stopLingering?.();
    this.#active.delete(ticket);
    if (this.#parked.size > 0) this.#parked.delete(ticket);
    if (this.#waitingCalls.size > 0) this.#waitingCalls.delete(ticket);
    // An answer belongs to its question, which after a wrong guess another call is waiting for.
    const deliver = ticket.asked ? this.#waitingAnswers.get(ticket) : undefined;
    if (deliver && this.#waitingAnswers.delete(ticket)) deliver();
    for (const question of this.#undecided) {
      if (question.candidates.delete(ticket) && question.candidates.size === 1) this.#decide(question);
    }
    this.#endTurn(ticket);
    ticket.call.dismissed();
  }
}

function inTurn(first: (() => void) | undefined, second: () => void): () => void {
  return () => {
    first?.();
    second();
  };
}

function callersOf(tickets: readonly Ticket<Contender>[]): number {
  return new Set(tickets.map(({ call }) => call.caller)).size;
}
