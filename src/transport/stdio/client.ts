import type { Readable, Writable } from "node:stream";
import { ANONYMOUS } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { Id } from "../../protocol/message.ts";
import { ChurnSet } from "../../runtime/collections.ts";
import type { Channel } from "../channel.ts";
import { ClientDuplex } from "../client-duplex.ts";
import type { ClientLimits } from "../client-outbox.ts";
import { lineSink, readLines } from "./lines.ts";

/** A script may close the input right after its last request. Each reply then gets this long to come. */
const LAST_REPLIES_MS = 1500;
/** The first reply has to wait for the server's start. */
const FIRST_REPLY_MS = 10_000;

/** The client at the other end of two streams. Closing flushes `output`, and leaves it open. */
export function clientStdio(input: Readable, output: Writable, limits: ClientLimits): Channel {
  const pipe = new ClientDuplex(limits, ANONYMOUS.name, () => output.destroy());
  const owed = new ChurnSet<Id | undefined>();
  let patienceMs = FIRST_REPLY_MS;
  let ending: NodeJS.Timeout | undefined;

  const end = () => pipe.end(new BridgeError("cancelled", "The client closed its input"));
  const endSoon = () => {
    clearTimeout(ending);
    ending = setTimeout(end, owed.size > 0 ? patienceMs : 0);
  };

  return {
    kind: "stdio",
    start(receiver) {
      pipe.start({
        ...receiver,
        message(message) {
          if (message.kind === "request") owed.add(message.id);
          else if (message.kind === "notification") owed.delete(message.params.get("requestId"));
          receiver.message(message);
        },
      });
      pipe.outbox.connect(lineSink(output));
      readLines(input, limits.requestBytes, pipe);
      input.on("end", endSoon).on("close", endSoon).on("error", endSoon);
      output.on("error", () => pipe.lost("The client closed its output"));
    },
    send(message) {
      pipe.send(message);
      patienceMs = LAST_REPLIES_MS;
      if (message.kind === "response" && owed.delete(message.id) && ending) endSoon();
    },
    close() {
      patienceMs = 0;
      input.destroy();
      endSoon();
      return pipe.flush();
    },
  };
}
