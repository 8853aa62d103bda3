import type { Transform } from "node:stream";
import zlib from "node:zlib";

/** As in `fetch`. Each further layer would multiply the work that a small body can cause. */
const MAX_CODINGS = 5;

// An event stream may stop anywhere, so a missing trailer is no fault.
const ZLIB = { finishFlush: zlib.constants.Z_SYNC_FLUSH, chunkSize: 64 * 1024 };
const BROTLI = { ...ZLIB, finishFlush: zlib.constants.BROTLI_OPERATION_FLUSH };
const { createZstdDecompress } = zlib as { createZstdDecompress?: () => Transform };

/** `start` is how the encoded bytes begin, if that is known. Node has zstd from 22.15 on. */
const DECODERS = new Map<string, ((start: Buffer | undefined) => Transform) | undefined>([
  ["gzip", () => zlib.createGunzip(ZLIB)],
  ["x-gzip", () => zlib.createGunzip(ZLIB)],
  ["br", () => zlib.createBrotliDecompress(BROTLI)],
  ["zstd", createZstdDecompress && (() => createZstdDecompress())],
  // Some servers leave out zlib's header, whose first byte ends in 8.
  [
    "deflate",
    (start) => ((start?.[0] ?? 8) % 16 === 8 ? zlib.createInflate(ZLIB) : zlib.createInflateRaw(ZLIB)),
  ],
]);

export interface Decoded {
  data(chunk: Buffer): void;
  end(): void;
  /** `did` says what the server did. */
  broken(did: string): void;
}

/** Undoes a response's `Content-Encoding`, whether or not the request asked for it. */
export class Decoder {
  /** Made at the first chunk, the outermost coding first. */
  #stages: Transform[] = [];

  private constructor(
    private readonly codings: readonly string[],
    private readonly decoded: Decoded,
  ) {}

  /** Undefined if the header names a coding that is unknown. The body is then read as it is, as by `fetch`. */
  static for(header: string, decoded: Decoded): Decoder | undefined {
    const codings = header
      .toLowerCase()
      .split(/\s*,\s*/)
      .reverse();
    return codings.every((coding) => DECODERS.get(coding)) ? new Decoder(codings, decoded) : undefined;
  }

  /** Encoded bytes that wait for their turn. */
  get backlog(): number {
    return this.#stages[0]?.writableLength ?? 0;
  }

  write(chunk: Buffer): void {
    if (this.codings.length > MAX_CODINGS) this.decoded.broken(`stacked more than ${MAX_CODINGS} encodings`);
    else if (this.#stages.length === 0) this.#start(chunk);
    this.#stages[0]?.write(chunk);
  }

  end(): void {
    if (this.#stages[0]) this.#stages[0].end();
    else this.decoded.end();
  }

  destroy(): void {
    for (const stage of this.#stages) stage.destroy();
  }

  #start(chunk: Buffer): void {
    const { data, end } = this.decoded;
    const broken = () => this.decoded.broken("sent a broken compressed body");
    this.#stages = this.codings.flatMap(
      (coding, at) => DECODERS.get(coding)?.(at === 0 ? chunk : undefined).on("error", broken) ?? [],
    );
    this.#stages
      .reduce((outer, inner) => outer.pipe(inner))
      .on("data", data)
      .on("end", end);
  }
}
