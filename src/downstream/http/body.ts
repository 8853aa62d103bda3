import { isUtf8 } from "node:buffer";
import type { IncomingMessage } from "node:http";
import { BridgeError } from "../../protocol/errors.ts";
import { WIRE } from "../../protocol/json/bytes.ts";
import { LARGE_BYTES } from "../../protocol/message.ts";
import type { Reservation } from "../../runtime/quota.ts";
import { type ClientLimits, tooLarge } from "../../transport/client-outbox.ts";

const JSON_TYPE = /^application\/json\s*(?:;|$)/i;

/** Reads a JSON body as a byte string. `done` runs once, unless the client leaves first. */
export function readBody(
  request: IncomingMessage,
  caller: string,
  limits: ClientLimits,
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

  let chunks: Buffer[] = [];
  let size = 0;
  let held: Reservation | undefined;
  const expect = (bytes: number) => {
    try {
      if (bytes > limits.requestBytes) throw tooLarge(limits);
      // A small body arrives at once, and is not worth counting.
      if (bytes < LARGE_BYTES) return;
      if (!held) request.once("close", () => held?.release());
      held ??= limits.heldBytes.reserve(caller, 0);
      if (bytes > held.amount) held.resize(bytes);
    } catch (error) {
      request.off("data", take).off("end", end);
      chunks = [];
      held?.release();
      done(BridgeError.from(error));
    }
  };
  const take = (chunk: Buffer) => {
    chunks.push(chunk);
    size += chunk.length;
    expect(size);
  };
  const end = () => {
    const bytes = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks, size);
    chunks = [];
    held?.release();
    done(
      isUtf8(bytes) ? bytes.toString(WIRE) : new BridgeError("parse_error", "The body is not valid UTF-8"),
    );
  };
  request.on("data", take).on("end", end);
  // With room for all of it from the start, many bodies cannot each get half way and then all be refused.
  expect(Number(headers["content-length"] ?? 0));
}
