/** The doctor's report. With `--json` it is printed as it is, so add to it, and change nothing. */
import type { Reason } from "../../protocol/errors.ts";
import type { Era } from "../../protocol/revisions.ts";
import type { TransportKind } from "../../transport/channel.ts";

export interface Report {
  readonly ok: boolean;
  readonly servers: readonly ServerReport[];
  /** Absent if none is configured. */
  readonly redis: Check | undefined;
  /** The issuer of `auth.jwt`. Absent if none is configured. */
  readonly issuer: Check | undefined;
  /** About the configuration. */
  readonly warnings: readonly string[];
}

export type Check = { readonly ok: true } | Fault;

export interface Advice {
  readonly message: string;
  readonly fix: string;
}

export interface Fault extends Advice {
  readonly ok: false;
  readonly reason: Reason;
}

export type ServerReport = {
  readonly name: string;
  /** Absent for a stdio server. */
  readonly login: Login | undefined;
} & (Healthy | Broken | ForCallers);

export type Login = "none" | "own-header" | "logged-in" | "expired" | "required" | "per-caller";

interface Broken extends Fault {
  readonly noise: number;
  readonly stderr: readonly string[];
}

/** Only its callers can reach it, each as itself. The doctor has found who issues their tokens. */
interface ForCallers {
  readonly ok: true;
  readonly issuer: string;
}

export interface Healthy {
  readonly ok: true;
  readonly era: Era;
  readonly revision: string;
  readonly transport: TransportKind;
  /** From nothing to the end of the handshake, era probe included. */
  readonly startMs: number;
  /** Lines or events that were no message, up to the first list of tools. */
  readonly noise: number;
  /** Those that the policy allows. */
  readonly tools: readonly ToolReport[];
  readonly deniedTools: readonly string[];
  /** Set if it works, but needs another setting to serve several clients. */
  readonly advice: Advice | undefined;
}

export interface ToolReport {
  readonly name: string;
  /** The client capabilities that decide whether it is listed. */
  readonly dependsOn: readonly string[];
  readonly task: "required" | "optional" | undefined;
}
