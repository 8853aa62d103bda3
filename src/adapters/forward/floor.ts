/**
 * Decides whose question it is, on a connection where nothing says which call asks.
 *
 * 1. Calls that may ask take turns, and so do answers, which go first. A turn ends when its call parks
 *    or replies, or after the time that its tool has been seen to need before it asks.
 * 2. When a turn passes without a question, all waiting calls and answers of that tool start at once.
 *    So does any that would otherwise wait more than five seconds behind slow turns.
 * 3. A question's candidates are the calls running when it arrives, and those parked on a guess;
 *    with none, the parked calls. One that replies drops out, and the last one owns the question.
 * 4. If several remain after 100 ms, the floor guesses, and says so. A guess is open if a person should
 *    be warned of it. If the question could be another caller's, even a parked one's, it is refused.
 * 5. A cancelled call often runs on and never replies. It keeps its turn and stays a candidate for
 *    a while, and its questions are refused.
 *
 * It does no I/O, and time comes in through `Clock`.
 */
import type { Guess } from "../../protocol/translate/to-modern.ts";
import type { Clock } from "../../runtime/clock.ts";
import { ChurnMap, ChurnSet } from "../../runtime/collections.ts";
import { type AskHistory, type Leg, SHORTEST_TURN_MS, type Tool } from "./ask-history.ts";
import type { Barrier } from "./barrier.ts";
import { longestRepeat } from "./repeats.ts";

/** The longest turn, and the longest wait behind slow turns. */
export const PATIENCE_MS = 5000;
/** A turn that lasts this long is slow. A queue of quicker ones is never broken up. */
export const SLOW_TURN_MS = 100;
export const GUESS_MS = 100;
export const CANCELLED_MS = 10_000;
/** Each holds a set of candidates, so more than this many are decided early. */
const MAX_UNDECIDED = 256;

export interface Contender {
  readonly tool: Tool;
  readonly caller: string;
  /** Whether its client can be asked anything. */
  readonly askable: boolean;
  /** The arguments that a question of its might repeat. */
  readonly strings: readonly string[];
  /** The floor has stopped counting it, after its reply or some time after its cancellation. */
  dismissed(): void;
}

/** Undefined refuses the question. */
export type Ruling<Call> = { readonly owner: Call; readonly guess?: Guess } | undefined;

/** A call's standing. Only the floor changes it. */
export interface Ticket<Call> {
  readonly call: Call;
  state: "queued" | "running" | "parked" | "cancelled" | "done";
  /** The leg of work that it is in, and when that began. */
  leg: Leg;
  since: number;
  /** `perhaps` if it was a rival in an open guess, so that its reply does not show its tool to be quiet. */
  asked: "no" | "perhaps" | "yes";
  /** It has yet to answer an open guess, so its own question may still be to come. */
  holdsOpenGuess: boolean;
  stopLingering?: () => void;
}

interface Waiting {
  readonly send: () => void;
  /** How much time slow turns had taken when it began to wait. */
  readonly slowMs: number;
}
type Queue<Call> = ChurnMap<Ticket<Call>, Waiting>;

interface Turn<Call> {
  readonly ticket: Ticket<Call>;
  readonly start: number;
  /** `heard` once a question has come. That earns it one `extended` spell, in which to park. */
  state: "unheard" | "heard" | "extended";
  stop?: () => void;
}

interface Undecided<Call> {
  readonly text: string;
  readonly at: number;
  readonly candidates: Set<Ticket<Call>>;
  readonly turn: Ticket<Call> | undefined;
  readonly rule: (ruling: Ruling<Call>) => void;
  stop?: () => void;
}

export class Floor<Call extends Contender> {
  readonly #history: AskHistory;
  readonly #clock: Clock;
  readonly #barrier: Pick<Barrier, "after">;
  /** Those that may be doing something, oldest first: running, cancelled, or parked on a guess. */
  readonly #active = new ChurnSet<Ticket<Call>>();
  readonly #parked = new ChurnSet<Ticket<Call>>();
  readonly #waitingAnswers: Queue<Call> = new ChurnMap();
  readonly #waitingCalls: Queue<Call> = new ChurnMap();
  readonly #undecided = new Set<Undecided<Call>>();
  /** How many of the active ones have been cancelled. */
  #lingering = 0;
  #turn: Turn<Call> | undefined;
  /** The length of all slow turns that have ended. */
  #slowMs = 0;
  #firstCaller: string | undefined;
  /** Whether it has seen more than one caller. */
  #mixed = false;

