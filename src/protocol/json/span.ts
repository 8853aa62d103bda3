/**
 * A large message stays in the buffer that it arrived in. Making a string of it and writing that out
 * would cost two copies, and strings of that size keep the collector busy. Most large arguments and results are never read.
 */

import { byteStringOf, LARGE_BYTES, type Piece, sliceOf } from "./bytes.ts";

/** A stretch of a message: a byte string, or a span that turns into one when it is read. */
export type Stretch = string | Span;

export function pieceOf(stretch: Stretch): Piece {
  return typeof stretch === "string" ? stretch : stretch.piece;
}

/** A long stretch of a message that arrived in a buffer. */
export class Span {
  private constructor(
    /** All spans of a message share this, so that it is held once, in one form or the other. */
    private readonly message: { bytes: Piece },
    private readonly start: number,
    readonly length: number,
  ) {}

  static of(buffer: Buffer): Span {
    return new Span({ bytes: buffer }, 0, buffer.length);
  }

  get piece(): Piece {
    return sliceOf(this.message.bytes, this.start, this.start + this.length);
  }

  /** A short stretch comes as a byte string. */
  slice(start: number, end: number): Stretch {
    const span = new Span(this.message, this.start + start, end - start);
    return span.length < LARGE_BYTES ? byteStringOf(span.piece) : span;
  }

  toString(): string {
    this.message.bytes = byteStringOf(this.message.bytes);
    return byteStringOf(this.piece);
  }
}
