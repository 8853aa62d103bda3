import type { Readable, Writable } from "node:stream";
import { BridgeError } from "../protocol/errors.ts";
import type { Channel } from "./channel.ts";
import { type ClientLimits, ClientPipe } from "./client-pipe.ts";
import { lineSink, readLines } from "./lines.ts";

/** The client at the other end of two streams. Closing flushes `output`, and leaves it open. */
export function clientStdio(input: Readable, output: Writable, limits: ClientLimits): Channel {
  const pipe = new ClientPipe(limits, () => output.destroy());
  return {
    kind: "stdio",
    start(receiver) {
      pipe.start(receiver);
      pipe.outbox.connect(lineSink(output));
      readLines(input, limits.requestBytes, pipe);
      const ended = () => pipe.end(new BridgeError("cancelled", "The client closed its input"));
      input.on("end", ended).on("close", ended).on("error", ended);
      output.on("error", () => pipe.lost("The client closed its output"));
    },
    send: (message) => pipe.send(message),
    close() {
      input.destroy();
      return pipe.flush();
    },
  };
}
