/**
 * Decides what exists for a caller on one server. What does not is missing from lists, and a request for it
 * gets the answer that a server without it would give.
 */

import { isDeepStrictEqual } from "node:util";
import type { ServerSettings } from "../../config/settings.ts";
import type { Call, Caller } from "../../protocol/call.ts";
import { BridgeError, methodNotFound } from "../../protocol/errors.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import {
  COMPLETE_REPLY,
  EMPTY_REPLY,
  failed,
  type Notification,
  notification,
  type Reply,
} from "../../protocol/message.ts";
import { factsOf } from "../../protocol/methods.ts";
import { ACKNOWLEDGED, CHANGING_LISTS, type ChangingList, LISTEN } from "../../protocol/subscriptions.ts";
import { legacyError } from "../../protocol/translate/to-legacy.ts";
import { follow, Stop } from "../../runtime/stop.ts";
import { emptyReply } from "../login/stand-in.ts";
import { type Next, replyOf, type Stage } from "../stage.ts";
import type { Permit, Rules } from "./rules.ts";
import { ToolPolicy, unknownTool } from "./tools.ts";

/** The keys of a listen's filter that every caller may have. Any other is an extension's, or names resources. */
const PLAIN_FILTER: readonly string[] = [...CHANGING_LISTS.map(({ filter }) => filter), "taskIds"];

interface Subscription {
  readonly stop: Stop;
  /** A listen's filter, and the part of it that the server has agreed to. */
  readonly asked: Fields;
  agreed: Fields;
}

export interface AccessOptions {
  readonly server: string;
  readonly tools: ServerSettings["tools"];
  readonly rules: Rules;
  /** Rejects unless the server marks the tool of a call as read-only. */
  readonly requireReadOnly: Next;
}

export class Access {
  /** Whether there are rules or a tool policy. If not, only subscriptions need these stages. */
  restricts = false;
  readonly #server: string;
  readonly #requireReadOnly: Next;
  readonly #subscriptions = new Map<Call, Subscription>();
  readonly #privateForms = new WeakMap<Fields, Fields>();
  #tools: ToolPolicy;
  #rules: Rules;

  constructor({ server, tools, rules, requireReadOnly }: AccessOptions) {
    this.#server = server;
    this.#requireReadOnly = requireReadOnly;
    this.#tools = new ToolPolicy(server, tools);
    this.#rules = rules;
    this.#review();
  }

  /** Undefined if the server does not exist for the caller. */
  permitOf(caller: Caller): Permit | undefined {
    return this.#rules.permitOf(caller, this.#server);
  }

  /** The stage ahead of a login, so that a caller who may not use the server gets no link to one. */
  readonly exists: Stage = (call, next) => {
    if (!this.permitOf(call.caller)) throw noSuchServer();
    return next(call);
  };