  constructor(history: AskHistory, clock: Clock, barrier: Pick<Barrier, "after">) {
    this.#history = history;
    this.#clock = clock;
    this.#barrier = barrier;
  }

  /** The call that is at work, if there is only one that has not been cancelled. */
  get sole(): Call | undefined {
    if (this.#active.size - this.#lingering !== 1) return undefined;
    return this.#active.keys().find(({ state }) => state !== "cancelled")?.call;
  }

  /** The running calls: the one whose turn it is, and then the latest first. */
  get running(): Call[] {
    const latest = this.#active.keys().reverse();
    const tickets = this.#turn ? [this.#turn.ticket, ...latest] : latest;
    return [...new Set(tickets)].filter(({ state }) => state === "running").map(({ call }) => call);
  }

  /** Admits a call. `send` runs when it may start, which may be at once, and is told of any wait. */
  enter(call: Call, send: (waitedMs?: number) => void): Ticket<Call> {
    const ticket: Ticket<Call> = {
      call,
      state: "queued",
      leg: "start",
      since: 0,
      asked: "no",
      holdsOpenGuess: false,
    };
    this.#firstCaller ??= call.caller;
    this.#mixed ||= call.caller !== this.#firstCaller;
    const habit = call.askable && this.#history.of(call.tool);
    if (habit === "asker" || habit === "new") {
      const queuedAt = this.#turn && this.#clock.now;
      this.#wait(this.#waitingCalls, ticket, () =>
        send(queuedAt === undefined ? 0 : ticket.since - queuedAt),
      );
    } else this.#start(ticket, send);
    return ticket;
  }

