/**
 * An HTTP request on its way to its session's replica, and its response. Replicas of different
 * releases share this format.
 */
import type { Cluster, Exchange } from "../../cluster/cluster.ts";
import { pack, unpack } from "../../cluster/payload.ts";
import type { Caller } from "../../protocol/call.ts";
import { byteStringOf } from "../../protocol/json/bytes.ts";
import type { Headers, Responder } from "../http/responder.ts";

/** A request that belongs to a legacy HTTP session. */
export interface SessionRequest {
  readonly verb: "POST" | "GET" | "DELETE";
  readonly sessionId: string;
  /** On HTTP+SSE, replies come on the session's stream and never in a POST's response. */
  readonly sse: boolean;
  readonly caller: string;
  /** Those of the caller's JWT, for the rules. Only a relayed request has them, and release 0.1.0 sends none. */
  readonly claims?: Caller["claims"];
  /** The caller's JWT and forwarded headers, likewise, if there is a `credentialsKey`. */
  readonly sealed?: string | undefined;
  readonly acceptsStream: boolean;
  readonly lastEventId?: string | undefined;
}

type Step = ["send", number, Headers | null] | ["open", Headers | null] | ["write"] | ["end"];

export async function relaySessionRequest(
  cluster: Cluster,
  replica: string,
  service: string,
  sessionRequest: SessionRequest,
  body: string,
  responder: Responder,
): Promise<void> {
  const replay = (payload: string) => {
    const [step, bytes] = unpack<Step>(payload);
    if (step[0] === "send") responder.send(step[1], [bytes], step[2] ?? undefined);
    else if (step[0] === "open") responder.open(step[1] ?? undefined);
    else responder[step[0]](bytes);
  };
  replay(
    await cluster.relay.send(replica, service, pack(sessionRequest, body), {
      signal: responder.signal,
      message: replay,
    }),
  );
}

/** The other end of `relaySessionRequest`. What `serve` throws, `relaySessionRequest` throws. */
export function answerSessionRequest(
  payload: string,
  { signal, message }: Exchange,
  serve: (sessionRequest: SessionRequest, body: string, responder: Responder) => Promise<void>,
): Promise<string> {
  return new Promise((resolve, reject) => {
    let state: Responder["state"] = "waiting";
    const step = (from: Responder["state"], to: Responder["state"], head: Step, bytes = "") => {
      if (state !== from) return;
      state = to;
      (to === "done" ? resolve : message)(pack(head, bytes));
    };
    signal.addEventListener("abort", () => resolve(pack(["end"], "")));
    serve(...unpack<SessionRequest>(payload), {
      signal,
      get state() {
        return state;
      },
      send: (status, body, headers) =>
        step("waiting", "done", ["send", status, headers ?? null], body.map(byteStringOf).join("")),
      open: (headers) => step("waiting", "streaming", ["open", headers ?? null]),
      write: (events) => step("streaming", "streaming", ["write"], events),
      end: (events) => step("streaming", "done", ["end"], events),
    }).catch(reject);
  });
}
