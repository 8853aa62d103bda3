import { hash } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import type { AuthSettings } from "../../config/settings.ts";
import { ANONYMOUS, type Caller, callerNamed } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import type { Logger } from "../../telemetry/log.ts";
import { personCaller, tokenCaller } from "./caller-names.ts";
import type { Validity } from "./jwt.ts";
import { trustIn } from "./proxies.ts";
import { metadataAt, metadataUrl, publicUrl } from "./resource.ts";

const REMEMBERED_JWTS = 20_000;
/** A long-lived JWT is verified again this often, so that it ends when its key is withdrawn. */
const REMEMBER_MS = 300_000;
const PERSON_LENGTH = 256;
const EXPIRED: Validity = { kind: "invalid", problem: "it has expired" };
const BEARER = /^bearer +/i;

export interface Authenticator {
  /** Whether tokens, JWTs or a caller header are configured. */
  readonly enabled: boolean;
  /** Whether a credential that is accepted now may be refused later, as a JWT is. */
  readonly expiring: boolean;
  /** The caller. Throws or rejects with a 400 or 401, or with a 503 if the issuer's keys are out of reach. */
  identify(request: IncomingMessage): Caller | Promise<Caller>;
  /** Whose bearer token this is, if it is valid. It rejects if the issuer's keys are out of reach. */
  holderOf(token: string): Promise<Caller | undefined>;
  /** The protected resource metadata that the request asks for, if JWTs are configured. */
  metadata(request: IncomingMessage): object | undefined;
}

interface Remembered {
  readonly token: string;
  readonly caller: Caller;
  readonly expiresAt: number;
  /** When it must be verified again. */
  readonly until: number;
}

type Verify = (token: string) => Promise<Validity>;

export async function createAuthenticator(auth: AuthSettings, log: Logger): Promise<Authenticator> {
  if (!auth.jwt && !auth.callerHeader && Object.keys(auth.tokens).length === 0) {
    return {
      enabled: false,
      expiring: false,
      identify: () => ANONYMOUS,
      holderOf: async () => undefined,
      metadata: () => undefined,
    };
  }
  const verify = auth.jwt && (await import("./jwt.ts")).createJwtVerifier(auth.jwt, log);
  return new Callers(auth, verify);
}

/** Credentials are looked up by digest, so the time taken says nothing about any of them. */
const digestOf = (token: string) => hash("sha256", token, "base64");

class Callers implements Authenticator {
  readonly enabled = true;
  readonly #auth: AuthSettings;
  readonly #verify: Verify | undefined;
  readonly #tokens = new Map<string, Caller>();
  readonly #tokenCallers = new Set<string>();
  readonly #jwts = new BoundedMap<string, Remembered>(REMEMBERED_JWTS);
  readonly #callerHeader: string | undefined;
  readonly #trusts: (socket: Socket) => boolean;

  constructor(auth: AuthSettings, verify: Verify | undefined) {
    this.#auth = auth;
    this.#verify = verify;
    this.#callerHeader = auth.callerHeader?.toLowerCase();
    this.#trusts = trustIn(auth.trustedProxies);
    for (const [name, token] of Object.entries(auth.tokens)) {
      const caller = tokenCaller(name);
      this.#tokens.set(digestOf(token), callerNamed(caller));
      this.#tokenCallers.add(caller);
    }
  }

  get expiring(): boolean {
    return this.#verify !== undefined;
  }

  identify(request: IncomingMessage): Caller | Promise<Caller> {
    const person = this.#person(request);
    const holder = this.#holder(request, person !== undefined);
    if (person === undefined) return holder;
    const onBehalf = ({ name }: Caller) => callerNamed(personCaller(person, name, this.#tokenCallers));
    return holder instanceof Promise ? holder.then(onBehalf) : onBehalf(holder);
  }

  async holderOf(token: string): Promise<Caller | undefined> {
    const named = this.#tokens.get(digestOf(token));
    const validity = named ? undefined : await this.#verify?.(token);
    return validity?.kind === "valid" ? validity.caller : named;
  }

  metadata(request: IncomingMessage): object | undefined {
    const { jwt } = this.#auth;
    return jwt && metadataAt(publicUrl(request, jwt, this.#trusts(request.socket)), jwt);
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
    if (this.#tokens.size === 0 && !this.#verify) {
      if (namesPerson || anonymous) return ANONYMOUS;
      throw this.#refusal(request, `The ${callerHeader} header is required`);
    }
    const authorization = this.#header(request, "authorization");
    if (authorization === undefined && anonymous) return ANONYMOUS;
    const scheme = authorization && BEARER.exec(authorization)?.[0];
    if (!scheme) throw this.#refusal(request, "A bearer token is required");

    const token = authorization.slice(scheme.length);
    const known = this.#verify && this.#jwts.get(signatureOf(token));
    if (known?.token === token) {
      if (Date.now() < known.until) return known.caller;
      // To say this takes no keys, which may be out of reach.
      if (Date.now() >= known.expiresAt) return this.#admit(request, token, EXPIRED);
    }
    const named = this.#tokens.get(digestOf(token));
    if (named !== undefined) return named;
    if (!this.#verify) throw this.#refusal(request, "The bearer token is not valid", "invalid_token");
    return this.#verify(token).then((validity) => this.#admit(request, token, validity));
  }

  #admit(request: IncomingMessage, token: string, validity: Validity): Caller {
    if (validity.kind === "invalid") {
      throw this.#refusal(request, `The bearer token is not valid: ${validity.problem}`, "invalid_token");
    }
    const { caller, expiresAt } = validity;
    this.#jwts.set(signatureOf(token), {
      token,
      caller,
      expiresAt,
      until: Math.min(expiresAt, Date.now() + REMEMBER_MS),
    });
    return caller;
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

  #refusal(
    request: IncomingMessage,
    message: string,
    error?: "invalid_token" | "invalid_request",
  ): BridgeError {
    const { jwt } = this.#auth;
    let challenge = 'Bearer realm="mcp-bridge"';
    if (error) challenge += `, error="${error}"`;
    if (jwt) {
      challenge += `, resource_metadata="${metadataUrl(publicUrl(request, jwt, this.#trusts(request.socket)))}"`;
    }
    // A malformed request is a 400 (RFC 6750, section 3.1): no other token would mend it.
    const reason = error === "invalid_request" ? error : "unauthorized";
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
