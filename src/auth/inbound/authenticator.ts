import { hash } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { isDeepStrictEqual } from "node:util";
import type { AuthSettings, JwtSettings } from "../../config/settings.ts";
import { ANONYMOUS, type Caller, callerNamed } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { lazy } from "../../runtime/lazy.ts";
import { type SizedCache, sizedCache } from "../../runtime/sized-cache.ts";
import type { Logger } from "../../telemetry/log.ts";
import { personCaller, tokenCaller } from "./caller-names.ts";
import type { Validity } from "./jwt.ts";
import { trustIn } from "./proxies.ts";
import { metadataAt, metadataUrl, requestedUrl } from "./resource.ts";

const REMEMBERED_BYTES = 64 * 1024 * 1024;
/** A long-lived JWT is verified again this often, so that it ends when its key is withdrawn. */
const REMEMBER_MS = 300_000;
const PERSON_LENGTH = 256;
const NOT_VALID = "The bearer token is not valid";
const EXPIRED = `${NOT_VALID}: it has expired`;
/** The errors of RFC 6750, section 3.1. No other token would mend a malformed request, so that is no 401. */
const REASONS = {
  invalid_request: "invalid_request",
  invalid_token: "unauthorized",
  insufficient_scope: "forbidden",
} as const;
const BEARER = /^bearer +/i;

const loadJwt = lazy(() => import("./jwt.ts"));

interface Remembered {
  readonly token: string;
  readonly caller: Caller;
  readonly expiresAt: number;
  /** When it must be verified again. */
  readonly until: number;
}

type Verify = (token: string) => Promise<Validity>;

/** A JWT's claims take about as much again as its text. */
const sizeOf = ({ token }: Remembered) => 2 * token.length;

/** Credentials are looked up by digest, so the time taken says nothing about any of them. */
const digestOf = (token: string) => hash("sha256", token, "base64");

/** Says who sends a request, by the settings under `auth` as the last reload has left them. */
export class Authenticator {
  /** Whether tokens, JWTs or a caller header are configured. */
  enabled = false;
  readonly #log: Logger;
  readonly #tokens = new Map<string, Caller>();
  readonly #tokenCallers = new Set<string>();
  readonly #watchers = new Set<() => void>();
  #auth: AuthSettings;
  /** What verifies the issuer's JWTs, and those that it has passed. */
  #issuer: { readonly verify: Verify; readonly jwts: SizedCache<Remembered> } | undefined;
  #callerHeader: string | undefined;
  #trusts: (socket: Socket) => boolean = () => false;

  constructor(auth: AuthSettings, log: Logger) {
    this.#log = log;
    this.#auth = auth;
    this.#takeUp(true);
  }

  /** Whether a credential that is accepted now may be refused later with no reload, as a JWT is. */
  get expiring(): boolean {
    return this.#issuer !== undefined;
  }

  get admins(): readonly string[] {
    return this.#auth.admins;
  }

