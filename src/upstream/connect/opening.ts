import type { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import type { Era } from "../../protocol/revisions.ts";
import type { Peer } from "../../transport/peer.ts";
import type { Context } from "../context.ts";
import { discover, initialize, initializeUnlessModern, pulse, speaksModern } from "./handshake.ts";

/**
 * A connection that serves no client yet, and what has been said on it.
 *
 * A server of both eras keeps a connection in the era of the first request that it accepts, and then
 * refuses the other era as if it did not speak it. So what was said decides whom the connection can serve.
 */
export class Opening {
  readonly peer: Peer;
  readonly #context: Context;
  /** Undefined if any caller may have it. */
  readonly #caller: string | undefined;
  /** The eras in which the server has accepted a request, or may yet. */
  readonly #entered = new Set<Era>();
  #probe: Promise<Reply> | undefined;
  #probeState: "none" | "unanswered" | "modern" = "none";
  #handshake: { readonly params: Fields; readonly reply: Promise<Reply> } | undefined;

  constructor(context: Context, peer: Peer, caller: string | undefined) {
    this.peer = peer;
    this.#context = context;
    this.#caller = caller;
  }

  /** Whether it can become this caller's connection: a legacy one if there are params, and else a modern one. */
  suits(caller: string | undefined, initializeParams: Fields | undefined): boolean {
    if (!this.peer.open || (this.#caller !== undefined && this.#caller !== caller)) return false;
    if (this.#handshake) return this.#handshake.params.json === initializeParams?.json;
    // Until `initialize` opens a session, HTTP requests have nothing to do with each other.
    return this.peer.channel.kind === "http" || !this.#entered.has(initializeParams ? "modern" : "legacy");
  }

  /** The reply to the probe. Once the server has answered, it is not asked again. */
  probe(): Promise<Reply> {
    this.#probe ??= this.#sendProbe();
    return this.#probe;
  }

  /** The reply to `initialize`. Once the server has accepted, it is not asked again. */
  initialize(params: Fields): Promise<Reply> {
    this.#handshake ??= { params, reply: this.#sendInitialize(params) };
    return this.#handshake.reply;
  }

  /** Asks for a sign of life: in the era that the connection is in, or else in the given one. */
  pulse(otherwise: Era): Promise<Reply> {
    const era = this.#handshake ? "legacy" : ([...this.#entered][0] ?? otherwise);
    this.#entered.add(era);
    return pulse(this.#context, this.peer, era);
  }

  async #sendProbe(): Promise<Reply> {
    this.#entered.add("modern");
    this.#probeState = "unanswered";
    const reply = await discover(this.#context, this.peer);
    this.#probeState = speaksModern(reply) ? "modern" : "none";
    if (reply.failure) this.#probe = undefined;
    else if (!speaksModern(reply)) this.#entered.delete("modern");
    return reply;
  }

  async #sendInitialize(params: Fields): Promise<Reply> {
    const behindProbe = this.#probeState === "unanswered" && this.peer.channel.kind !== "http";
    const reply = await (behindProbe
      ? this.#initializeBehindProbe(params)
      : initialize(this.#context, this.peer, params));
    if (!reply.result) this.#handshake = undefined;
    return reply;
  }

  /** A server of both eras that is still starting must not be put in the legacy one, or it would have to start again. */
  async #initializeBehindProbe(params: Fields): Promise<Reply> {
    const reply = await initializeUnlessModern(this.#context, this.peer, params);
    return reply.error && !reply.failure && this.#probeState !== "modern"
      ? initialize(this.#context, this.peer, params)
      : reply;
  }
}
