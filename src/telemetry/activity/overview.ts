/**
 * What `/ui/data` returns, for the page and for `mcp-bridge status`. Times are milliseconds since 1970.
 * The page is compiled for a browser, so this file imports nothing.
 */

/** The server and the call whose details are wanted. They are the query of the URL. */
export interface Focus {
  readonly server?: string | undefined;
  readonly call?: string | undefined;
}

export interface Overview {
  readonly version: string;
  readonly now: number;
  readonly startedAt: number;
  readonly draining: boolean;
  /** Set if there may be other replicas. Everything else is about this one alone. */
  readonly replica?: { readonly host: string; readonly id: string } | undefined;
  readonly showsPayloads: boolean;
  readonly clientSessions: number;
  readonly servers: readonly ServerView[];
  readonly merged: readonly MergedEndpointView[];
  /** The last hour, oldest first. */
  readonly minutes: readonly MinuteView[];
  /** The median and the 95th percentile over that hour. */
  readonly latency: Latency;
  /** Calls that run, tasks included. */
  readonly running: Oldest;
  /** Calls whose question has no answer yet. */
  readonly waiting: Oldest;
  /** The latest calls that have had a reply, newest first. */
  readonly latest: readonly CallView[];
}

export interface Oldest {
  readonly total: number;
  readonly calls: readonly CallView[];
}

export interface ServerView {
  readonly name: string;
  /** `idle` has no connection, and gets one with its next call. */
  readonly state: "up" | "idle" | "failing";
  readonly transport: string;
  /** The eras that it is known to speak. */
  readonly eras: readonly string[];
  readonly sessions: number;
  readonly calls: number;
  readonly parked: number;
  readonly tasks: number;
  readonly lastError?: { readonly at: number; readonly message: string } | undefined;
  /** Only for the server in focus. */
  readonly details?: ServerDetails | undefined;
}

export interface MergedEndpointView {
  /** `*` for the endpoint of all servers. */
  readonly name: string;
  readonly servers: readonly string[];
  readonly search: boolean;
  /** Those in flight. Sessions, parked calls and tasks are counted for their servers. */
  readonly calls: number;
}

export interface ServerDetails {
  readonly stderr: readonly string[];
  /** Unset until a client has listed them. */
  readonly tools?: readonly { readonly name: string; readonly description: string }[] | undefined;
}

export interface Latency {
  readonly p50: number | null;
  readonly p95: number | null;
}

export interface MinuteView extends Latency {
  readonly at: number;
  readonly modern: number;
  readonly legacy: number;
  readonly errors: number;
}

export interface CallView {
  readonly id: string;
  readonly caller: string;
  readonly server: string;
  readonly method: string;
  readonly name?: string | undefined;
  readonly era: string;
  /** `running`, `listening`, `waiting`, `task`, `abandoned`, or the outcome that ended it. */
  readonly state: string;
  /** Why it did not succeed. */
  readonly cause?: string | undefined;
  readonly startedAt: number;
  readonly endedAt?: number | undefined;
  readonly rounds: readonly RoundView[];
  readonly questions: readonly QuestionView[];
  /** Only with `audit.payloads`, and for the call in focus. */
  readonly payloads?: Payloads | undefined;
}

export interface RoundView {
  readonly method: string;
  readonly startedAt: number;
  readonly endedAt?: number | undefined;
  readonly outcome?: string | undefined;
}

export interface QuestionView {
  readonly kind: string;
  readonly askedAt: number;
  readonly answeredAt?: number | undefined;
  readonly action?: string | undefined;
  /** Only with `audit.payloads`. */
  readonly message?: string | undefined;
}

/** JSON texts, which may have been cut. */
export interface Payloads {
  arguments?: string | undefined;
  result?: string | undefined;
}
