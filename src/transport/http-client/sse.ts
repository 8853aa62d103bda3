/** HTTP+SSE, the transport of 2024-11-05: one event stream is the session, and names where to POST. */
import type { BridgeError } from "../../protocol/errors.ts";
import { decode } from "../../protocol/json/bytes.ts";
import { within } from "../../runtime/deadline.ts";
import type { Channel } from "../channel.ts";
import { LOOK_MS, watchPath } from "../path-watch.ts";
import type { Remote } from "../remote.ts";
import type { HttpExchange } from "./exchange.ts";
import { HttpRequests } from "./requests.ts";
import { isSuccess } from "./status.ts";

const ENDPOINT_MS = 10_000;

/** `refused` means that the server does not speak HTTP+SSE. */
export type SseResult = "connected" | "refused" | BridgeError;

interface StreamListener {
  message(data: string): void;
  oversized(head: string, tail: string): void;
  ended(): void;
}

/** Opens a channel's stream, and ends the channel when the stream ends or its path is dead. */
export async function openSse(
  requests: HttpRequests,
  channel: Channel,
  ms = ENDPOINT_MS,
): Promise<SseResult> {
  const { remote } = requests;
  const { inbox } = remote;
  const { stream, result } = openStream(requests, ms, {
    message: (data) => inbox.read(data),
    oversized: (head, tail) => inbox.skip(head, tail, channel),
    ended: () => inbox.end(inbox.error("upstream_closed", "ended its event stream")),
  });
  if ((await result) !== "connected") return result;
  let pingAccepted = false;
  requests.onClose = watchPath({
    activity: () => stream.bytesRead,
    async ping() {
      pingAccepted = false;
      const { outcome } = await requests.ask(requests.newPing());
      pingAccepted = outcome.kind === "page" && isSuccess(outcome.status);
    },
    // Simple servers keep one stream only, so a server that is too busy to accept a ping gets no second.
    answersAfresh: async () => pingAccepted && answersOnNewStream(remote),
    dead: () => inbox.end(remote.deadPath()),
  });
  return result;
}

/** Whether a ping is answered on a stream that is opened just for that. */
export async function answersOnNewStream(remote: Remote): Promise<boolean> {
  const trial = new HttpRequests(remote);
  const answered = new Promise<boolean>((resolve) => {
    const listener = { message: () => resolve(true), oversized() {}, ended: () => resolve(false) };
    void openStream(trial, ENDPOINT_MS, listener).result.then((result) =>
      result === "connected" ? void trial.ask(trial.newPing()) : resolve(false),
    );
  });
  return (await within(LOOK_MS, answered).finally(() => trial.close())) ?? false;
}

/** Sends the GET, and sets `requests.endpoint` if the server names one within `ms`. */
function openStream(
  requests: HttpRequests,
  ms: number,
  listener: StreamListener,
): { stream: HttpExchange; result: Promise<SseResult> } {
  const { remote } = requests;
  let resolve: (result: SseResult) => void;
  const result = new Promise<SseResult>((settle) => {
    resolve = settle;
  });
  const finish = (result: SseResult) => {
    clearTimeout(timer);
    if (result !== "connected") stream.abort();
    resolve(result);
  };
  const timer = setTimeout(finish, ms, "refused").unref();
  const stream = requests.get({
    event(data, type) {
      if (requests.endpoint) {
        if (type === "message") listener.message(data);
      } else if (type === "endpoint") {
        requests.endpoint = remote.resolve(decode(data), remote.url);
        if (requests.endpoint) finish("connected");
        else finish(remote.inbox.error("upstream_invalid", "named an endpoint on another origin"));
      }
    },
    oversized: listener.oversized,
    done(outcome) {
      if (requests.endpoint) listener.ended();
      else finish(outcome.kind === "fault" ? outcome.error : "refused");
    },
  });
  return { stream, result };
}
