/** The doctor's report. With `--json` it is printed as it is, so add to it, and change nothing. */
import type { Reason } from "../../protocol/errors.ts";
import type { Era } from "../../protocol/revisions.ts";
import type { TransportKind } from "../../transport/channel.ts";

export interface Report {
  readonly ok: boolean;
  readonly servers: readonly ServerReport[];
  /** Absent if none is configured. */
  readonly redis: { readonly ok: true } | Fault | undefined;
}

export interface Fault {
  readonly ok: false;
  readonly reason: Reason;
  readonly message: string;
  readonly fix: string;
}

export type ServerReport = {
  readonly name: string;
  /** Absent for a stdio server. */
  readonly login: Login | undefined;
} & (Healthy | Broken);

export type Login = "none" | "own-header" | "logged-in" | "expired" | "required";

interface Broken extends Fault {
  readonly noise: number;
  readonly stderr: readonly string[];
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
}

export interface ToolReport {
  readonly name: string;
  /** The client capabilities that decide whether it is listed. */
  readonly dependsOn: readonly string[];
  readonly task: "required" | "optional" | undefined;
}
