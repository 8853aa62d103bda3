// The vocabulary of the benchmark. A row is a workload on a route; a trial runs it through one contender.

import type { Dispatcher } from "undici";
import type { Program } from "./program.ts";
import type { Scope } from "./scope.ts";

export type Era = "modern" | "legacy";
export type Transport = "stdio" | "http" | "sse" | "ws";

/** What a client or a server speaks. */
export type Side = Exclude<`${Era} ${Transport}`, "modern sse">;

export const eraOf = (side: Side) => side.split(" ")[0] as Era;
export const transportOf = (side: Side) => side.split(" ")[1] as Transport;

/** Every figure, with its column's heading. Times are in milliseconds and sizes in MB, unless it says. */
export const FIGURES = {
  rate: "Calls/s",
  p50: "p50 ms",
  p99: "p99 ms",
  launch: "Launch ms",
  total: "All done ms",
  bystander: "Plain call ms",
  questions: "Questions",
  warned: "With a warning %",
  misplaced: "On a wrong call %",
  cpu: "CPU µs/call",
  peak: "Peak MB",
  grown: "RSS growth MB",
  held: "Heap growth MB",
  left: "Heap left after expiry %",
  kept: "RSS left after expiry MB",
  telemetry: "Telemetry's share of CPU %",
} as const;

export type Figure = keyof typeof FIGURES;
export type Figures = Partial<Record<Figure, number>>;

/** A bound on the bridge's figure, or with `of` on its ratio to the same figure elsewhere. */
export interface Target {
  readonly figure: Figure;
  readonly of?: "mcp-proxy" | "mcp-remote" | "best peer" | "byte relay" | "direct" | { readonly row: string };
  readonly bound: "at least" | "at most";
  readonly value: number;
  /** The bound is on the difference from that other figure, and not on the ratio. */
  readonly beyond?: boolean;
}

/** How the bridge differs from its defaults. */
export interface Setup {
  readonly timeouts?: { readonly parkMs: number };
  readonly auth?: "token" | "jwt";
  /** This many callers have JWTs and share the server's sessions, under this many rules. */
  readonly crowd?: { readonly callers: number; readonly rules: number };
  /** Two replicas on Redis, and which of them takes the load. */
  readonly replica?: "owner" | "other";
  /** This many copies of the server, each at a path of its own. */
  readonly servers?: number;
  readonly silent?: boolean;
  /** An HTTP server answers each request with an event stream, as the official SDKs do by default. */
  readonly streams?: boolean;
  /** This many servers, which are merged if there are several, list this many tools together. */
  readonly catalog?: { readonly servers: number; readonly tools: number; readonly search?: boolean };
  /** The command that it runs, with its arguments, in place of serving. */
  readonly command?: readonly string[];
  /** `/metrics` is read each second. */
  readonly scraped?: boolean;
  /** There is an audit log, and the page's data is read each second, as an open page does. */
  readonly watched?: { readonly payloads: boolean };
}

export interface Row {
  readonly name: string;
  readonly about: string;
  readonly client: Side;
  readonly server: Side;
  readonly workload: Workload;
  readonly setup?: Setup;
  /** The row compares the bridge with itself. */
  readonly alone?: boolean;
  /** It is also run with no proxy at all. */
  readonly direct?: boolean;
  /** Contenders that have the route but cannot do the workload, and why. */
  readonly without?: Readonly<Record<string, string>>;
  /** Measured for half as long, to keep the whole run short. */
  readonly brief?: boolean;
  /** Trials for each repeat, where one trial is one sample. */
  readonly samples?: number;
  readonly targets?: readonly Target[];
}

export interface Group {
  readonly title: string;
  readonly rows: readonly Row[];
}

export interface Workload {
  /** What the proxy must be started with, besides its own options. */
  readonly needs?: "collection" | "profile";
  /** Those of its clients. */
  readonly capabilities?: object;
  run(trial: Trial, proxy: Running): Promise<Figures>;
}

export interface Trial {
  readonly row: Row;
  readonly scope: Scope;
  readonly seconds: number;
  /** At most. */
  readonly warmUpSeconds: number;
  /** Scratch space, removed with the scope. */
  readonly folder: string;
  /** Where the bridge's CPU profile goes, if one is wanted. */
  readonly profile: string | undefined;
  readonly dispatcher: Dispatcher;
}

/** A contender that is running. */
export interface Running {
  /** Its own processes, without the server. A client on stdio talks to the first. */
  readonly programs: readonly [Program, ...Program[]];
  /** What its client speaks, if not the row's side. */
  readonly client?: Side;
  /** Empty on stdio. */
  readonly origin: string;
  readonly headers?: Readonly<Record<string, string>>;
  /** The same for each caller of a crowd. */
  readonly callers?: readonly Readonly<Record<string, string>>[];
}

export interface Contender {
  readonly name: string;
  readonly role: "bridge" | "peer" | "ceiling" | "direct";
  hasRoute(client: Side, server: Side): boolean;
  start(trial: Trial): Promise<Running>;
}
