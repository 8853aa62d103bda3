import { byteStringOf, type Piece, sliceOf } from "../protocol/json/bytes.ts";
import type { Pieces } from "../protocol/message.ts";

/** Writes the pieces in one system call. Each is the end of a message, except the last if not `whole`. */
export type Sink = (pieces: Pieces, whole: boolean, done: () => void) => void;

/** The pieces as one. A lone buffer, such as a slice of a large result, is not copied. */
export function joined(pieces: Pieces, separator = ""): Piece {
  return pieces.length === 1 ? (pieces[0] as Piece) : pieces.map(byteStringOf).join(separator);
}

/** A long message goes out in slices, so that a slow reader's progress shows. */
const SLICE_BYTES = 256 * 1024;

interface Queued {
  bytes: Piece;
  /** Its length before any of it was written. */
  readonly size: number;
  readonly endsMessage: boolean;
}

/**
 * The messages that wait for one reader. They leave together once the event loop has run all its I/O
 * callbacks, which gathers the requests of many sockets, and costs a lone request no wait.
 */
export class Outbox {
  /** Bytes that the system has not taken yet. */
  backlog = 0;
  /** Bytes that the system has taken so far. */
  written = 0;
  /** The memory in use. It exceeds the backlog, since a piece is freed only as a whole. */
  kept = 0;
  #queue: Queued[] = [];
  #longest = 0;
  /** Set while there is no sink yet, a flush is due or a write is under way. */
  #busy = true;
  #sink: Sink | undefined;
  #onDrained: (() => void)[] = [];

  constructor(private readonly bufferedBytes: number) {}

  /** The reader is further behind than any burst explains. */
  get overflowing(): boolean {
    return this.backlog > 16 * this.bufferedBytes + 4 * this.#longest;
  }

  /** Until this is called, messages wait. */
  connect(sink: Sink): void {
    this.#sink = sink;
    this.#flush();
  }

  /** Takes one message. */
  push(pieces: Pieces): void {
    const before = this.backlog;
    pieces.forEach((bytes, at) => {
      this.#queue.push({ bytes, size: bytes.length, endsMessage: at === pieces.length - 1 });
      this.backlog += bytes.length;
      this.kept += bytes.length;
    });
    this.#longest = Math.max(this.#longest, this.backlog - before);
    if (this.#busy) return;
    this.#busy = true;
    setImmediate(this.#flush);
  }

  /** Resolves when all has been written or discarded. */
  drained(): Promise<void> {
    return this.backlog === 0 ? Promise.resolve() : new Promise((resolve) => this.#onDrained.push(resolve));
  }

  discard(): void {
    this.#queue = [];
    this.backlog = 0;
    this.kept = 0;
    this.#longest = 0;
    if (this.#onDrained.length > 0) for (const resolve of this.#onDrained.splice(0)) resolve();
  }

  readonly #flush = (): void => {
    if (this.#queue.length === 0) {
      this.#busy = false;
      this.discard();
      return;
    }
    const pieces: Piece[] = [];
    let size = 0;
    let taken = 0;
    let whole = true;
    for (const piece of this.#queue) {
      if (!whole || size === SLICE_BYTES) break;
      const slice = sliceOf(piece.bytes, 0, SLICE_BYTES - size);
      pieces.push(slice);
      size += slice.length;
      piece.bytes = sliceOf(piece.bytes, slice.length);
      if (piece.bytes.length === 0) taken++;
      whole = piece.bytes.length === 0 && piece.endsMessage;
    }
    for (const piece of this.#queue.splice(0, taken)) this.kept -= piece.size;
    this.#sink?.(pieces, whole, () => {
      this.backlog = Math.max(0, this.backlog - size);
      this.written += size;
      this.#flush();
    });
  };
}
