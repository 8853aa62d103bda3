import type { Caller } from "../protocol/call.ts";
import { BridgeError } from "../protocol/errors.ts";
import { keyFromPassphrase, sealText, unsealText } from "./seal.ts";

type Secrets = Partial<Pick<Caller, "token" | "credential">>;

/** Encrypts a caller's JWT and forwarded headers for the way to another replica, which leads through Redis. */
export class CallerSeal {
  readonly #credentialsKey: string | undefined;
  #derived: Promise<Buffer> | undefined;

  constructor(credentialsKey: string | undefined) {
    this.#credentialsKey = credentialsKey;
  }

  /** Undefined if there is nothing to seal, or no key. The settings demand one wherever a server needs these. */
  async seal({ token, credential }: Secrets): Promise<string | undefined> {
    const key = (token ?? credential) && (await this.#key());
    return key ? sealText(JSON.stringify({ token, credential }), key) : undefined;
  }

  async unseal(sealed: string | null | undefined): Promise<Secrets> {
    if (!sealed) return {};
    const key = await this.#key();
    const text = key && unsealText(sealed, key);
    if (text === undefined)
      throw new BridgeError("store_unavailable", "The replicas do not have the same credentialsKey");
    return JSON.parse(text);
  }

  #key(): Promise<Buffer> | undefined {
    if (this.#credentialsKey !== undefined)
      this.#derived ??= keyFromPassphrase(this.#credentialsKey, "callers:v1");
    return this.#derived;
  }
}