  /** A call has answers. `deliver` runs when they may go, unless the call is cancelled first. */
  answer(ticket: Ticket<Call>, deliver: () => void): void {
    if (ticket.state === "done") deliver();
    else if (ticket.state === "cancelled") return;
    else if (ticket.asked !== "yes" || this.#turn?.ticket === ticket) this.#start(ticket, deliver);
    else this.#wait(this.#waitingAnswers, ticket, deliver);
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
    this.#lingering++;
    this.#waitingAnswers.delete(ticket);
    ticket.stopLingering = this.#clock.schedule(CANCELLED_MS, () => this.#dismiss(ticket));
  }

  /** A call has replied. */
  finish(ticket: Ticket<Call>): void {
    if (ticket.state === "done") return;
    const { tool } = ticket.call;
    if (ticket.asked === "no" && ticket.state !== "cancelled" && ticket.state !== "queued") {
      const wastedTurn = this.#turn?.ticket === ticket && this.#slowTurnMs() > 0;
      if (this.#history.finished(tool) || wastedTurn) this.#startAllOf(tool);
    }
    this.#dismiss(ticket);
  }

  /** A question has come. `rule` runs once, now or later. Returns the function that withdraws it. */
  question(text: string, rule: (ruling: Ruling<Call>) => void): () => void {
    if (this.#undecided.size >= MAX_UNDECIDED) for (const earlier of this.#undecided) this.#decide(earlier);
    const counts = (ticket: Ticket<Call>) => this.#history.of(ticket.call.tool) !== "excluded";
    let candidates = this.#active.keys().filter(counts);
    if (candidates.length === 0) candidates = this.#parked.keys().filter(counts);
    const turn = this.#turn;
    if (turn?.state === "unheard") turn.state = "heard";
    const question: Undecided<Call> = {
      text,
      at: this.#clock.now,
      candidates: new Set(candidates),
      turn: turn?.ticket,
      rule,
    };
    if (this.#mixed && callersOf([...candidates, ...this.#parked.keys()].filter(counts)) > 1)
      this.#refuse(question);
    else if (candidates.length <= 1) this.#decide(question);
    else {
      this.#undecided.add(question);
      question.stop = this.#clock.schedule(GUESS_MS, () => this.#decide(question));
    }
    return () => this.#forget(question);
  }

  /** The likeliest tool counts as an asker from now on, so that its next call is kept apart from other callers'. */
  #refuse(question: Undecided<Call>): void {
    const [likeliest] = this.#rank(question);
    if (likeliest) this.#history.asked(likeliest.ticket.call.tool, likeliest.ticket.leg);
    question.rule(undefined);
  }

  #decide(question: Undecided<Call>): void {
    this.#forget(question);
    const [owner, ...rivals] = this.#rank(question);
    if (!owner) {
      question.rule(undefined);
      return;
    }
    const { ticket } = owner;
    const { tool } = ticket.call;
    const open = isOpen(owner, rivals);
    const askedBy = [...new Set([owner, ...rivals].map((each) => each.ticket.call.tool.name))];
    const likely = !open || ticket === question.turn;
    const timed = likely && owner.repeat === 0 && !owner.parked;
    if (likely || askedBy.length === 1)
      this.#history.asked(tool, ticket.leg, timed ? question.at - ticket.since : undefined);

    ticket.asked = "yes";
    ticket.holdsOpenGuess ||= open;
    if (open) for (const rival of rivals) if (rival.ticket.asked === "no") rival.ticket.asked = "perhaps";
    if (rivals.length > 0) this.#active.add(ticket);
    if (ticket.state === "cancelled") question.rule(undefined);
    else if (rivals.length === 0) question.rule({ owner: ticket.call });
    else question.rule({ owner: ticket.call, guess: { askedBy, open } });
  }

  /** The likeliest owner first. Among equals the oldest stays first, as servers work in order. */
  #rank({ candidates, text, at, turn }: Undecided<Call>): Candidate<Call>[] {
    const ranked = [...candidates].map((ticket): Candidate<Call> => {
      const { tool, strings, askable } = ticket.call;
      const habit = this.#history.of(tool);
      const parked = ticket.state === "parked" || ticket.since > at;
      const doubts = [
        parked,
        (ticket.state === "cancelled" || !askable) && ticket !== turn,
        habit === "quiet",
        at - ticket.since > (this.#history.asksWithin(tool, ticket.leg) ?? -1),
        ticket.asked === "yes",
      ];
      return {
        ticket,
        parked,
        asker: habit === "asker",
        quiet: habit === "quiet",
        repeat: longestRepeat(text, strings),
        // Each doubt outweighs all those after it.
        doubt: doubts.reduce((sum, doubt) => 2 * sum + Number(doubt), 0),
      };
    });
    // A quiet `read` of a.txt may run beside the `delete` that asks about it.
    const askerRuns = ranked.some(({ asker, parked }) => asker && !parked);
    const claim = ({ quiet, repeat }: Candidate<Call>) => (quiet && askerRuns ? 0 : repeat);
    return ranked.sort((a, b) => claim(b) - claim(a) || a.doubt - b.doubt);
  }

  #forget(question: Undecided<Call>): void {
    question.stop?.();
    this.#undecided.delete(question);
  }

  #wait(queue: Queue<Call>, ticket: Ticket<Call>, send: () => void): void {
    const earlier = queue.get(ticket);
    const both = () => {
      earlier?.send();
      send();
    };
    queue.set(ticket, { send: both, slowMs: earlier?.slowMs ?? this.#slowMs + this.#slowTurnMs() });
    this.#nextTurn();
  }

  #start(ticket: Ticket<Call>, send: () => void): void {
    if (ticket.state !== "queued") {
      ticket.leg = "answer";
      ticket.holdsOpenGuess = false;
      this.#parked.delete(ticket);
      this.#active.delete(ticket);
    }
    this.#active.add(ticket);
    ticket.state = "running";
    ticket.since = this.#clock.now;
    send();
  }

  #startFrom(queue: Queue<Call>, ticket: Ticket<Call>): void {
    const waiting = queue.get(ticket);
    queue.delete(ticket);
    if (waiting) this.#start(ticket, waiting.send);
  }

  #startAllOf({ method, name }: Tool): void {
    for (const queue of [this.#waitingAnswers, this.#waitingCalls]) {
      for (const ticket of queue.keys()) {
        const { tool } = ticket.call;
        if (tool.name === name && tool.method === method) this.#startFrom(queue, ticket);
      }
    }
  }

