// The stream of a link is a row of frames: a head of fixed width, and then a payload.
import { WIRE } from "../../protocol/json/bytes.ts";

export const Kind = { request: "Q", cancel: "C", message: "M", answer: "A", failure: "F" } as const;

const RADIX = 36;
const EXCHANGE_DIGITS = 10;
const LENGTH_DIGITS = 6;
const LENGTH_AT = 1 + EXCHANGE_DIGITS;
const HEAD_BYTES = LENGTH_AT + LENGTH_DIGITS;

export interface Frame {
  readonly kind: string;
  readonly exchange: number;
  readonly payload: string;
}

const digits = (value: number, width: number) => value.toString(RADIX).padStart(width, "0");

export function formatFrame({ kind, exchange, payload }: Frame): string {
  return kind + digits(exchange, EXCHANGE_DIGITS) + digits(payload.length, LENGTH_DIGITS) + payload;
}

export class FrameReader {
  #chunks: Buffer[] = [];
  #missing = HEAD_BYTES;

  /**
   * The frames that a chunk completes. Payloads are copies, so that keeping one does not keep its
   * neighbours.
   */
  read(chunk: Buffer): Frame[] {
    if (chunk.length === 0) return [];
    this.#chunks.push(chunk);
    this.#missing -= chunk.length;
    if (this.#missing > 0) return [];

    const bytes = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    const frames: Frame[] = [];
    let start = 0;
    let end = HEAD_BYTES;
    while (end <= bytes.length) {
      const head = bytes.toString(WIRE, start, end);
      end += Number.parseInt(head.slice(LENGTH_AT), RADIX);
      if (end > bytes.length) break;
      frames.push({
        kind: head.charAt(0),
        exchange: Number.parseInt(head.slice(1, LENGTH_AT), RADIX),
        payload: bytes.toString(WIRE, start + HEAD_BYTES, end),
      });
      start = end;
      end += HEAD_BYTES;
    }
    this.#chunks = start < bytes.length ? [bytes.subarray(start)] : [];
    this.#missing = end - bytes.length;
    return frames;
  }
}
