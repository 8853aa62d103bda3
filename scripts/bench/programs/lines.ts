// Line framing for the server and the relay, with one write for each turn of the event loop.
import type { Readable, Writable } from "node:stream";

export type Parts = readonly (string | Buffer)[];

export function readLines(input: Readable, onLine: (line: Buffer) => void): void {
  let pieces: Buffer[] = [];
  input.on("data", (chunk: Buffer) => {
    let start = 0;
    for (let end = chunk.indexOf(10); end >= 0; end = chunk.indexOf(10, start)) {
      const last = chunk.subarray(start, end);
      const line = pieces.length === 0 ? last : Buffer.concat([...pieces, last]);
      pieces = [];
      start = end + 1;
      onLine(line);
    }
    if (start < chunk.length) pieces.push(chunk.subarray(start));
  });
}

export function lineWriter(output: Writable): (parts: Parts) => void {
  return (parts) => {
    if (!output.writableCorked) {
      output.cork();
      setImmediate(() => output.uncork());
    }
    for (const part of parts) output.write(part);
    output.write("\n");
  };
}

export function readBody(input: Readable, onBody: (body: Buffer) => void): void {
  const chunks: Buffer[] = [];
  input.on("data", (chunk: Buffer) => chunks.push(chunk));
  input.on("end", () => onBody(chunks.length === 1 && chunks[0] ? chunks[0] : Buffer.concat(chunks)));
}