  #nextTurn(): void {
    const answers = this.#waitingAnswers.size > 0;
    const queue = answers ? this.#waitingAnswers : this.#waitingCalls;
    const ticket = queue.first;
    if (this.#turn || !ticket) return;
    const needed = this.#history.asksWithin(ticket.call.tool, answers ? "answer" : "start");
    const ms = Math.min(needed ?? SHORTEST_TURN_MS, PATIENCE_MS);
    this.#turn = { ticket, start: this.#clock.now, state: "unheard" };
    this.#expireAfter(this.#turn, ms);
    this.#startFrom(queue, ticket);

    // Whoever this turn could keep waiting for too long gains nothing by sitting through a part of it.
    for (const others of [this.#waitingAnswers, this.#waitingCalls]) {
      for (let next = others.first; next; next = others.first) {
        if (this.#slowMs - (others.get(next)?.slowMs ?? 0) + ms <= PATIENCE_MS) break;
        this.#startFrom(others, next);
      }
    }
  }

  #expireAfter(turn: Turn<Call>, ms: number): void {
    const expire = () => {
      if (this.#turn !== turn) return;
      if (turn.state === "heard") {
        turn.state = "extended";
        this.#expireAfter(turn, GUESS_MS);
        return;
      }
      const { call, state } = turn.ticket;
      if (state !== "cancelled") this.#history.passedTurn(call.tool);
      this.#startAllOf(call.tool);
      this.#endTurn(turn.ticket);
    };
    // On a busy machine the question may be written and not yet read, which must not break up a queue.
    const waited = () => this.#waitingAnswers.size + this.#waitingCalls.size > 0;
    turn.stop = this.#clock.schedule(ms, () => (waited() ? this.#barrier.after(expire) : expire()));
  }

  /** How long the present turn has lasted, or 0 unless that makes it slow. */
  #slowTurnMs(): number {
    const ms = this.#turn ? this.#clock.now - this.#turn.start : 0;
    return ms >= SLOW_TURN_MS ? ms : 0;
  }

  #endTurn(ticket: Ticket<Call>): void {
    if (this.#turn?.ticket !== ticket) return;
    this.#slowMs += this.#slowTurnMs();
    this.#turn.stop?.();
    this.#turn = undefined;
    this.#nextTurn();
  }

  #dismiss(ticket: Ticket<Call>): void {
    if (ticket.state === "cancelled") this.#lingering--;
    ticket.state = "done";
    ticket.stopLingering?.();
    this.#active.delete(ticket);
    if (this.#parked.size > 0) this.#parked.delete(ticket);
    if (this.#waitingCalls.size > 0) this.#waitingCalls.delete(ticket);
    // An answer belongs to its question, which after a wrong guess another call is waiting for.
    const answer = ticket.asked === "yes" ? this.#waitingAnswers.get(ticket) : undefined;
    if (answer && this.#waitingAnswers.delete(ticket)) answer.send();
    for (const question of this.#undecided) {
      if (question.candidates.delete(ticket) && question.candidates.size === 1) this.#decide(question);
    }
    this.#endTurn(ticket);
    ticket.call.dismissed();
  }
}

/** What speaks for and against a call as the owner of a question. */
interface Candidate<Call> {
  readonly ticket: Ticket<Call>;
  readonly parked: boolean;
  readonly asker: boolean;
  readonly quiet: boolean;
  /** The length of its longest argument that the question repeats. */
  readonly repeat: number;
  readonly doubt: number;
}

/** Whether a rival could well be the owner. */
function isOpen<Call>(owner: Candidate<Call>, rivals: readonly Candidate<Call>[]): boolean {
  if (rivals.every(({ repeat }) => repeat < owner.repeat)) return false;
  return (
    !owner.asker ||
    owner.ticket.holdsOpenGuess ||
    rivals.some(
      ({ ticket, parked, quiet, repeat }) =>
        (!parked && !quiet) || ticket.holdsOpenGuess || repeat > owner.repeat,
    )
  );
}

function callersOf(tickets: readonly Ticket<Contender>[]): number {
  return new Set(tickets.map(({ call }) => call.caller)).size;
}
