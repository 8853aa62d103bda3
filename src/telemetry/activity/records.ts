/**
 * What is remembered of a call. A call is one or more rounds, and a round is one request of its client: the
 * first one, a retry with answers, or a request about the call's task. Times are `performance.now()`.
 */
import type { BridgeError } from "../../protocol/errors.ts";
import type { Request } from "../../protocol/message.ts";
import type { Era } from "../../protocol/revisions.ts";
import type { Signal } from "../../runtime/stop.ts";
import type { OutcomeLabel } from "../tally.ts";
import type { Payloads, RoundView } from "./overview.ts";

export type CallState =
  | { readonly kind: "running" | "listening" }
  /** Between two rounds. The client is taken to have left if it is not back by `until`. */
  | { readonly kind: "waiting" | "task"; readonly until: number }
  | {
      readonly kind: "over";
      readonly outcome: OutcomeLabel | "abandoned";
      readonly cause?: string | undefined;
    };

/** A call as it is shown. */
export interface CallSummary {
  readonly serial: number;
  /** Set if the call began on another replica, which gave it this id. */
  foreignId?: string | undefined;
  readonly caller: string;
  readonly era: Era;
  readonly endpoint: string;
  /** On a merged endpoint, it comes to name the server that took the call. */
  readonly routed?: { readonly server: string | undefined } | undefined;
  readonly method: string;
  /** The tool, prompt or resource. */
  readonly name: string | undefined;
  state: CallState;
  readonly rounds: readonly RoundView[];
  questions: readonly QuestionRecord[];
  payloads: Payloads | undefined;
}

export interface CallRecord extends CallSummary {
  rounds: readonly Round[];
  /** How many calls had been listed as recent when this one last was. */
  listedAt: number;
}

export interface Round {
  readonly call: CallRecord;
  readonly method: string;
  readonly startedAt: number;
  endedAt: number | undefined;
  outcome: OutcomeLabel | undefined;
  /** While it runs: its place among those that do, and the signal by which a legacy client's questions find it. */
  position: number;
  signal: Signal | undefined;
  /** The digests of the handle that the request presented, and of the one that its reply gave out. */
  readonly presented: string | undefined;
  issued: string | undefined;
  /** What was asked and answered in this round. */
  questions: readonly QuestionRecord[];
  answers: readonly RecordedAnswer[];
}

export interface QuestionRecord {
  /** Its key in `inputRequests`, or for a legacy client its position in the call. */
  readonly key: string;
  readonly kind: "form" | "url" | "sampling" | "roots" | "other";
  readonly message: string | undefined;
  /** It may belong to another call of the same caller. */
  readonly guessed: boolean;
  readonly askedAt: number;
  answeredAt: number | undefined;
  action: RecordedAnswer["action"] | undefined;
}

export interface RecordedAnswer {
  readonly key: string;
  /** `answered` is for sampling and roots, which have no action. */
  readonly action: "accept" | "decline" | "cancel" | "answered" | "error" | "withdrawn";
}

/** A request that was turned down before it reached an endpoint's pipeline. */
export interface RefusedRequest {
  readonly failure: BridgeError;
  readonly caller: string | undefined;
  readonly endpoint?: string | undefined;
  /** Set if it came over HTTP. */
  readonly http?: { readonly status: number; readonly address: string | undefined } | undefined;
  /** As far as it had been read. */
  readonly request?: PartialRequest | undefined;
}

export type PartialRequest = Partial<Pick<Request, "id" | "method" | "params">>;
