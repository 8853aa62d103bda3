import type { Readable, Writable } from "node:stream";
import { messageIn, type Piece, WIRE } from "../../protocol/json/bytes.ts";
import { joined, type Sink } from "../outbox.ts";
import { EDGE_BYTES } from "../recover-id.ts";

const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;
const BOM = "\xef\xbb\xbf";
const VISIBLE = /[^ \t\r]/;

export interface LineEvents {
  /** A line that is not blank, without its line break or a byte order mark. */
  read(line: Piece): void;
  /** The two ends of a line over the limit. What lay between them was never kept. */
  oversized(head: string, tail: string): void;
}

/** Splits a stream into lines, in linear time. The last one needs no line break. */
export function readLines(input: Readable, limit: number, events: LineEvents): void {
  /** The line so far; once it has a `head`, only its tail. */
  let parts: Buffer[] = [];
  let length = 0;
  let head: string | undefined;

  const emit = (line: Piece) => {
    const content = withoutBom(line);
    if (typeof content !== "string" || content.startsWith("{") || VISIBLE.test(content)) events.read(content);
  };

  const append = (part: Buffer) => {
    parts.push(part);
    length += part.length;
    if (length <= limit) return;
    head ??= Buffer.concat(parts, Math.min(length, EDGE_BYTES)).toString(WIRE);
    parts = [tailOf(Buffer.concat(parts.slice(-EDGE_BYTES).map(tailOf)))];
  };

  const finish = () => {
    const start = head;
    const bytes = Buffer.concat(parts);
    parts = [];
    length = 0;
    head = undefined;
    if (start !== undefined) events.oversized(withoutBom(start), bytes.toString(WIRE));
    else emit(messageIn(bytes.subarray(0, contentEnd(bytes, bytes.length))));
  };

  input.on("data", (chunk: Buffer) => {
    let start = 0;
    for (let end = chunk.indexOf(LINE_FEED); end >= 0; end = chunk.indexOf(LINE_FEED, start)) {
      if (length === 0 && end - start <= limit) {
        // A string for each line, since a slice of the chunk would keep its neighbours alive.
        emit(chunk.toString(WIRE, start, contentEnd(chunk, end)));
      } else {
        append(chunk.subarray(start, end));
        finish();
      }
      start = end + 1;
    }
    if (start < chunk.length) append(chunk.subarray(start));
  });
  input.on("end", finish);
}

/** Writes each message as a line. */
export function lineSink(output: Writable): Sink {
  return (pieces, whole, done) => output.write(joined(whole ? [...pieces, ""] : pieces, "\n"), WIRE, done);
}

export function withoutBom<Bytes extends Piece>(bytes: Bytes): Bytes | string {
  return typeof bytes === "string" && bytes.startsWith(BOM) ? bytes.slice(BOM.length) : bytes;
}

/** Where a line ends, if it has a carriage return before its line feed. */
function contentEnd(bytes: Buffer, lineFeed: number): number {
  return bytes[lineFeed - 1] === CARRIAGE_RETURN ? lineFeed - 1 : lineFeed;
}

function tailOf(part: Buffer): Buffer {
  return part.subarray(-EDGE_BYTES);
}
