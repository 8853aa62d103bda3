/**
 * One end of a stream of frames between two replicas. It delivers them in order, or it breaks for good.
 *
 * - Every packet says where it belongs in the stream, so a lost one shows at the next. Nothing is sent again.
 * - Both ends send a packet at each tick, and an end that hears none for `SILENCE_MS` gives up.
 * - Every packet echoes the last reading of the recipient's clock that its sender saw. The sender cannot have
 *   given up within `SILENCE_MS` of that reading, and a packet that comes later breaks the link unread. So a
 *   late request never runs, and no two clocks need agree.
 * - At most a window of bytes is on its way. The rest waits here, not in Redis.
 */
import type { Carrier, Header } from "./carrier.ts";
import { type Frame, FrameReader, formatFrame } from "./frames.ts";

export const TICK_MS = 500;
const SILENCE_MS = 3000;
const PACKET_BYTES = 1024 * 1024;
const WINDOW_BYTES = 4 * PACKET_BYTES;
const BACKLOG_BYTES = 512 * PACKET_BYTES;

/** What a link serves. */
export interface LinkUser {
  opened?(): void;
  frame(frame: Frame): void;
  /** The other end has not read, and never will read, past the position `reached`. */
  broken(cause: string, reached: number): void;
}

type State =
  | { readonly kind: "knocking" }
  | { readonly kind: "opening"; readonly heardAt: number }
  | { readonly kind: "open"; readonly heardAt: number; readonly echo: number | undefined }
  | { readonly kind: "broken" };

const now = () => Math.floor(performance.now());

export class RelayLink {
  readonly #carrier: Carrier;
  readonly #peer: string;
  readonly #remote: number;
  readonly #user: LinkUser;
  readonly #reader = new FrameReader();
  /** The bodies of the packets to come. */
  readonly #backlog: string[] = [];
  #state: State = { kind: "knocking" };
  #flushing: NodeJS.Immediate | undefined;
  // Positions in the outgoing stream.
  #written = 0;
  #sent = 0;
  #acknowledged = 0;
  // Positions in the incoming stream.
  #received = 0;
  #reported = 0;

  constructor(carrier: Carrier, peer: string, number: number, user: LinkUser) {
    this.#carrier = carrier;
    this.#peer = peer;
    this.#remote = -number;
    this.#user = user;
  }

  get state(): State["kind"] {
    return this.#state.kind;
  }

  /** Whether so much waits for the other end that no payload may be added. */
  get congested(): boolean {
    return this.#written - this.#sent > BACKLOG_BYTES;
  }

  /** Asks the other replica for its end. Rejects if the carrier does. */
  async dial(): Promise<void> {
    const heard = await this.#carrier.knock(this.#peer, { kind: "open", link: this.#remote });
    if (!heard) this.#break("it is gone", 0);
    else if (this.#state.kind === "knocking") this.#state = { kind: "opening", heardAt: now() };
  }

  /** Sends a frame with the others of this turn of the event loop, and returns the position of its end. */
  write(frame: Frame): number {
    const bytes = formatFrame(frame);
    let rest = (this.#backlog.pop() ?? "") + bytes;
    for (; rest.length > PACKET_BYTES; rest = rest.slice(PACKET_BYTES)) {
      this.#backlog.push(rest.slice(0, PACKET_BYTES));
    }
    this.#backlog.push(rest);
    this.#flushSoon();
    this.#written += bytes.length;
    return this.#written;
  }

  receive(header: Header, body: Buffer): void {
    if (header.kind === "close") {
      this.#break("it closed the link", header.received ?? this.#sent);
    } else if (header.kind === "open") {
      this.#state = { kind: "open", heardAt: now(), echo: undefined };
      this.#send("");
    } else if (header.offset !== this.#received) {
      this.close("a message was lost");
    } else if (header.echo !== undefined && now() - header.echo >= SILENCE_MS) {
      this.close("a message came too late");
    } else {
      this.#accept(header, body);
    }
  }

  tick(): void {
    const state = this.#state;
    if ("heardAt" in state && now() - state.heardAt > SILENCE_MS) this.close("it stopped answering");
    else if (!this.flush()) this.#send("");
  }

  /** Sends what the window allows, and returns whether that was anything. */
  flush(): boolean {
    const before = this.#sent;
    while (!this.#carrier.error && this.#sent - this.#acknowledged < WINDOW_BYTES) {
      const body = this.#backlog.shift();
      if (body === undefined) break;
      this.#send(body);
    }
    return this.#sent > before;
  }

  /** Breaks the link, and tells the other end if it can. */
  close(cause: string): void {
    if (this.#state.kind === "broken") return;
    const header = { kind: "close", link: this.#remote, received: this.#received } as const;
    this.#carrier.send(this.#peer, header, "").catch(() => {});
    this.#break(cause, this.#sent);
  }

  #accept(header: Header & { kind: "data" }, body: Buffer): void {
    const opened = this.#state.kind !== "open";
    this.#state = { kind: "open", heardAt: now(), echo: header.clock };
    this.#acknowledged = header.received;
    this.#received += body.length;
    if (opened) this.#user.opened?.();
    for (const frame of this.#reader.read(body)) this.#user.frame(frame);
    if (this.#backlog.length > 0 || this.#owesReceipt) this.#flushSoon();
  }

  get #owesReceipt(): boolean {
    return this.#received - this.#reported >= PACKET_BYTES;
  }

  #flushSoon(): void {
    this.#flushing ??= setImmediate(() => {
      this.#flushing = undefined;
      if (!this.flush() && this.#owesReceipt) this.#send("");
    });
  }

  #send(body: string): void {
    if (this.#state.kind !== "open" || this.#carrier.error) return;
    const offset = this.#sent;
    const { echo } = this.#state;
    const header = {
      kind: "data",
      link: this.#remote,
      offset,
      received: this.#received,
      clock: now(),
      echo,
    } as const;
    this.#sent += body.length;
    this.#reported = this.#received;
    this.#carrier.send(this.#peer, header, body).then(
      (heard) => heard || this.#break("it is not listening", offset),
      // The packet may yet arrive in time. If it does not, the gap or the silence breaks the link.
      () => {},
    );
  }

  #break(cause: string, reached: number): void {
    if (this.#state.kind === "broken") return;
    this.#state = { kind: "broken" };
    this.#backlog.length = 0;
    this.#user.broken(cause, reached);
  }
}
