import type { Readable, Writable } from "node:stream";
import { WIRE } from "../protocol/json.ts";
import { EDGE_BYTES } from "./glimpse.ts";
import type { Sink } from "./outbox.ts";

const LINE_FEED = 0x0a;
const BOM = "\xef\xbb\xbf";
const VISIBLE = /[^ \t\r]/;

export interface LineEvents {
  /** A line that is not blank, as a byte string, without its line break or a byte order mark. */
  read(line: string): void;
  /** The two ends of a line over the limit. What lay between them was never kept. */
  oversized(head: string, tail: string): void;
}

/** Splits a stream into lines, in linear time. The last one needs no line break. */
export function readLines(input: Readable, limit: number, events: LineEvents): void {
  /** The line so far; once it has a `head`, only its tail. */
  let line = "";
  let head: string | undefined;

  const append = (piece: string) => {
    // The copy lets go of the line that the slice points into.
    if (head === undefined && line.length + piece.length > limit) {
      head = structuredClone((line + piece).slice(0, EDGE_BYTES));
    }
    line = head === undefined ? line + piece : line.slice(-EDGE_BYTES) + piece;
  };

  const finish = () => {
    const start = head;
    const bytes = line.endsWith("\r") ? line.slice(0, -1) : line;
    line = "";
    head = undefined;
    if (start !== undefined) return events.oversized(withoutBom(start), bytes);
    const content = withoutBom(bytes);
    if (content.startsWith("{") || VISIBLE.test(content)) events.read(content);
  };

  input.on("data", (chunk: Buffer) => {
    for (let start = 0; start < chunk.length; ) {
      const found = chunk.indexOf(LINE_FEED, start);
      const end = found < 0 ? chunk.length : found;
      // A string for each line, since a slice of the chunk would keep its neighbours alive.
      append(chunk.toString(WIRE, start, end));
      if (found >= 0) finish();
      start = end + 1;
    }
  });
  input.on("end", finish);
}

/** Writes each message as a line. */
export function lineSink(output: Writable): Sink {
  return (pieces, whole, done) => output.write(pieces.join("\n") + (whole ? "\n" : ""), WIRE, done);
}

function withoutBom(bytes: string): string {
  return bytes.startsWith(BOM) ? bytes.slice(BOM.length) : bytes;
}