  /** The stage behind a login, which may have taken minutes. */
  readonly decide: Stage = (call, next) => {
    const permit = this.permitOf(call.caller);
    if (!permit) throw noSuchServer();
    const { needs, subscribes, cacheable } = factsOf(call.method);
    if (needs && !permit[needs]) return Promise.resolve(absent(call));
    if (subscribes) return this.#subscribe(call, permit, next);
    if (!this.restricts) return next(call);
    if (call.method === "tools/call") return this.#callTool(call, permit, next);
    return cacheable ? next(call).then((reply) => this.#screen(call, permit, reply)) : next(call);
  };

  /** Whether it is certain, without a word with the server, that `decide` refuses a call of a tool. */
  hidesTool({ caller, method, params }: Call): boolean {
    if (!this.restricts || method !== "tools/call") return false;
    const permit = this.permitOf(caller);
    return !permit || !this.#tools.allows(permit, params.string("name"), true);
  }

  /** Whether `decide` refuses a call of a tool. That the server gives no list is no refusal. */
  async forbids(call: Call): Promise<boolean> {
    if (this.hidesTool(call)) return true;
    const { failure } = await this.decide(call, async () => EMPTY_REPLY).catch(failed);
    return failure?.reason === "invalid_params";
  }

  setTools(tools: ServerSettings["tools"]): void {
    this.#tools = new ToolPolicy(this.#server, tools);
    this.#review();
  }

  /** Tells the listens whose rights change. If the rules are new, it gives a test for whether a caller's have. */
  setRules(rules: Rules): ((caller: Caller) => boolean) | undefined {
    const earlier = this.#rules;
    if (rules === earlier) return undefined;
    this.#rules = rules;
    this.#review();
    const changed = (caller: Caller) =>
      !isDeepStrictEqual(earlier.permitOf(caller, this.#server), this.permitOf(caller));
    for (const list of CHANGING_LISTS) this.announce(list, changed);
    // A subscription that has lost something ends. Its client opens it again, for what is left.
    for (const [call, { stop, asked }] of this.#subscriptions) {
      const permit = this.permitOf(call.caller);
      const stands =
        call.method === LISTEN ? permit && allowedPart(asked, permit) === asked : permit?.everything;
      if (!stands) stop.abort();
    }
    return changed;
  }

  announce({ filter, method }: ChangingList, to: (caller: Caller) => boolean = () => true): void {
    for (const [call, { agreed }] of this.#subscriptions)
      if (agreed.get(filter) === "true" && to(call.caller)) call.notify(notification(method));
  }

  #review(): void {
    this.restricts = this.#rules.list !== undefined || this.#tools.restricts;
  }

  #callTool(call: Call, permit: Permit, next: Next): Promise<Reply> {
    call.params.refuseLookalikes("name");
    const name = call.params.string("name");
    if (this.#tools.allows(permit, name, false)) return next(call);
    if (!this.#tools.allows(permit, name, true)) throw unknownTool(name);
    return this.#requireReadOnly(call).then(() => next(call));
  }

  #screen({ method }: Call, permit: Permit, reply: Reply): Reply {
    if (!reply.result) return reply;
    const result = method === "tools/list" ? this.#tools.filter(permit, reply.result) : reply.result;
    if (!this.#rules.list || result.string("cacheScope") !== "public") return { result };
    // A cache that callers share would pass it on to those who have other rights.
    const own = this.#privateForms.get(result) ?? result.with({ cacheScope: toJson("private") });
    this.#privateForms.set(result, own);
    return { result: own };
  }

  async #subscribe(call: Call, permit: Permit, next: Next): Promise<Reply> {
    let { params } = call;
    if (!permit.everything) {
      params.refuseLookalikes("notifications");
      params = params.with({
        notifications: allowedPart(params.object("notifications") ?? Fields.EMPTY, permit),
      });
    }
    const stop = new Stop();
    const subscription: Subscription = {
      stop,
      asked: params.object("notifications") ?? Fields.EMPTY,
      agreed: Fields.EMPTY,
    };
    const notify = (message: Notification) => {
      if (message.method === ACKNOWLEDGED)
        subscription.agreed = message.params.object("notifications") ?? Fields.EMPTY;
      call.notify(message);
    };
    const unfollow = follow(call.signal, stop);
    this.#subscriptions.set(call, subscription);
    const reply = await replyOf(next, { ...call, params, signal: stop, notify });
    unfollow();
    this.#subscriptions.delete(call);
    return stop.aborted && !call.signal.aborted ? COMPLETE_REPLY : reply;
  }
}

/** The same object, if all of the filter is allowed. */
function allowedPart(filter: Fields, { everything, content }: Permit): Fields {
  const allows = (key: string) => PLAIN_FILTER.includes(key) || (content && key === "resourceSubscriptions");
  if (everything || filter.keys().every(allows)) return filter;
  return filter.map((value, key) => (allows(key) ? value : undefined));
}

/** The reply of a server that has none of what a request is about. */
function absent(call: Call): Reply {
  const { method, params, session } = call;
  const empty = emptyReply(call);
  if (empty) return empty;
  if (method === "prompts/get")
    return failed(
      new BridgeError("invalid_params", `Unknown prompt: ${params.string("name")?.slice(0, 200)}`),
    );
  if (method !== "resources/read") return failed(methodNotFound());
  const reply = failed(
    new BridgeError("invalid_params", "Resource not found", { data: { uri: params.string("uri") } }),
  );
  return session ? legacyError(method, reply, "") : reply;
}

/** On HTTP such a request does not get this far. It may come on a connection that was open before a reload. */
export function noSuchServer(): BridgeError {
  return new BridgeError("not_found", "No such server");
}
