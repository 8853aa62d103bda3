import type { BridgeError } from "../../protocol/errors.ts";
import { decode } from "../../protocol/json/bytes.ts";
import type { Channel } from "../channel.ts";
import type { HttpRequests } from "./requests.ts";

const ENDPOINT_MS = 10_000;

/** `refused` means that the server does not speak HTTP+SSE. */
export type SseResult = "connected" | "refused" | BridgeError;

/** Opens the stream of the HTTP+SSE transport. It is the session, so the channel ends with it. */
export function openSse(requests: HttpRequests, channel: Channel, then: (result: SseResult) => void): void {
  const { remote } = requests;
  const { inbox } = remote;
  const giveUp = (result: SseResult) => {
    clearTimeout(timer);
    exchange.abort();
    then(result);
  };
  const timer = setTimeout(giveUp, ENDPOINT_MS, "refused").unref();
  const exchange = requests.get({
    event(data, type) {
      if (requests.endpoint) {
        if (type === "message") inbox.read(data);
      } else if (type === "endpoint") {
        clearTimeout(timer);
        requests.endpoint = remote.resolve(decode(data), remote.url);
        if (requests.endpoint) then("connected");
        else giveUp(inbox.error("upstream_invalid", "named an endpoint on another origin"));
      }
    },
    oversized: (head, tail) => inbox.skip(head, tail, channel),
    done(outcome) {
      if (requests.endpoint) inbox.end(inbox.error("upstream_closed", "ended its event stream"));
      else giveUp(outcome.kind === "fault" ? outcome.error : "refused");
    },
  });
}
