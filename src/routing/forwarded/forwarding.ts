/** `forwardHeaders`, from a client's HTTP request to its seat. upstream/seats.ts says what a seat is. */

import type { IncomingHttpHeaders } from "node:http";
import {
  type Call,
  type Caller,
  type Credential,
  type LegacyClient,
  LOCAL_CALLER,
} from "../../protocol/call.ts";
import { newHandle } from "../../upstream/handles.ts";
import { keyOf, type Seats, seatOf } from "../../upstream/seats.ts";
import { maySucceed } from "../../upstream/subject.ts";
import type { Server } from "../server.ts";
import type { Stage } from "../stage.ts";
import { keyIn, sendUnmarked } from "./handles.ts";

export class Forwarding {
  /** The server's URL. */
  readonly url: URL;
  /** The headers that are forwarded, in lower case. */
  readonly names: readonly string[];
  readonly #server: Server;
  readonly #seats: Seats;
  /** By the credential's key. */
  readonly #trials = new Map<string, Promise<Credential>>();
  readonly #sessionSeats = new WeakMap<LegacyClient, string>();

  /** Undefined for a server without `forwardHeaders`. */
  static of(server: Server): Forwarding | undefined {
    const { seats, settings } = server.context;
    const { target, forwardHeaders = [] } = settings;
    return seats && target.kind === "url"
      ? new Forwarding(new URL(target.url), forwardHeaders, server, seats)
      : undefined;
  }

  private constructor(url: URL, names: readonly string[], server: Server, seats: Seats) {
    this.url = url;
    this.names = names;
    this.#server = server;
    this.#seats = seats;
  }

  /** The caller with the credential that its request has. It must not be served before `verify` has passed it. */
  withCredential(caller: Caller, sent: IncomingHttpHeaders): Caller {
    const headers = Object.fromEntries(this.names.map((name) => [name, sent[name]?.toString()]));
    const key = keyOf(caller.name, headers);
    const credential = this.#seats.accepted(key) ?? {
      holder: caller.name,
      headers,
      key,
      seat: seatOf(caller.name, key),
    };
    return { ...caller, credential };
  }

  /**
   * Tries a new credential on the server, so that it holds nothing and evicts nobody unless the server accepts it.
   * It rejects with the server's 401 or 403.
   */
  async verify({ credential }: Caller): Promise<void> {
    if (credential && !this.#seats.accepted(credential.key)) await this.#try(credential);
  }

  /** Without `auth`, callers are counted and logged by their credentials. */
  named(call: Call): Call {
    return call.caller.name === LOCAL_CALLER ? { ...call, caller: onOwnSeat(call.caller) } : call;
  }

  /** The last stage: it puts a modern client's request on its seat. A legacy client's session has one already. */
  readonly seat: Stage = async (call, next) => {
    const { credential } = call.caller;
    if (!credential || call.session) return next(call);
    this.#seats.open(credential.seat, credential);
    const own = { ...call, caller: onOwnSeat(call.caller) };
    const era = this.#server.knownEra(own) ?? (await this.#server.eraFor(own));
    // A modern server makes its own handles, and decides for itself who may use them.
    if (era === "modern") return next(own);
    const key = keyIn(call) ?? credential.key;
    const caller = {
      ...call.caller,
      name: key === credential.key ? credential.seat : seatOf(credential.holder, key),
    };
    return sendUnmarked({ ...call, caller }, key, next);
  };

  /** A legacy client, as its own session on a legacy server sees it: on one seat, whatever its credential. */
  forPipe(client: LegacyClient): LegacyClient {
    const { name, credential } = client.caller;
    const seat = `${name}/${newHandle()}`;
    this.#sessionSeats.set(client, seat);
    if (credential) this.#seats.give(seat, credential);
    return withCaller(client, () => ({ ...client.caller, name: seat }));
  }

  /** A legacy client, as a modern server sees it: each request is on the seat of its latest credential. */
  forTranslation(client: LegacyClient): LegacyClient {
    return withCaller(client, () => onOwnSeat(client.caller));
  }

  /**
   * Lets a legacy client's session go on with the credential of its latest request. It is false if that is somebody
   * else's, or the server does not know the session by it. A request that is `blind` gets its HTTP status before the
   * server has seen it, so even the same credential is tried again: it may have expired.
   */
  async follow(client: LegacyClient, credential: Credential, blind: boolean): Promise<boolean> {
    if (!maySucceed(client.caller.credential, credential)) return false;
    const seat = this.#sessionSeats.get(client);
    if (!blind && (seat === undefined || this.#seats.credentialOn(seat)?.key === credential.key)) return true;
    const verdict = seat === undefined ? "no session" : await this.#server.tryOnSeat(seat, credential);
    if (verdict === "lost") return false;
    if (verdict === "no session" && blind) await this.#try(credential);
    if (seat !== undefined) this.#seats.give(seat, credential);
    return true;
  }

  #try(credential: Credential): Promise<Credential> {
    const { key } = credential;
    const trial =
      this.#trials.get(key) ??
      this.#server.connector
        .tryHandshake(this.#seats.forwarded(() => credential))
        .then(() => this.#seats.accept(credential))
        .finally(() => this.#trials.delete(key));
    this.#trials.set(key, trial);
    return trial;
  }
}

function onOwnSeat(caller: Caller): Caller {
  return caller.credential ? { ...caller, name: caller.credential.seat } : caller;
}

function withCaller(client: LegacyClient, caller: () => Caller): LegacyClient {
  return {
    get caller() {
      return caller();
    },
    get hasStream() {
      return client.hasStream;
    },
    get leftAt() {
      return client.leftAt;
    },
    get loopback() {
      return client.loopback;
    },
    ask: (...request) => client.ask(...request),
    notify: (...message) => client.notify(...message),
    end: () => client.end(),
  };
}
