import { failed, type Reply } from "../protocol/message.ts";
import { refusalLog } from "../telemetry/log-quota.ts";
import type { OutcomeLabel } from "../telemetry/tally.ts";
import type { Context } from "../upstream/context.ts";
import type { Services } from "./services.ts";
import type { Stage } from "./stage.ts";

/** A server or a merged endpoint, as its requests are counted and logged. */
export type Observed = Pick<Context, "name" | "metrics" | "log"> & Partial<Pick<Context, "notes">>;

/**
 * The first stage: it counts, traces, records and logs each request. Whatever is thrown behind it becomes a reply. On a
 * merged endpoint a request counts for the server that it was `routed` to.
 */
export function observe(
  own: Observed,
  { traces, activity }: Pick<Services, "traces" | "activity">,
  memberNamed?: (name: string) => Observed | undefined,
): Stage {
  const logRefusal = refusalLog(own.log);
  return async (call, next) => {
    const { method, era } = call;
    const started = performance.now();
    const round = activity.begin(own.name, call, started);
    const traced = traces.exporting || call.params.meta.has("baggage");
    const span = traced ? traces.start(own.name, method, call.params, call.caller.name) : undefined;
    let reply: Reply;
    try {
      reply = await next(span ? { ...call, params: span.params } : call);
    } catch (error) {
      reply = failed(error);
    }
    const routedTo = call.routed?.server;
    const { name, metrics, log, notes } = (routedTo !== undefined && memberNamed?.(routedTo)) || own;
    span?.end(reply, name);

    const ended = performance.now();
    const ms = ended - started;
    const outcome = outcomeOf(reply);
    const reason = reply.failure?.reason;
    metrics.request(method, era, outcome, ms);
    activity.end(round, call, reply, outcome, ended);
    if (reply.failure) {
      notes?.failed(reply.failure);
      logRefusal(reply.failure, call.caller.name);
    } else if (notes?.failing && method !== "ping") notes.failing = false;
    if (reason === "internal") log.error({ err: reply.failure }, "a request failed");
    else if (log.isLevelEnabled("debug")) {
      const about = { caller: call.caller.name, method: round.method, name: round.call.name };
      log.debug({ ...about, era, outcome, reason, ms: Math.round(ms) }, "request");
    }
    return reply;
  };
}

function outcomeOf({ result, failure }: Reply): OutcomeLabel {
  if (failure) return failure.reason === "cancelled" ? "cancelled" : "failed";
  if (!result) return "error";
  if (result.get("isError") === "true") return "tool_error";
  const resultType = result.get("resultType");
  if (resultType === '"input_required"') return "input_required";
  // A legacy result has no type, and holds the task that it announces.
  return resultType === '"task"' || (!resultType && result.has("task")) ? "task" : "ok";
}
