export const Code = {
  parseError: -32700,
  invalidRequest: -32600,
  methodNotFound: -32601,
  invalidParams: -32602,
  internal: -32603,
  resourceNotFound: -32002,
  headerMismatch: -32020,
  missingCapability: -32021,
  unsupportedVersion: -32022,
  urlElicitationRequired: -32042,
} as const;

/** Every way in which the bridge turns a request down: its JSON-RPC code and its HTTP status. */
const REASONS = {
  // The client's faults.
  parse_error: [Code.parseError, 400],
  invalid_request: [Code.invalidRequest, 400],
  unauthorized: [Code.invalidRequest, 401],
  forbidden: [Code.invalidRequest, 403],
  not_found: [Code.invalidRequest, 404],
  method_not_allowed: [Code.invalidRequest, 405],
  request_too_large: [Code.invalidRequest, 413],
  unsupported_media_type: [Code.invalidRequest, 415],
  rate_limited: [Code.internal, 429],
  method_not_found: [Code.methodNotFound, 404],
  malformed_params: [Code.invalidParams, 400],
  invalid_params: [Code.invalidParams, 200],
  header_mismatch: [Code.headerMismatch, 400],
  missing_capability: [Code.missingCapability, 400],
  unsupported_version: [Code.unsupportedVersion, 400],
  // The bridge's own failures. Most are 200, because SDKs hide the body of any other status.
  overloaded: [Code.internal, 503],
  draining: [Code.internal, 503],
  issuer_unavailable: [Code.internal, 503],
  no_room: [Code.internal, 200],
  upstream_unavailable: [Code.internal, 200],
  upstream_closed: [Code.internal, 200],
  upstream_http: [Code.internal, 200],
  upstream_invalid: [Code.internal, 200],
  response_too_large: [Code.internal, 200],
  session_expired: [Code.internal, 200],
  session_lost: [Code.internal, 200],
  state_lost: [Code.internal, 200],
  login_required: [Code.internal, 200],
  question_refused: [Code.internal, 200],
  too_many_rounds: [Code.internal, 200],
  timeout: [Code.internal, 200],
  cancelled: [Code.internal, 200],
  store_unavailable: [Code.internal, 200],
  owner_lost: [Code.internal, 200],
  outcome_unknown: [Code.internal, 200],
  internal: [Code.internal, 200],
} as const satisfies Record<string, readonly [code: number, status: number]>;

export type Reason = keyof typeof REASONS;

export interface ErrorDetails {
  /** The request cannot have run, so sending it again is safe. */
  readonly retryable?: boolean;
  /** Goes into the error's `data`. */
  readonly data?: Readonly<Record<string, unknown>> | undefined;
  /** Goes into an HTTP response, such as `WWW-Authenticate`. */
  readonly headers?: Readonly<Record<string, string>>;
}

/** For a refusal that may well not be repeated a second later. */
export const TRY_SOON: ErrorDetails = { retryable: true, headers: { "retry-after": "1" } };

/** The one error type. Its message reaches clients and logs, so it never holds a payload or a secret. */
export class BridgeError extends Error {
  override readonly name = "BridgeError";

  constructor(
    readonly reason: Reason,
    message: string,
    readonly details: ErrorDetails = {},
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  static from(error: unknown): BridgeError {
    if (error instanceof BridgeError) return error;
    return new BridgeError(
      "internal",
      error instanceof Error ? error.message : String(error),
      {},
      { cause: error },
    );
  }

  get code(): number {
    return REASONS[this.reason][0];
  }

  get status(): number {
    return REASONS[this.reason][1];
  }

  get retryable(): boolean {
    return this.details.retryable ?? false;
  }

  /**
   * The same failure, for a call that has begun to run: neither `retryable` nor a 503 may invite
   * sending it again.
   */
  afterStart(): BridgeError {
    if (!this.retryable) return this;
    const reason = this.status === 503 ? "no_room" : this.reason;
    return new BridgeError(reason, this.message, { data: this.details.data }, { cause: this.cause });
  }

  /** The JSON-RPC error object. */
  toJSON(): { code: number; message: string; data: unknown } {
    const { code, message, reason, retryable, details } = this;
    const data = code === Code.internal ? { reason, retryable, ...details.data } : details.data;
    return { code, message, data };
  }
}

/** The HTTP status that the modern transport prescribes for a server's own error. */
export function statusOfCode(code: number | undefined): number {
  if (code === Code.methodNotFound) return 404;
  return code !== undefined && code <= Code.headerMismatch && code >= Code.unsupportedVersion ? 400 : 200;
}

/** The reason for every abort that needs no explanation. Shared, since capturing a stack is slow. */
export const CANCELLED = new BridgeError("cancelled", "The request was cancelled");

/** An error that says what the server `did`. */
export function serverFault(
  server: string,
  reason: Reason,
  did: string,
  details?: ErrorDetails,
): BridgeError {
  return new BridgeError(reason, `The server "${server}" ${did}`, details);
}

export function methodNotFound(): BridgeError {
  return new BridgeError("method_not_found", "Method not found");
}

export function missingCapability(requiredCapabilities: Record<string, unknown>): BridgeError {
  const names = JSON.stringify(requiredCapabilities);
  return new BridgeError("missing_capability", `This request needs the client capabilities ${names}`, {
    data: { requiredCapabilities },
  });
}
