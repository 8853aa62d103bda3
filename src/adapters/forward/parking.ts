import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { failed, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { type Profile, requireTasks } from "../../protocol/profile.ts";
import { questionIn, requireAskable } from "../../protocol/questions.ts";
import { withQuestions } from "../../protocol/translate/to-modern.ts";
import { ChurnMap } from "../../runtime/collections.ts";
import { Quota } from "../../runtime/quota.ts";
import type { Context } from "../../upstream/context.ts";
import { callBinding, HandleRecords, newHandle, startOver, unknownHandle } from "../../upstream/handles.ts";
import { type OpenCall, type OpenQuestion, PLAIN_WORD } from "./open-call.ts";
import { Replays } from "./replays.ts";

/** A call, and the reply that ends its present round. */
export interface Started {
  readonly open: OpenCall;
  readonly reply: Promise<Reply>;
}

/** What a `requestState` stands for, until the retry that answers it has its reply. */
type Held = { readonly handle: string; readonly binding: string } & (
  | { readonly kind: "parked"; readonly open: OpenCall; readonly shown: readonly OpenQuestion[] }
  | ({ readonly kind: "resumed" } & Started)
);

const SESSION_ENDS = new Set<string | undefined>(["upstream_closed", "session_expired"]);

/** Turns a call's questions into `input_required`, and keeps the call open for the retry. */
export class Parking {
  readonly #context: Context;
  readonly #start: (call: Call) => Started;
  readonly #held = new ChurnMap<string, Held>();
  readonly #records: HandleRecords;
  readonly #replays: Replays;
  readonly #places: Quota;

  /** `start` takes a new call to the server. */
  constructor(context: Context, start: (call: Call) => Started) {
    this.#context = context;
    this.#start = start;
    this.#records = new HandleRecords(context, "requestState");
    this.#replays = new Replays(context, this.#records);
    this.#places = Quota.under(context.limits, "parked");
  }

  get size(): number {
    return this.#places.used;
  }

  holds(caller: string, handle: string): boolean {
    return this.#held.has(handle) || this.#replays.find(caller, handle) !== undefined;
  }

  /** Puts a call's questions to the request that waits for it. */
  park(open: OpenCall, call: Call): Promise<Reply> {
    const { profile, params } = call;
    const shown = open.questions;
    for (const question of shown) requireAskable(profile, question);
    // A first request may bring answers along, as to a modern server. Only a word says what they are for.
    const named = shown.filter(({ key, guess }) => PLAIN_WORD.test(key) && !guess);
    if (!params.has("requestState") && open.answer(named, params.object("inputResponses")))
      return open.wait(call);
    return this.#hold(open, shown, callBinding(open.caller, open.method, params));
  }

  async retry(call: Call, handle: string): Promise<Reply> {
    return suited(await this.#retry(call, handle), call.profile);
  }

  close(): void {
    for (const held of this.#held.values()) if (held.kind === "parked") this.#expire(held);
    this.#replays.close();
  }

  /** This is apart from `park`, so that the timer's function cannot keep the HTTP request alive. */
  #hold(open: OpenCall, shown: readonly OpenQuestion[], binding: string): Promise<Reply> {
    const handle = newHandle();
    const held: Held = { kind: "parked", handle, binding, open, shown };
    open.park(this.#places, () => this.#expire(held));
    this.#held.set(handle, held);
    // The record must outlast the replay of a retry that came at the last moment.
    const kept = this.#records.keep(handle, binding, open.repeatable, 2 * this.#context.timeouts.parkMs);
    return kept.then(() => inputRequired(open, handle, shown));
  }

  async #retry(call: Call, handle: string): Promise<Reply> {
    const caller = call.caller.name;
    const binding = callBinding(caller, call.method, call.params);
    const held = this.#held.get(handle);
    if (held?.binding !== binding) {
      const replay = this.#replays.find(caller, handle);
      return replay?.binding === binding ? replay.reply : failed(unknownHandle("requestState"));
    }
    if (held.kind === "resumed") {
      held.open.join(call);
      return held.reply;
    }

    const { open, shown } = held;
    if (!open.answer(shown, call.params.object("inputResponses"))) {
      const missing = shown.filter((question) => open.questions.includes(question));
      if (missing.length > 0) return inputRequired(open, handle, missing);
    }
    const resumed = this.#resume(open, call);
    this.#held.set(handle, { kind: "resumed", handle: held.handle, binding, ...resumed });
    const reply = await resumed.reply;
    this.#held.delete(handle);
    this.#replays.keep(caller, held.handle, binding, reply);
    return reply;
  }

  #resume(open: OpenCall, call: Call): Started {
    const failure = open.outcome?.failure;
    if (!failure || !SESSION_ENDS.has(failure.reason)) return { open, reply: open.wait(call) };
    open.close();
    if (open.repeatable) return this.#start(startOver(call));
    const message = `The session ended while this call waited for its answer: ${failure.message}`;
    return { open, reply: Promise.resolve(failed(new BridgeError("session_lost", message))) };
  }

  #expire({ handle, open }: Held): void {
    this.#held.delete(handle);
    this.#records.delete(handle);
    open.close();
  }
}

/** A repeated retry gets what was made for an earlier one, which may have had more capabilities. */
export function suited(reply: Reply, profile: Profile): Reply {
  if (reply.result?.string("resultType") === "task") requireTasks(profile);
  const requests = reply.result?.object("inputRequests") ?? Fields.EMPTY;
  for (const key of requests.keys()) requireAskable(profile, questionIn(requests.object(key)));
  return reply;
}

function inputRequired(open: OpenCall, requestState: string, shown: readonly OpenQuestion[]): Reply {
  const result = Fields.of({ resultType: "input_required", requestState });
  return { result: withQuestions(result, shown).withMeta({ [Meta.serverInfo]: open.serverInfo }) };
}
