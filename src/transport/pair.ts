import { CANCELLED } from "../protocol/errors.ts";
import { type Channel, Inbox } from "./channel.ts";

/** The two ends of a channel within this process. Messages cross as they are, without being written and read. */
export function channelPair(): [Channel, Channel] {
  const [one, other] = [new Inbox(), new Inbox()];
  return [endOf(one, other), endOf(other, one)];
}

/** It delivers in a later turn, as any other transport does, so both ends have time to start. */
function endOf(own: Inbox, far: Inbox): Channel {
  return {
    kind: "in-process",
    start: (receiver) => own.start(receiver),
    send: (message) => void setImmediate(() => far.deliver(message)),
    async close() {
      own.stop();
      setImmediate(() => far.end(CANCELLED));
    },
  };
}
