import type { Caller } from "../../../protocol/call.ts";
import { BridgeError } from "../../../protocol/errors.ts";
import type { Credentials, Refusal } from "../../../transport/channel.ts";
import { OAuthCredentials } from "../credentials.ts";
import { oauthFailure } from "../failure.ts";
import { type Logins, PerCaller } from "../logins.ts";
import type { SubjectToken } from "../provider/client.ts";
import { clusterStore } from "../storage/cluster-store.ts";
import { type CredentialStore, NO_STORE } from "../storage/store.ts";
import { storeIdOf, type VaultOptions } from "../storage/vault.ts";

const VERSION = 1;
/** Stands in for the refusal that a server which also serves anonymous requests would never send. */
const FIRST_REQUEST: Refusal = { status: 401, challenge: undefined, sent: undefined, attempt: 1 };

/** Each caller's JWT is exchanged for a token toward the server (RFC 8693). Nobody has to log in. */
export class TokenExchange implements Logins {
  readonly #name: string;
  readonly #callers: PerCaller<ExchangedCredentials>;

  constructor(options: VaultOptions) {
    this.#name = options.name;
    this.#callers = new PerCaller((caller) => new ExchangedCredentials({ ...options, caller }));
  }

  credentials(caller: string | undefined): Credentials | undefined {
    return caller === undefined ? undefined : this.#callers.of(caller);
  }

  ready({ name, token, claims }: Caller): true | Promise<boolean> {
    if (token === undefined) return Promise.reject(needsJwt(this.#name));
    return (
      this.#callers
        .of(name)
        .present(token, Number(claims.exp) * 1000)
        ?.then(() => true) ?? true
    );
  }

  /** The caller's name says who it is toward the server. */
  async digest(): Promise<string> {
    return "exchanged";
  }
}

class ExchangedCredentials implements Credentials {
  readonly #name: string;
  readonly #credentials: OAuthCredentials;
  /** The caller's session may be on a replica that none of its requests reach directly. */
  readonly #shared: CredentialStore;
  #latest: SubjectToken | undefined;
  #sharedUntil = 0;
  #sharing: Promise<void> | undefined;

  constructor(options: VaultOptions) {
    const { name, cluster, credentialsKey } = options;
    this.#name = name;
    this.#credentials = new OAuthCredentials({
      ...options,
      interactive: false,
      subjectToken: () => this.#subject(),
    });
    this.#shared =
      cluster.shared && credentialsKey !== undefined
        ? clusterStore(`${storeIdOf(options)}:jwt`, cluster, credentialsKey)
        : NO_STORE;
  }

  /** Takes note of the JWT of a request. The request goes on once the other replicas can have it too. */
  present(token: string, expiresAt: number): Promise<void> | undefined {
    if (token === this.#latest?.token) return this.#sharing;
    this.#latest = { token, expiresAt };
    if (expiresAt <= this.#sharedUntil) return this.#sharing;
    const text = JSON.stringify({ version: VERSION, token, expiresAt });
    const sharedUntil = (time: number) => {
      this.#sharedUntil = time;
      this.#sharing = undefined;
    };
    // While Redis is away no call is relayed either, so this replica's own copy is enough.
    this.#sharing = this.#shared.write(text, expiresAt - Date.now()).then(
      () => sharedUntil(expiresAt),
      () => sharedUntil(0),
    );
    return this.#sharing;
  }

  authorization(): ReturnType<Credentials["authorization"]> {
    return this.#credentials.vault.grant ? this.#credentials.authorization() : this.#first();
  }

  recover(refusal: Refusal): Promise<boolean> {
    return this.#credentials.recover(refusal);
  }

  async #first(): Promise<string | undefined> {
    if (await this.#credentials.recover(FIRST_REQUEST)) return this.#credentials.authorization();
    throw oauthFailure(this.#name, new Error("the issuer has no metadata; set oauth.metadataUrl"));
  }

  /** Of the JWTs that this replica and the others have seen, the one that lasts longest. */
  async #subject(): Promise<SubjectToken> {
    const record = JSON.parse((await this.#shared.read().catch(() => undefined)) ?? "{}");
    const newer = record.version === VERSION && record.expiresAt > (this.#latest?.expiresAt ?? 0);
    const subject: SubjectToken | undefined = newer ? record : this.#latest;
    if (!subject) throw needsJwt(this.#name);
    return subject;
  }
}

function needsJwt(name: string): BridgeError {
  return new BridgeError(
    "login_required",
    `${name} is reached with the caller's own JWT, and this caller has none`,
  );
}
