import { hash } from "node:crypto";
import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { canonical } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import type { Context } from "../context.ts";
import { callerBinding } from "../handles.ts";

const SUBSCRIBE = "events/subscribe";
const UNSUBSCRIBE = "events/unsubscribe";
/** A record outlasts its subscription by this much, since the server's clock may differ from ours. */
const MARGIN_MS = 5 * 60_000;
/** For a subscription that never expires. */
const LONGEST_MS = 365 * 24 * 3_600_000;

/**
 * A server of the Events extension knows a webhook subscription by its event, arguments and URL, and by who
 * made it. Where it sees all callers as one, any caller could end another's subscription or change its
 * secret. So the bridge records whose each is, for as long as the server keeps it.
 */
export class WebhookOwnership {
  /** The last request about each subscription. The next one waits for it, so that two cannot both claim it. */
  readonly #turns = new Map<string, Promise<unknown>>();

  constructor(private readonly context: Context) {}

  /** Refuses a request about another caller's subscription, and sends any other. */
  guard(call: Call, send: (call: Call) => Promise<Reply>): Promise<Reply> {
    if (call.method !== SUBSCRIBE && call.method !== UNSUBSCRIBE) return send(call);
    const key = `${this.context.identity}:webhook:v1:${digestOf(call.params)}`;
    const change = () => this.#change(key, call, send);
    const turn = (this.#turns.get(key) ?? Promise.resolve()).then(change, change);
    this.#turns.set(key, turn);
    return turn.finally(() => this.#turns.get(key) === turn && this.#turns.delete(key));
  }

  async #change(key: string, call: Call, send: (call: Call) => Promise<Reply>): Promise<Reply> {
    const { records } = this.context.cluster;
    const caller = callerBinding(call.caller.name);
    const owner = await records.get(key);
    if (owner !== undefined && owner !== caller) {
      const message = "Another caller has subscribed this URL to this event, with these arguments";
      throw new BridgeError("invalid_params", message);
    }
    // The claim comes first: the server may make the subscription even if its reply never arrives.
    const claims = owner === undefined && call.method === SUBSCRIBE;
    if (claims) await records.put(key, caller, MARGIN_MS);
    const reply = await send(call);
    if (reply.result && call.method === SUBSCRIBE) await records.put(key, caller, lifeOf(reply.result));
    else if (reply.result || (claims && !reply.failure)) await records.delete(key);
    return reply;
  }
}

function digestOf(params: Fields): string {
  const delivery = params.object("delivery");
  for (const key of ["name", "arguments", "delivery"]) params.refuseLookalikes(key);
  delivery?.refuseLookalikes("url");
  const url = delivery?.string("url") ?? "";
  const identity = [params.string("name"), params.value("arguments") ?? {}, URL.parse(url)?.href ?? url];
  return hash("sha256", canonical(identity), "base64url");
}

function lifeOf(subscribed: Fields): number {
  const left = Date.parse(subscribed.string("refreshBefore") ?? "") - Date.now();
  return Number.isNaN(left) ? LONGEST_MS : Math.min(Math.max(left, 0) + MARGIN_MS, LONGEST_MS);
}
