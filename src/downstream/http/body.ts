import { isUtf8 } from "node:buffer";
import type { IncomingMessage } from "node:http";
import { BridgeError } from "../../protocol/errors.ts";
import { WIRE } from "../../protocol/json/bytes.ts";
import type { Quota } from "../../runtime/quota.ts";

const JSON_TYPE = /^application\/json\s*(?:;|$)/i;

export interface BodyLimits {
  readonly requestBytes: number;
  readonly heldBytes: Quota;
}

/** Reads a JSON body as a byte string. `done` runs once, unless the client leaves first. */
export function readBody(
  request: IncomingMessage,
  caller: string,
  { requestBytes, heldBytes }: BodyLimits,
  done: (body: string | BridgeError) => void,
): void {
  const { headers } = request;
  if (
    !JSON_TYPE.test(headers["content-type"] ?? "") ||
    (headers["content-encoding"] ?? "identity") !== "identity"
  ) {
    done(new BridgeError("unsupported_media_type", "The body must be application/json, and not compressed"));
    return;
  }
  if (Number(headers["content-length"]) > requestBytes) {
    done(tooLarge(requestBytes));
    return;
  }

  let chunks: Buffer[] = [];
  let size = 0;
  let held = 0;
  const release = () => {
    heldBytes.give(caller, held);
    held = 0;
  };
  const take = (chunk: Buffer) => {
    size += chunk.length;
    try {
      if (size > requestBytes) throw tooLarge(requestBytes);
      // Most bodies are one chunk, and are not worth counting.
      if (chunks.push(chunk) === 1) return;
      if (chunks.length === 2) request.once("close", release);
      heldBytes.take(caller, size - held);
      held = size;
    } catch (error) {
      request.off("data", take).off("end", end);
      chunks = [];
      done(BridgeError.from(error));
    }
  };
  const end = () => {
    const bytes = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks, size);
    chunks = [];
    if (held > 0) release();
    done(
      isUtf8(bytes) ? bytes.toString(WIRE) : new BridgeError("parse_error", "The body is not valid UTF-8"),
    );
  };
  request.on("data", take).on("end", end);
}

function tooLarge(limit: number): BridgeError {
  return new BridgeError("request_too_large", `The body is larger than ${limit} bytes (limits.requestBytes)`);
}
