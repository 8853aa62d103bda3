import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { bytesIn, CANCELLED_REPLY, failed, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { type Profile, requireTasks } from "../../protocol/profile.ts";
import { questionIn, requireAskable } from "../../protocol/questions.ts";
import { ChurnMap } from "../../runtime/collections.ts";
import { PerCallerCache } from "../../runtime/per-caller-cache.ts";
import { Quota } from "../../runtime/quota.ts";
import type { Deadline } from "../../transport/peer.ts";
import { type Context, deadline } from "../../upstream/context.ts";
import { callBinding, HandleRecords, newHandle, startOver, unknownHandle } from "../../upstream/handles.ts";
import { OpenCall, type OpenQuestion, PLAIN_WORD, withQuestions } from "./open-call.ts";
import { type Ending, Round } from "./round.ts";
import type { Tasks } from "./tasks.ts";

/** What a `requestState` stands for, until the retry that answers it has its reply. */
type Held = { readonly handle: string; readonly binding: string } & (
  | {
      readonly kind: "parked";
      readonly open: OpenCall;
      readonly shown: readonly OpenQuestion[];
      readonly expiry: NodeJS.Timeout;
      /** What it counts for under `heldBytes`. */
      bytes: number;
    }
  | ({ readonly kind: "resumed" } & Watched)
);
type Parked = Extract<Held, { kind: "parked" }>;

interface Watched {
  readonly round: Round;
  readonly reply: Promise<Reply>;
}

const REPLAY_BYTES = 64 * 1024 * 1024;
/** So that about 10,000 are kept at most. */
const LEAST_REPLAY_BYTES = 6 * 1024;
const SESSION_ENDS = new Set<string | undefined>(["upstream_closed", "session_expired"]);

/** Turns a call's questions into `input_required`, and keeps the call open for the retry. */
export class Parking {
  readonly #context: Context;
  readonly #tasks: Tasks;
  readonly #execute: (open: OpenCall, call: Call) => void;
  readonly #held = new ChurnMap<string, Held>();
  readonly #records: HandleRecords;
  /** The outcomes of finished retries, for a client that sends the same retry again. */
  readonly #replays: PerCallerCache<{ readonly binding: string; readonly reply: Reply }>;
  readonly #quota: Quota;
  readonly #deadline: Deadline;

  /** `execute` takes a new call to the server, and gives it its outcome. */
  constructor(context: Context, tasks: Tasks, execute: (open: OpenCall, call: Call) => void) {
    const { limits } = context;
    this.#context = context;
    this.#tasks = tasks;
    this.#execute = execute;
    this.#records = new HandleRecords(context, "requestState");
    this.#replays = new PerCallerCache(REPLAY_BYTES, REPLAY_BYTES, (handle) => this.#records.delete(handle));
    this.#quota = new Quota("parked", limits.parked, limits.parkedPerCaller);
    this.#deadline = deadline(context, "callMs");
  }

  get size(): number {
    return this.#quota.used;
  }

  holds(caller: string, handle: string): boolean {
    return this.#held.has(handle) || this.#replays.get(caller, handle) !== undefined;
  }

  handle(call: Call): Promise<Reply> {
    const handle = call.params.string("requestState");
    if (handle === undefined) return this.#start(call).reply;
    return this.#retry(call, handle).then((reply) => suited(reply, call.profile));
  }

  close(): void {
    for (const held of this.#held.values()) if (held.kind === "parked") this.#expire(held);
    this.#replays.close();
  }

  #start(call: Call): Watched {
    const open = new OpenCall(call);
    const watched = this.#watch(open, call, undefined);
    this.#execute(open, call);
    return watched;
  }

  #watch(open: OpenCall, call: Call, binding: string | undefined): Watched {
    let settle: (reply: Reply | Promise<Reply>) => void = () => {};
    const reply = new Promise<Reply>((resolve) => {
      settle = resolve;
    });
    const stopped = (stop: Ending) => {
      try {
        settle(this.#conclude(open, call, stop, binding));
      } catch (error) {
        open.abandon(CANCELLED_REPLY);
        settle(failed(BridgeError.from(error).afterStart()));
      }
    };
    return {
      round: new Round(open, call, this.#deadline, this.#context, stopped),
      reply,
    };
  }

  #conclude(open: OpenCall, call: Call, stop: Ending, binding: string | undefined): Reply | Promise<Reply> {
    if (stop === "task") return this.#tasks.adopt(open);
    if (stop === "done") {
      open.abandon(CANCELLED_REPLY);
      return open.outcome ?? CANCELLED_REPLY;
    }
    const shown = open.questions;
    for (const question of shown) requireAskable(call.profile, question);
    // A first request may bring answers along, as it may to a modern server. Only a word says what they are for.
    const named =
      binding === undefined ? shown.filter(({ key, guess }) => PLAIN_WORD.test(key) && !guess) : [];
    if (named.length > 0 && open.answer(named, call.params.object("inputResponses"))) {
      return this.#resume(open, call, callBinding(call.caller.name, call.method, call.params)).reply;
    }
    return this.#park(open, shown, binding ?? callBinding(call.caller.name, call.method, call.params));
  }

  #park(open: OpenCall, shown: readonly OpenQuestion[], binding: string): Promise<Reply> {
    const { heldBytes, timeouts } = this.#context;
    const { caller, bytes } = open;
    this.#quota.check(caller);
    heldBytes.take(caller, bytes);
    this.#quota.add(caller, 1);
    const handle = newHandle();
    const expiry = setTimeout(() => this.#expire(parked), timeouts.parkMs);
    const parked: Parked = { kind: "parked", handle, binding, open, shown, expiry, bytes };
    this.#held.set(handle, parked);
    open.watch(() => {
      const now = open.bytes;
      heldBytes.add(caller, now - parked.bytes);
      parked.bytes = now;
    });
    // The record must outlast the replay of a retry that came at the last moment.
    const kept = this.#records.keep(handle, binding, open.repeatable, 2 * timeouts.parkMs);
    return kept.then(inputRequired.bind(undefined, open, handle, shown));
  }

  async #retry(call: Call, handle: string): Promise<Reply> {
    const binding = callBinding(call.caller.name, call.method, call.params);
    const held = this.#held.get(handle);
    if (held?.binding !== binding) {
      const replay = this.#replays.get(call.caller.name, handle);
      return replay?.binding === binding ? replay.reply : failed(unknownHandle("requestState"));
    }
    if (held.kind === "resumed") {
      held.round.join(call);
      return held.reply;
    }

    const { open, shown } = held;
    if (!open.answer(shown, call.params.object("inputResponses"))) {
      const missing = shown.filter((question) => open.questions.includes(question));
      if (missing.length > 0) return inputRequired(open, handle, missing);
    }
    this.#unpark(held);
    const lost = SESSION_ENDS.has(open.outcome?.failure?.reason) ? open.outcome?.failure : undefined;
    const watched =
      lost && open.repeatable ? this.#start(startOver(call)) : this.#resume(open, call, binding);
    this.#held.set(handle, { kind: "resumed", handle: held.handle, binding, ...watched });
    const reply = await watched.reply;
    this.#held.delete(handle);
    const weight = Math.max(bytesIn(reply), LEAST_REPLAY_BYTES);
    this.#replays.add(
      call.caller.name,
      held.handle,
      { binding, reply },
      this.#context.timeouts.parkMs,
      weight,
    );
    return reply;
  }

  #resume(open: OpenCall, call: Call, binding: string): Watched {
    const watched = this.#watch(open, call, binding);
    const failure = open.outcome?.failure;
    // Its outcome or its next questions may have come while it was parked.
    open.changed();
    if (!failure || !SESSION_ENDS.has(failure.reason)) return watched;
    const message = `The session ended while this call waited for its answer: ${failure.message}`;
    return { round: watched.round, reply: Promise.resolve(failed(new BridgeError("session_lost", message))) };
  }

  #unpark({ open, expiry, bytes }: Parked): void {
    clearTimeout(expiry);
    open.watch(undefined);
    this.#quota.give(open.caller);
    this.#context.heldBytes.give(open.caller, bytes);
  }

  #expire(parked: Parked): void {
    const { handle } = parked;
    this.#unpark(parked);
    this.#held.delete(handle);
    this.#records.delete(handle);
    parked.open.abandon(CANCELLED_REPLY);
  }
}

/** A repeated retry gets what was made for an earlier one, which may have had more capabilities. */
function suited(reply: Reply, profile: Profile): Reply {
  if (reply.result?.string("resultType") === "task") requireTasks(profile);
  const requests = reply.result?.object("inputRequests") ?? Fields.EMPTY;
  for (const key of requests.keys()) requireAskable(profile, questionIn(requests.object(key)));
  return reply;
}

function inputRequired(open: OpenCall, requestState: string, shown: readonly OpenQuestion[]): Reply {
  const result = Fields.of({ resultType: "input_required", requestState });
  return { result: withQuestions(result, shown).withMeta({ [Meta.serverInfo]: open.serverInfo }) };
}
