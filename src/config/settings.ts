/** The settings after defaults, variables and flags have been applied. */
export interface Settings {
  readonly listen: Address | "stdio";
  readonly adminListen: Address | undefined;
  readonly allowedHosts: readonly string[];
  readonly allowedOrigins: readonly string[];
  readonly redis: string | undefined;
  /** Encrypts the OAuth credentials that replicas share through Redis. */
  readonly credentialsKey: string | undefined;
  readonly logLevel: "trace" | "debug" | "info" | "warn" | "error" | "silent";
  /** The baggage keys that may cross the bridge. */
  readonly baggage: readonly string[];
  readonly auth: AuthSettings;
  readonly timeouts: Timeouts;
  readonly limits: Limits;
  /** The enabled servers, by name. */
  readonly servers: ReadonlyMap<string, ServerSettings>;
}

export interface Address {
  /** Without brackets, if it is IPv6. */
  readonly host: string;
  /** 0 picks a free port. */
  readonly port: number;
  /** "/mcp" unless the URL has another path. No trailing slash. */
  readonly path: string;
}

export interface AuthSettings {
  readonly anonymous: boolean;
  /** Token by caller. */
  readonly tokens: Readonly<Record<string, string>>;
  readonly jwt: { readonly issuer: string; readonly audience: string; readonly jwksUri?: string } | undefined;
  readonly callerHeader: string | undefined;
  /** Addresses and CIDR ranges. */
  readonly trustedProxies: readonly string[];
}

export interface Timeouts {
  /** 120000 */
  readonly startMs: number;
  /** 3600000 */
  readonly callMs: number;
  /** 900000 */
  readonly parkMs: number;
  /** 3600000 */
  readonly idleMs: number;
  /** 25000 */
  readonly drainMs: number;
  /** 3600000: the longest that a task is kept. */
  readonly taskMs: number;
  /** 10000: how long a call waits for room in the pool. */
  readonly queueMs: number;
}

/** Counts hold for each server on each replica, except `clientSessions`, which is for the replica. */
export interface Limits {
  /** 8388608 */
  readonly requestBytes: number;
  /** 67108864 */
  readonly responseBytes: number;
  /** 16777216: what may wait for one slow reader. */
  readonly bufferedBytes: number;
  /** 1073741824 and 536870912: requests in flight, and what parked calls and tasks hold. */
  readonly heldBytes: number;
  readonly heldBytesPerCaller: number;
  /** 32 and 16: sessions toward a legacy server. */
  readonly sessions: number;
  readonly sessionsPerCaller: number;
  /** 20000 and 10000 */
  readonly calls: number;
  readonly callsPerCaller: number;
  /** 200000 and 100000 */
  readonly parked: number;
  readonly parkedPerCaller: number;
  /** 200000 and 100000 */
  readonly tasks: number;
  readonly tasksPerCaller: number;
  /** 40000 and 20000 */
  readonly listeners: number;
  readonly listenersPerCaller: number;
  /** 40000 and 20000: legacy clients' sessions, and WebSockets. */
  readonly clientSessions: number;
  readonly clientSessionsPerCaller: number;
}

export interface ServerSettings {
  /** `${caller}` is still in `args`, `env` and `headers`. Every other variable has been expanded. */
  readonly target:
    | {
        readonly kind: "command";
        readonly command: string;
        readonly args: readonly string[];
        readonly cwd: string | undefined;
        readonly env: Readonly<Record<string, string>>;
      }
    | { readonly kind: "url"; readonly url: string; readonly headers: Readonly<Record<string, string>> };
  readonly era: "auto" | "legacy" | "modern";
  readonly sessions: "per-caller" | "shared" | "single";
  /** 4 */
  readonly poolSize: number;
  /** "none" by default on a network listener, and "client" on stdio. */
  readonly roots: "none" | "client" | readonly string[];
  /** The complete list of tools and prompts that ask; "resources/read" stands for all reads. */
  readonly asks: readonly string[] | undefined;
  readonly tools: { readonly allow: readonly string[] | undefined; readonly deny: readonly string[] };
  readonly taskAfterMs: number | undefined;
  /** For a client without the tasks extension: "wait" for a task-only tool's result, or "refuse" with -32021. */
  readonly taskOnly: "wait" | "refuse";
  readonly oauth: OAuthSettings;
}

export interface OAuthSettings {
  /** "authorization_code" by default. */
  readonly grant: "authorization_code" | "client_credentials";
  readonly clientId?: string;
  readonly clientSecret?: string;
  /** PEM, for private_key_jwt. */
  readonly privateKey?: string;
  readonly signingAlgorithm?: string;
  /** The URL of a client ID metadata document. */
  readonly clientMetadataUrl?: string;
  readonly scope?: string;
  /** The loopback port of the redirect URI; a free one by default. */
  readonly callbackPort?: number;
}
