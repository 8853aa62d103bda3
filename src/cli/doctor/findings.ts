/** The doctor's report. With `--json` it is printed as it is, so add to it, and change nothing. */
import type { Caller } from "../../protocol/call.ts";
import type { Reason } from "../../protocol/errors.ts";
import type { Era } from "../../protocol/revisions.ts";
import type { TransportKind } from "../../transport/channel.ts";

export interface Report {
  readonly ok: boolean;
  readonly servers: readonly ServerReport[];
  readonly merged: readonly MergedReport[];
  /** Absent if none is configured. */
  readonly redis: Check | undefined;
  /** The issuer of `auth.jwt`. Absent if none is configured. */
  readonly issuer: Check | undefined;
  /** Set by `--as`. */
  readonly access?: AccessReport | undefined;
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
  /** Absent with `forwardHeaders`, where that is between the clients and the server. */
  readonly issuer: string | undefined;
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

/** A merged endpoint, with the tools that any client may get from it. */
export interface MergedReport {
  /** `*` for the endpoint of all servers. */
  readonly name: string;
  readonly servers: readonly string[];
  /** The servers whose tools the doctor could not list, and so has not counted. */
  readonly unlisted: readonly string[];
  readonly tools: readonly string[];
  /** The size of their definitions. */
  readonly bytes: number;
  /** With `search`, the size of the tools that are listed in their place. */
  readonly searchBytes: number | undefined;
  readonly clashes: readonly { readonly name: string; readonly servers: readonly string[] }[];
  readonly shortened: readonly (ServerTool & { readonly name: string })[];
  /** Left out, since clients would refuse a list that holds them. */
  readonly invalid: readonly ServerTool[];
}

/** A tool by its server's own name for it. */
interface ServerTool {
  readonly server: string;
  readonly tool: string;
}

export interface ToolReport {
  readonly name: string;
  /** The client capabilities that decide whether it is listed. */
  readonly dependsOn: readonly string[];
  readonly task: "required" | "optional" | undefined;
  readonly readOnly: boolean;
}

/** What one caller gets. A rule is given by its index under `access`. */
export interface AccessReport {
  readonly caller: string;
  readonly claims: Caller["claims"];
  /** False if there are no rules, so that every caller gets everything. */
  readonly restricted: boolean;
  readonly servers: readonly ServerAccess[];
}

export interface ServerAccess {
  readonly name: string;
  /** The rules that give the caller this server. With none, the server does not exist for it. */
  readonly rules: readonly number[];
  /** The first rule that allows prompts and resources, if any does. */
  readonly content: number | undefined;
  /** Each with the first rule that allows it, if any does. Empty if the doctor could not list them. */
  readonly tools: readonly { readonly name: string; readonly rule: number | undefined }[];
}
