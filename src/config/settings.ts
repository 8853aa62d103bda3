/** The settings after defaults, variables and flags have been applied. schema/ describes each key. */

import type { InferOutput } from "valibot";
import type { Bridge } from "./schema/bridge.ts";
import type { Server } from "./schema/server.ts";

export type { Address } from "./address.ts";

type Frozen<T> = T extends object ? { readonly [K in keyof T]: Frozen<T[K]> } : T;
type BridgeKeys = Frozen<InferOutput<typeof Bridge>>;
type ServerKeys = Frozen<InferOutput<typeof Server>>;
type TargetKey = "command" | "args" | "cwd" | "env" | "envFile" | "url" | "type" | "headers";

export type AuthSettings = BridgeKeys["auth"];
export type JwtSettings = NonNullable<AuthSettings["jwt"]>;
export type Timeouts = BridgeKeys["timeouts"];
export type AccessRule = NonNullable<BridgeKeys["access"]>[number];
/** The default for sessions depends on the server and on memory, and the rate has none. */
type UnsetLimit = "sessions" | "sessionsPerCaller" | "callsPerMinutePerCaller";
export type Limits = Required<Omit<BridgeKeys["limits"], UnsetLimit>> &
  Pick<BridgeKeys["limits"], UnsetLimit>;
export type OAuthSettings = ServerKeys["oauth"];

export interface Settings extends BridgeKeys {
  readonly limits: Limits;
  /** The enabled servers, by name. */
  readonly servers: ReadonlyMap<string, ServerSettings>;
  /** The merged endpoints that are served, by name, each with the names of its servers. */
  readonly merges: ReadonlyMap<string, { readonly servers: readonly string[]; readonly search: boolean }>;
  /** The server or merged endpoint that is served on stdio, or at the path without a name. */
  readonly main: string | undefined;
  /** The configuration file, if there is one. */
  readonly file: string | undefined;
  /** What is odd about the configuration and stops nothing, such as an unknown key. Each is a sentence. */
  readonly warnings: readonly string[];
}

/** The part of the official SDKs' `Transport` that a server in the bridge's own process uses. */
export interface InProcessTransport {
  start(): Promise<void>;
  send(message: object): Promise<void>;
  close(): Promise<void>;
  // biome-ignore lint/suspicious/noExplicitAny: each SDK has its own type for a message
  onmessage?: (message: any) => void;
  onclose?: () => void;
  onerror?: (error: Error) => void;
}

/** Puts a new server on the transport. It is called once for each session. */
export type Connect = (transport: InProcessTransport) => unknown;

type Optional<T> = T extends readonly (infer Item)[]
  ? readonly Optional<Item>[]
  : T extends object
    ? { readonly [K in keyof T]?: Optional<T[K]> | undefined }
    : T;

/** A server's entry, as the library takes it. */
export type ServerOptions = Optional<ServerKeys> & { readonly connect?: Connect };

/** The keys of the configuration file. The manual describes each. */
export type BridgeOptions = Optional<Omit<BridgeKeys, "listen" | "adminListen">> & {
  /** `false` opens no port: the application calls `handleRequest` and `handleUpgrade`. */
  readonly listen?: string | false | undefined;
  readonly adminListen?: string | undefined;
  readonly mcpServers: Readonly<Record<string, ServerOptions>>;
};

/** Where a server is. The settings hold its URL as text, so that they can be compared and hashed. */
export type TargetAt<Url> =
  | {
      readonly kind: "command";
      readonly command: string;
      readonly args: readonly string[];
      readonly cwd: string | undefined;
      /** The child gets these and the safe list, and nothing else. */
      readonly env: Readonly<Record<string, string>>;
    }
  | {
      readonly kind: "url";
      /** Its user and password have moved into `headers`. */
      readonly url: Url;
      /** The transport to try first, if the entry names one. */
      readonly transport?: "http" | "sse";
      /** Set if each caller reaches the server with a token, or forwarded headers, of its own. */
      readonly callerIdentity?: true;
      /** By lower-case name. */
      readonly headers: Readonly<Record<string, string>>;
    }
  | { readonly kind: "in-process"; readonly connect: Connect };

/** Stands in for an entry that cannot be used. Every attempt to connect fails, and gives the problem. */
export interface BrokenTarget {
  readonly kind: "broken";
  readonly server: string;
  readonly problem: string;
}

export interface ServerSettings extends Omit<ServerKeys, TargetKey | "disabled"> {
  /** `${caller}` is still in `args`, `env` and `headers`. Every other variable has been expanded. */
  readonly target: TargetAt<string> | BrokenTarget;
  readonly roots: NonNullable<ServerKeys["roots"]>;
}

/** Where a server is for one caller. */
export type Target = TargetAt<URL>;