  update(auth: AuthSettings): void {
    const before = this.#auth;
    if (isDeepStrictEqual(before, auth)) return;
    this.#auth = auth;
    this.#takeUp(!isDeepStrictEqual(before.jwt, auth.jwt));
    for (const changed of this.#watchers) changed();
  }

  /** Calls `changed` after each change of the settings, until the function that it returns is called. */
  watch(changed: () => void): () => void {
    this.#watchers.add(changed);
    return () => this.#watchers.delete(changed);
  }

  /** The caller. Throws or rejects with a 400, 401 or 403, or with a 503 if the issuer's keys are out of reach. */
  identify(request: IncomingMessage): Caller | Promise<Caller> {
    if (!this.enabled) return ANONYMOUS;
    const person = this.#person(request);
    const holder = this.#holder(request, person !== undefined);
    if (person === undefined) return holder;
    const onBehalf = ({ name }: Caller) => callerNamed(personCaller(person, name, this.#tokenCallers));
    return holder instanceof Promise ? holder.then(onBehalf) : onBehalf(holder);
  }

  /** What has become of the credential of a request that was `caller`'s. An issuer that is away withdraws none. */
  async standing(request: IncomingMessage, caller: Caller): Promise<"valid" | "expired" | "withdrawn"> {
    try {
      return (await this.identify(request)).name === caller.name ? "valid" : "withdrawn";
    } catch (error) {
      const { status, message } = BridgeError.from(error);
      return status === 503 ? "valid" : message === EXPIRED ? "expired" : "withdrawn";
    }
  }

  /** Whose bearer token this is, if it is valid. It rejects if the issuer's keys are out of reach. */
  async holderOf(token: string): Promise<Caller | undefined> {
    const named = this.#tokens.get(digestOf(token));
    const validity = named ? undefined : await this.#issuer?.verify(token);
    return validity?.kind === "valid" ? validity.caller : named;
  }

  /** The protected resource metadata that the request asks for, if JWTs are configured. */
  metadata(request: IncomingMessage): object | undefined {
    const { jwt } = this.#auth;
    return jwt && metadataAt(requestedUrl(request, jwt, this.#trusts(request.socket)), jwt);
  }

  #takeUp(newIssuer: boolean): void {
    const { tokens, jwt, callerHeader, trustedProxies } = this.#auth;
    this.#callerHeader = callerHeader?.toLowerCase();
    this.#trusts = trustIn(trustedProxies);
    this.#tokens.clear();
    this.#tokenCallers.clear();
    for (const [name, own] of Object.entries(tokens)) {
      const caller = callerNamed(tokenCaller(name));
      for (const token of [own].flat()) this.#tokens.set(digestOf(token), caller);
      this.#tokenCallers.add(caller.name);
    }
    this.enabled = this.#tokens.size > 0 || jwt !== undefined || callerHeader !== undefined;
    if (newIssuer)
      this.#issuer = jwt && { verify: this.#verifierOf(jwt), jwts: sizedCache(REMEMBERED_BYTES, sizeOf) };
  }

  #verifierOf(jwt: JwtSettings): Verify {
    let verify: Verify | undefined;
    return async (token) => {
      const { createJwtVerifier } = await loadJwt();
      verify ??= createJwtVerifier(jwt, this.#log);
      return verify(token);
    };
  }

  /** A name that is not believed is refused: ignoring it would make one caller of a back end's people. */
  #person(request: IncomingMessage): string | undefined {
    const person = this.#callerHeader && this.#header(request, this.#callerHeader);
    if (person === undefined) return undefined;
    const header = this.#auth.callerHeader;
    if (!this.#trusts(request.socket)) {
      throw this.#refusal(request, `${header} is believed only from loopback or auth.trustedProxies`);
    }
    if (person === "" || person.length > PERSON_LENGTH) {
      throw this.#refusal(request, `${header} must hold a name of 1 to ${PERSON_LENGTH} bytes`);
    }
    return person;
  }

  /** Whose credential the request carries. A wrong one never counts as none. */
  #holder(request: IncomingMessage, namesPerson: boolean): Caller | Promise<Caller> {
    const { anonymous, callerHeader } = this.#auth;
    if (this.#tokens.size === 0 && !this.#issuer) {
      if (namesPerson || anonymous) return ANONYMOUS;
      throw this.#refusal(request, `The ${callerHeader} header is required`);
    }
    const authorization = this.#header(request, "authorization");
    if (authorization === undefined && anonymous) return ANONYMOUS;
    const scheme = authorization && BEARER.exec(authorization)?.[0];
    if (!scheme) throw this.#refusal(request, "A bearer token is required");

    const token = authorization.slice(scheme.length);
    const issuer = this.#issuer;
    const known = issuer?.jwts.get(signatureOf(token));
    if (known?.token === token) {
      if (Date.now() < known.until) return known.caller;
      // To say this takes no keys, which may be out of reach.
      if (Date.now() >= known.expiresAt) throw this.#jwtRefusal(request, { kind: "expired" });
    }
    const named = this.#tokens.get(digestOf(token));
    if (named !== undefined) return named;
    if (!issuer) throw this.#refusal(request, NOT_VALID, "invalid_token");
    return issuer.verify(token).then((validity) => {
      if (validity.kind !== "valid") throw this.#jwtRefusal(request, validity);
      const { caller, expiresAt } = validity;
      const until = Math.min(expiresAt, Date.now() + REMEMBER_MS);
      issuer.jwts.set(signatureOf(token), { token, caller, expiresAt, until });
      return caller;
    });
  }

  #jwtRefusal(request: IncomingMessage, fault: Exclude<Validity, { kind: "valid" }>): BridgeError {
    if (fault.kind === "lacking")
      return this.#refusal(
        request,
        `The bearer token lacks the scope ${fault.scopes.join(" ")}`,
        "insufficient_scope",
      );
    return this.#refusal(
      request,
      fault.kind === "expired" ? EXPIRED : `${NOT_VALID}: ${fault.problem}`,
      "invalid_token",
    );
  }

  /** Node joins or drops a repeated header, and a proxy may have checked the other one. */
  #header(request: IncomingMessage, name: string): string | undefined {
    const raw = request.rawHeaders;
    let value: string | undefined;
    for (let index = 0; index < raw.length; index += 2) {
      const key = raw[index];
      if (key?.length !== name.length || key.toLowerCase() !== name) continue;
      if (value !== undefined)
        throw this.#refusal(request, `The ${key} header is repeated`, "invalid_request");
      value = raw[index + 1];
    }
    return value;
  }

  #refusal(request: IncomingMessage, message: string, error?: keyof typeof REASONS): BridgeError {
    const { jwt } = this.#auth;
    let challenge = 'Bearer realm="mcp-bridge"';
    if (error) challenge += `, error="${error}"`;
    if (jwt) {
      challenge += `, resource_metadata="${metadataUrl(requestedUrl(request, jwt, this.#trusts(request.socket)))}"`;
    }
    if (jwt?.scopes.length) challenge += `, scope="${jwt.scopes.join(" ")}"`;
    const reason = error ? REASONS[error] : "unauthorized";
    return new BridgeError(reason, message, { headers: { "WWW-Authenticate": challenge } });
  }
}

/**
 * Only somebody who has a JWT knows its end, so comparing the rest with a remembered one gives nothing
 * away.
 */
function signatureOf(token: string): string {
  return token.slice(-32);
}
