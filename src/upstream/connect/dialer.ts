import { targetFor } from "../../config/target.ts";
import { dial } from "../../transport/dial.ts";
import { Peer } from "../../transport/peer.ts";
import { type Context, closedByBridge } from "../context.ts";
import { UNATTENDED } from "./handshake.ts";
import { SlowStarts } from "./slow-starts.ts";

/** Starts the connections to one server, and sees that all of them end. */
export class Dialer {
  readonly #context: Context;
  readonly #stop = new AbortController();
  /** Whose each is, until its process has gone. */
  readonly #peers = new Map<Peer, string | undefined>();
  readonly #slowStarts: SlowStarts;
  /** Their end is the bridge's doing, and no fault of the server's. */
  readonly #hungUp = new WeakSet<Peer>();
  #noise = 0;

  constructor(context: Context) {
    this.#context = context;
    this.#slowStarts = new SlowStarts(context);
  }

  /** Aborts when it is closed. */
  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  get noise(): number {
    return this.#noise;
  }

  get peers(): Peer[] {
    return [...this.#peers.keys()].filter((peer) => peer.open);
  }

  peersOf(caller: string): Peer[] {
    return [...this.#peers].flatMap(([peer, owner]) => (owner === caller && peer.open ? peer : []));
  }

  /** `caller` is undefined for a connection that is nobody's in particular. */
  async dial(
    caller: string | undefined,
    forwarded = this.#context.seats?.forwardedOn(caller),
  ): Promise<Peer> {
    const { name, settings, log, limits, notes, logins } = this.#context;
    // Some servers lock a file or a port, so a process does not start while the one that it replaces is ending.
    for (const [peer, owner] of settings.target.kind === "command" ? [...this.#peers] : []) {
      if (!peer.open && (owner === undefined || owner === caller)) await peer.channel.close();
    }
    this.signal.throwIfAborted();
    if (this.#slowStarts.givenUp) throw this.#slowStarts.givenUp;
    const credentials = logins?.credentials(caller);
    const options = {
      name,
      log,
      limits,
      credentials,
      forwarded,
      onNoise: () => this.#noise++,
      onStderr: notes.keepStderr,
    };
    const peer = new Peer(await dial(targetFor(settings.target, caller ?? ""), options), UNATTENDED);
    this.#peers.set(peer, caller);
    this.#slowStarts.watch(peer);
    void peer.ended.then((cause) => this.#hungUp.has(peer) || notes.failed(cause));
    void peer.ended.then(() => peer.channel.close()).then(() => this.#peers.delete(peer));
    if (this.signal.aborted) await this.drop(peer, this.signal.reason);
    return peer;
  }

  hangUp(peer: Peer): Promise<void> {
    this.#hungUp.add(peer);
    return peer.close(closedByBridge(this.#context));
  }

  async drop(peer: Peer, error: unknown): Promise<never> {
    await this.hangUp(peer);
    throw error;
  }

  drain(): void {
    this.#slowStarts.drain();
  }

  async close(): Promise<void> {
    this.#stop.abort(closedByBridge(this.#context));
    await Promise.all([...this.#peers.keys()].map((peer) => this.hangUp(peer)));
  }
}
