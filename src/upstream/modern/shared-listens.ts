import type { Call } from "../../protocol/call.ts";
import { CANCELLED_REPLY, type Notification, type Reply } from "../../protocol/message.ts";
import { ACKNOWLEDGED } from "../../protocol/subscriptions.ts";
import { Stop } from "../../runtime/stop.ts";

interface Stream {
  /** Each member, and how its listen ends. */
  readonly members: Map<Call, (reply: Reply) => void>;
  readonly stop: Stop;
  acknowledgement?: Notification;
}

/**
 * One upstream listen for all of a caller's legacy sessions that want the same, so that an idle one
 * costs no socket.
 */
export class SharedListens {
  readonly #streams = new Map<string, Stream>();
  readonly #send: (call: Call) => Promise<Reply>;

  constructor(send: (call: Call) => Promise<Reply>) {
    this.#send = send;
  }

  join(call: Call): Promise<Reply> {
    if (call.signal.aborted) return Promise.resolve(CANCELLED_REPLY);
    const key = JSON.stringify([call.caller.name, call.profile.json, call.params.get("notifications")]);
    const stream = this.#streams.get(key) ?? this.#open(key, call);
    return new Promise((resolve) => {
      const end = (reply: Reply) => {
        call.signal.removeEventListener("abort", leave);
        stream.members.delete(call);
        resolve(reply);
      };
      const leave = () => {
        end(CANCELLED_REPLY);
        if (stream.members.size > 0) return;
        this.#streams.delete(key);
        stream.stop.abort();
      };
      call.signal.addEventListener("abort", leave);
      stream.members.set(call, end);
      if (stream.acknowledgement) call.notify(stream.acknowledgement);
    });
  }

  #open(key: string, first: Call): Stream {
    const stream: Stream = { members: new Map(), stop: new Stop() };
    const notify = (message: Notification) => {
      if (message.method === ACKNOWLEDGED) stream.acknowledgement = message;
      for (const member of stream.members.keys()) member.notify(message);
    };
    this.#streams.set(key, stream);
    void this.#send({ ...first, signal: stream.stop, notify }).then((reply) => {
      if (this.#streams.get(key) === stream) this.#streams.delete(key);
      for (const end of stream.members.values()) end(reply);
    });
    return stream;
  }
}
