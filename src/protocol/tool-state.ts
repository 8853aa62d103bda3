/** What tools have left in a client's own legacy session, and how the client learns that it has gone. */
import { BridgeError } from "./errors.ts";
import { toJson } from "./json/bytes.ts";
import type { Reply } from "./message.ts";
import { Meta } from "./meta.ts";

/**
 * The ways in which a session ends. Where the bridge chose to end it, the next tool call is refused with
 * these words. A direct connection would have ended in the other ways too, so there the call runs.
 */
const REFUSALS = {
  evicted: "to make room for another",
  left: "since the client seemed to have left",
  restarted: "by its own restart",
  crashed: undefined,
  forgotten: undefined,
  reconfigured: undefined,
  loggedOut: undefined,
  idle: undefined,
};

export type Loss = keyof typeof REFUSALS;

export interface ToolState {
  /** Whether a tool has run on the present connection. If there is none, an earlier process had it. */
  toolRan: boolean;
  /** What became of an earlier one on which a tool had run, until the client has been told. */
  loss: Loss | undefined;
}

export function noToolState(): ToolState {
  return { toolRan: false, loss: undefined };
}

/** What is left of a state once its connection has ended. */
export function afterLoss({ toolRan, loss }: ToolState, cause: Loss): ToolState {
  return { toolRan: false, loss: loss ?? (toolRan ? cause : undefined) };
}

/**
 * Throws `state_lost`, once, if the bridge ended the session. After a restart that takes a `knownClient`, which has
 * named its session. A modern request does not show whether its client was there before, so its call runs.
 */
export function refuseAfterLoss(state: ToolState, server: string, knownClient: boolean): void {
  const why = state.loss && REFUSALS[state.loss];
  if (!why || (state.loss === "restarted" && !knownClient)) return;
  state.loss = undefined;
  throw new BridgeError(
    "state_lost",
    `The bridge ended this client's session on server "${server}" ${why}, so what earlier calls left there is gone. This call has not run, and the next one starts afresh`,
  );
}

/** Notes any other loss in the first result that follows it. */
export function markLoss(state: ToolState, reply: Reply): Reply {
  const { loss } = state;
  if (!loss || !reply.result) return reply;
  state.loss = undefined;
  return { result: reply.result.withMeta({ [Meta.stateLost]: toJson(loss) }) };
}
