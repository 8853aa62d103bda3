/**
 * Toward a server with `forwardHeaders`, sessions, caches and handles belong to a seat, which stands in for the
 * caller. A seat has one credential at a time, and all its connections send that. Each credential has a seat of
 * its own, and so has each legacy client's session. A refreshed token can take over an older one's seat.
 */

import { hash } from "node:crypto";
import { filledFor } from "../config/target.ts";
import { bytesOf, type Credential, senderOf } from "../protocol/call.ts";
import { type ErrorDetails, serverFault } from "../protocol/errors.ts";
import { sizedCache } from "../runtime/sized-cache.ts";
import type { Forwarded } from "../transport/channel.ts";

/** A seat or a credential that is forgotten costs one more question to the server. */
const KEPT_BYTES = 32 * 1024 * 1024;
/** So that a revoked token does not go on reading what is cached for it. */
const ACCEPTED_MS = 300_000;

export class Seats {
  readonly #server: string;
  readonly #headers: Readonly<Record<string, string>>;
  readonly #bySeat = sizedCache(KEPT_BYTES, bytesOf);
  /** Until when each credential counts as accepted, by its key. */
  readonly #accepted = sizedCache<{ readonly credential: Credential; readonly until: number }>(
    KEPT_BYTES,
    ({ credential }) => bytesOf(credential),
  );

  /** `headers` are those of the server's own settings. */
  constructor(server: string, headers: Readonly<Record<string, string>>) {
    this.#server = server;
    this.#headers = headers;
  }

  /** The credential with this key, if the server has lately accepted it. */
  accepted(key: string): Credential | undefined {
    const known = this.#accepted.get(key);
    return known && performance.now() < known.until ? known.credential : undefined;
  }

  accept(credential: Credential): Credential {
    this.#accepted.set(credential.key, { credential, until: performance.now() + ACCEPTED_MS });
    return credential;
  }

  /** Puts a credential on a seat that has none yet. */
  open(seat: string, credential: Credential): void {
    if (!this.#bySeat.get(seat)) this.give(seat, credential);
  }

  credentialOn(seat: string): Credential | undefined {
    return this.#bySeat.get(seat);
  }

  give(seat: string, credential: Credential): void {
    this.#bySeat.set(seat, credential);
  }

  /** What a connection of this seat sends, now and after any refresh. */
  forwardedOn(seat: string | undefined): Forwarded {
    let credential: Credential | undefined;
    return this.forwarded(() => {
      credential = this.#bySeat.get(seat ?? "") ?? credential;
      return credential;
    });
  }

  forwarded(current: () => Credential | undefined): Forwarded {
    return {
      headers: () => {
        const credential = current();
        return credential ? { ...filledFor(senderOf(credential), this.#headers), ...credential.headers } : {};
      },
      denial: (status, challenge) => {
        if (status === 401) this.#accepted.delete(current()?.key ?? "");
        const details: ErrorDetails = {
          retryable: status === 401,
          headers: challenge ? { "WWW-Authenticate": challenge } : {},
        };
        const did = `refused this client's credentials with HTTP ${status}`;
        return serverFault(this.#server, status === 401 ? "unauthorized" : "forbidden", did, details);
      },
    };
  }
}

/** Tells one caller's headers from any others. Only their sender and the handles that it was given have it. */
export function keyOf(holder: string, headers: Credential["headers"]): string {
  return hash("sha256", JSON.stringify([holder, headers]), "base64url").slice(0, 24);
}

/** The name of the seat that a key stands for. The key cannot be had from it, so it may be logged. */
export function seatOf(holder: string, key: string): string {
  return `${holder}/${hash("sha256", key).slice(0, 24)}`;
}
