import type { Fields } from "../protocol/json/fields.ts";
import { failed, type Reply } from "../protocol/message.ts";
import type { Era } from "../protocol/revisions.ts";
import { LISTEN } from "../protocol/subscriptions.ts";
import type { Outcome } from "../telemetry/metrics.ts";
import type { Traces } from "../telemetry/spans.ts";
import type { Context } from "../upstream/context.ts";
import { ToolPolicy } from "./access.ts";
import type { Gate } from "./admit.ts";

/** What every request of either era goes through: tool policy, limits, metrics and traces. */
export class Guard {
  readonly #context: Context;
  readonly #gate: Gate;
  readonly #traces: Traces;
  readonly #policy: ToolPolicy | undefined;

  constructor(context: Context, gate: Gate, traces: Traces) {
    this.#context = context;
    this.#gate = gate;
    this.#traces = traces;
    this.#policy = ToolPolicy.of(context.settings.tools);
  }

  /** It never rejects. */
  async run(
    method: string,
    params: Fields,
    caller: string,
    era: Era,
    send: (params: Fields) => Promise<Reply>,
  ): Promise<Reply> {
    const started = performance.now();
    const span = this.#traces.start(this.#context.name, method, params);
    let counted = false;
    let reply: Reply;
    try {
      if (method === "tools/call") this.#policy?.check(params);
      // A listen is counted as one, where it is served.
      if (method !== LISTEN) this.#gate.enter(method, params, caller);
      counted = method !== LISTEN;
      reply = await send(span.params);
      if (this.#policy && method === "tools/list") reply = this.#policy.filter(reply);
    } catch (error) {
      reply = failed(error);
    }
    if (counted) this.#gate.leave(params, caller);
    span.end(reply);
    this.#report(method, era, reply, performance.now() - started);
    return reply;
  }

  #report(method: string, era: Era, reply: Reply, ms: number): void {
    const { metrics, log } = this.#context;
    const outcome = outcomeOf(reply);
    metrics.request(method, era, outcome, ms);
    if (reply.failure?.reason === "internal") log.error({ err: reply.failure }, "a request failed");
    else if (log.isLevelEnabled("debug")) {
      log.debug(
        { method: method.slice(0, 100), era, outcome, reason: reply.failure?.reason, ms: Math.round(ms) },
        "request",
      );
    }
  }
}

function outcomeOf({ result, failure }: Reply): Outcome {
  if (!result) return failure ? (failure.reason === "cancelled" ? "cancelled" : "failed") : "error";
  const resultType = result.get("resultType");
  return resultType === '"input_required"' ? "input_required" : resultType === '"task"' ? "task" : "ok";
}
